//! What hooks are given.

use std::time::Duration;

use serde::de::DeserializeOwned;

#[cfg(not(target_family = "wasm"))]
use crate::testing::types;
#[cfg(target_family = "wasm")]
use crate::wit::sortyard::plugin::types;
use crate::{Error, Result, text::Text};

/// A message, lent for one call. Only what is asked for is copied into the plugin.
pub struct Message<'a>(pub(crate) Lent<'a, types::Message>);

/// What has happened to a message in the queue that is giving up on it.
pub struct History<'a>(pub(crate) Lent<'a, types::History>);

#[cfg(target_family = "wasm")]
type Lent<'a, T> = &'a T;
#[cfg(not(target_family = "wasm"))]
type Lent<'a, T> = std::borrow::Cow<'a, T>;

impl Message<'_> {
    pub fn id(&self) -> String {
        self.0.id()
    }

    pub fn exchange(&self) -> String {
        self.0.exchange()
    }

    pub fn routing_key(&self) -> String {
        self.0.routing_key()
    }

    pub fn order_key(&self) -> Option<String> {
        self.0.order_key()
    }

    pub fn priority(&self) -> u8 {
        self.0.priority()
    }

    pub fn content_type(&self) -> Option<String> {
        self.0.content_type()
    }

    /// By its name in any letter case.
    pub fn header(&self, name: &str) -> Option<String> {
        self.0.header(name)
    }

    pub fn headers(&self) -> Vec<(String, String)> {
        self.0.headers()
    }

    /// Of the body, in bytes.
    pub fn size(&self) -> u64 {
        self.0.size()
    }

    pub fn body(&self) -> Vec<u8> {
        self.0.body()
    }

    /// The whole body. For a few values [`Self::field`] is faster.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        let body = self.body();
        serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body))
            .map_err(|error| Error::invalid(format_args!("the body is not the JSON that is expected: {error}")))
    }

    /// The value at a JSON pointer such as `/customer/id`, or `None` if it is missing or `null`. The gateway reads
    /// the body only up to it. Quotes are not seen, so `"12"` can be read as a number and `12` as a string, and
    /// the string `"null"` counts as missing too.
    pub fn field<T: DeserializeOwned>(&self, pointer: &str) -> Result<Option<T>> {
        let value = self.field_text(pointer).map(|text| T::deserialize(Text(text)));
        value.transpose().map_err(|error| Error::invalid(format_args!("{pointer}: {error}")))
    }

    /// As [`Self::field`], but a missing value makes the message invalid.
    pub fn require<T: DeserializeOwned>(&self, pointer: &str) -> Result<T> {
        self.field(pointer)?.ok_or_else(|| Error::invalid(format_args!("the body has no JSON value at {pointer}")))
    }

    pub(crate) fn field_text(&self, pointer: &str) -> Option<String> {
        self.0.field(pointer).filter(|text| text != "null")
    }
}

impl History<'_> {
    pub fn queue(&self) -> String {
        self.0.queue()
    }

    /// Deliveries made from this queue.
    pub fn attempts(&self) -> u32 {
        self.0.attempts()
    }

    /// What the last consumer reported, or the last status of a push endpoint.
    pub fn last_error(&self) -> Option<String> {
        self.0.last_error()
    }

    /// Whether the last error has this text in it, in any letter case.
    pub fn error_contains(&self, text: &str) -> bool {
        self.last_error().unwrap_or_default().to_ascii_lowercase().contains(&text.to_ascii_lowercase())
    }

    /// Since the message was first published.
    pub fn age(&self) -> Duration {
        Duration::from_millis(self.0.age_ms())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_are_typed() {
        let message = Message::new(r#"{"id": 7, "name": "\"Al\"", "tags": ["a"], "gone": null}"#);
        assert_eq!(message.require("/id"), Ok(7));
        assert_eq!(message.require("/id"), Ok(String::from("7")));
        assert_eq!(message.require("/name"), Ok(String::from("\"Al\"")));
        assert_eq!(message.require("/tags"), Ok(vec![String::from("a")]));
        assert_eq!(message.field::<u8>("/gone"), Ok(None));
        assert!(matches!(message.field::<u8>("/name"), Err(Error::Invalid(why)) if why.starts_with("/name: ")));
    }
}
