//! Settings that are either a word or a place to send the message.

use std::{fmt, marker::PhantomData};

use serde::{Deserialize, Deserializer, Serialize, de};
use utoipa::ToSchema;

use crate::{Error, Name, Node, Result, Text};

/// `{"exchange", "key"}` or `{"queue"}`. Without `key` the message keeps its own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "TargetDocument", into = "TargetDocument")]
pub struct Target {
    pub node: Node,
    pub key: Option<Text>,
}

/// An exchange or a queue. Without `key` the message keeps its own.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Target)]
pub struct TargetDocument {
    #[serde(skip_serializing_if = "Option::is_none")]
    exchange: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    queue: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    key: Option<Text>,
}

impl TryFrom<TargetDocument> for Target {
    type Error = Error;

    fn try_from(document: TargetDocument) -> Result<Self> {
        Ok(Self { node: Node::one_of(document.exchange, document.queue)?, key: document.key })
    }
}

impl From<Target> for TargetDocument {
    fn from(Target { node, key }: Target) -> Self {
        match node {
            Node::Exchange(name) => Self { exchange: Some(name), queue: None, key },
            Node::Queue(name) => Self { exchange: None, queue: Some(name), key },
        }
    }
}

impl Node {
    /// From a document with the fields `exchange` and `queue`.
    pub fn one_of(exchange: Option<Name>, queue: Option<Name>) -> Result<Self> {
        match (exchange, queue) {
            (Some(name), None) => Ok(Self::Exchange(name)),
            (None, Some(name)) => Ok(Self::Queue(name)),
            _ => Err(Error::invalid("give either \"exchange\" or \"queue\"")),
        }
    }
}

/// A word such as `"discard"`, or a target.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Policy<W> {
    Do(W),
    Send(Target),
}

pub type Unroutable = Policy<UnroutableAction>;
pub type OnExhausted = Policy<ExhaustedAction>;
pub type DeadLetter = Policy<DeadLetterAction>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum UnroutableAction {
    #[default]
    Reject,
    Drop,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ExhaustedAction {
    #[default]
    DeadLetter,
    Discard,
    /// To the back, after the backoff, with fresh attempts.
    Requeue,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum DeadLetterAction {
    #[default]
    Park,
    Discard,
}

impl<W> Policy<W> {
    pub fn target(&self) -> Option<&Target> {
        match self {
            Self::Do(_) => None,
            Self::Send(target) => Some(target),
        }
    }
}

impl<W: Default> Default for Policy<W> {
    fn default() -> Self {
        Self::Do(W::default())
    }
}

// By hand, because an untagged enum would hide which word or field was wrong.
impl<'de, W: Deserialize<'de>> Deserialize<'de> for Policy<W> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct PolicyVisitor<W>(PhantomData<W>);

        impl<'de, W: Deserialize<'de>> de::Visitor<'de> for PolicyVisitor<W> {
            type Value = Policy<W>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a word, or a table with \"exchange\" or \"queue\"")
            }

            fn visit_str<E: de::Error>(self, word: &str) -> Result<Self::Value, E> {
                W::deserialize(de::value::StrDeserializer::new(word)).map(Policy::Do)
            }

            fn visit_map<M: de::MapAccess<'de>>(self, map: M) -> Result<Self::Value, M::Error> {
                Target::deserialize(de::value::MapAccessDeserializer::new(map)).map(Policy::Send)
            }
        }

        input.deserialize_any(PolicyVisitor(PhantomData))
    }
}

impl<W: ToSchema> utoipa::PartialSchema for Policy<W> {
    fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
        utoipa::openapi::OneOfBuilder::new().item(W::schema()).item(TargetDocument::schema()).into()
    }
}

impl<W: ToSchema> ToSchema for Policy<W> {
    fn name() -> std::borrow::Cow<'static, str> {
        W::name()
    }
}
