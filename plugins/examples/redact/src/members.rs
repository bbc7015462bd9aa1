//! The members of a JSON object or array as pieces of its text, in order and with repeated keys.

use std::fmt;

use serde::{
    Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

type Members<'a> = Vec<(String, &'a RawValue)>;

/// An element's key is its index. Other values have no members.
pub fn of(json: &str) -> serde_json::Result<Members<'_>> {
    if !json.starts_with(['{', '[']) {
        return Ok(Vec::new());
    }
    serde_json::Deserializer::from_str(json).deserialize_any(Collect)
}

struct Collect;

impl<'de> Visitor<'de> for Collect {
    type Value = Members<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| object.next_entry().transpose()).collect()
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<Self::Value, A::Error> {
        let elements = std::iter::from_fn(|| array.next_element().transpose());
        elements.enumerate().map(|(index, element)| Ok((index.to_string(), element?))).collect()
    }
}
