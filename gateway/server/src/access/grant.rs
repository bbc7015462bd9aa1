//! What routes ask for, and what tokens are given.

use std::str::FromStr;

use serde::Deserialize;
use sortyard_model::{Error, Result, parse};

/// What a route needs. Where its path has a `{name}`, it needs it for that name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Right {
    Open,
    AnyToken,
    Metrics,
    Read,
    /// `read` with no pattern.
    ReadAll,
    /// `read`, or `publish`.
    SeeExchange,
    /// `read`, or `consume`.
    SeeQueue,
    Publish,
    /// `publish`; or nothing if the exchange has `verify`, in which case the handler checks the signature.
    PublishOrSign,
    /// `publish:*`.
    PublishAnywhere,
    Consume,
    Admin,
}

impl Right {
    /// The grants that give it, in words.
    pub fn grants(self, name: Option<&str>) -> String {
        let name = name.unwrap_or("NAME");
        match self {
            Self::Open => "no token".into(),
            Self::AnyToken => "any token".into(),
            Self::Metrics => "`metrics`".into(),
            Self::Read | Self::ReadAll => "`read`".into(),
            Self::SeeExchange => format!("`read` or `publish:{name}`"),
            Self::SeeQueue => format!("`read` or `consume:{name}`"),
            Self::Publish | Self::PublishOrSign => format!("`publish:{name}`"),
            Self::PublishAnywhere => "`publish:*`".into(),
            Self::Consume => format!("`consume:{name}`"),
            Self::Admin => "`admin`".into(),
        }
    }
}

/// `admin`, `metrics`, `read`, or `read:`, `publish:` or `consume:` with a name that may end in `*`.
#[derive(Clone, Debug, PartialEq, Deserialize, utoipa::ToSchema)]
#[serde(try_from = "String")]
#[schema(value_type = String, pattern = "^(admin|metrics|read|(read|publish|consume):.+)$")]
pub struct Grant((Verb, Pattern));

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verb {
    Admin,
    Metrics,
    Read,
    Publish,
    Consume,
}

const VERBS: [(&str, Verb); 5] = [
    ("admin", Verb::Admin),
    ("metrics", Verb::Metrics),
    ("read", Verb::Read),
    ("publish", Verb::Publish),
    ("consume", Verb::Consume),
];

#[derive(Clone, Debug, PartialEq)]
struct Pattern(String);

impl Pattern {
    fn matches(&self, name: &str) -> bool {
        self.0.strip_suffix('*').map_or(self.0 == name, |prefix| name.starts_with(prefix))
    }
}

impl Grant {
    pub(crate) fn gives(&self, right: Right, name: Option<&str>) -> bool {
        let (verb, pattern) = &self.0;
        match (verb, right) {
            (Verb::Admin, _) | (Verb::Metrics, Right::Metrics) => true,
            (Verb::Read, Right::ReadAll) | (Verb::Publish, Right::PublishAnywhere) => pattern.0 == "*",
            (Verb::Read, Right::Read | Right::SeeExchange | Right::SeeQueue)
            | (Verb::Publish, Right::Publish | Right::PublishOrSign | Right::SeeExchange)
            | (Verb::Consume, Right::Consume | Right::SeeQueue) => name.is_none_or(|name| pattern.matches(name)),
            _ => false,
        }
    }
}

impl FromStr for Grant {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (word, pattern) = text.split_once(':').map_or((text, None), |(word, pattern)| (word, Some(pattern)));
        let Some(&(_, verb)) = VERBS.iter().find(|(known, _)| *known == word) else {
            return Err(parse::unknown("right", word, VERBS.map(|(known, _)| known)));
        };
        let fault = match (verb, pattern) {
            (Verb::Admin | Verb::Metrics, Some(_)) => format!("{word:?} takes no name"),
            (Verb::Publish | Verb::Consume, None) | (_, Some("")) => {
                format!("{word:?} needs a name, such as \"{word}:orders\" or \"{word}:*\"")
            }
            (_, Some(pattern)) if pattern.strip_suffix('*').unwrap_or(pattern).contains('*') => {
                format!("in {text:?}, * may stand only at the end")
            }
            _ => return Ok(Self((verb, Pattern(pattern.unwrap_or("*").into())))),
        };
        Err(Error::invalid(fault))
    }
}

impl TryFrom<String> for Grant {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}
