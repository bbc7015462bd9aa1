use std::{borrow::Borrow, fmt, ops::Deref, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{Error, Result, Text};

const MAX_NAME_BYTES: usize = 200;

/// The name of an exchange, a queue or a plugin: 1 to 200 bytes without control characters.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(try_from = "Text")]
#[schema(value_type = String, example = "orders")]
pub struct Name(Text);

impl Name {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<Text> for Name {
    type Error = Error;

    fn try_from(text: Text) -> Result<Self> {
        if text.is_empty() || text.len() > MAX_NAME_BYTES {
            return Err(Error::invalid(format!(
                "a name is 1 to {MAX_NAME_BYTES} bytes, and this one is {}",
                text.len()
            )));
        }
        if text.contains(char::is_control) {
            return Err(Error::invalid(format!("the name {text:?} has a control character; leave it out")));
        }
        // Browsers and HTTP libraries resolve these in a path, however they are encoded.
        if text == "." || text == ".." {
            return Err(Error::invalid(format!("{text:?} cannot be a name, because no URL can hold it")));
        }
        Ok(Self(text))
    }
}

impl From<Name> for Text {
    fn from(name: Name) -> Self {
        name.0
    }
}

impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Text::new(text).try_into()
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}

/// An exchange or a queue: where a message enters, or what a binding feeds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Node {
    Exchange(Name),
    Queue(Name),
}

impl Node {
    pub fn name(&self) -> &Name {
        let (Self::Exchange(name) | Self::Queue(name)) = self;
        name
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Exchange(_) => "exchange",
            Self::Queue(_) => "queue",
        }
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.kind(), self.name())
    }
}
