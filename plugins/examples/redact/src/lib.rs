//! Replaces personal data in a JSON body before it is stored. The rest stays byte for byte.
//! A body that is not JSON is refused, because what is in it cannot be found.

mod members;

use std::borrow::Cow;

use regex_lite::{NoExpand, Regex};
use serde::{Deserialize, Deserializer, de};
use serde_json::value::RawValue;
use sortyard_plugin::{Edit, Error, Message, Result, Value, Verdict, config, host, plugin};

plugin!(config = Config, publish = redact);

const MAX_DEPTH: usize = 64;

#[derive(Deserialize)]
#[serde(default)]
struct Config {
    /// Keys whose values go, at any depth and in any letter case.
    keys: Vec<String>,
    /// JSON pointers whose values go. A step of `*` is any key or index.
    fields: Vec<Pointer>,
    /// Regular expressions whose matches go from every string.
    patterns: Vec<Pattern>,
    /// Headers to remove.
    headers: Vec<String>,
    replacement: String,
}

impl Default for Config {
    fn default() -> Self {
        let (keys, fields, patterns, headers) = Default::default();
        Self { keys, fields, patterns, headers, replacement: "[redacted]".into() }
    }
}

struct Pointer(Vec<String>);

impl<'de> Deserialize<'de> for Pointer {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let text = String::deserialize(input)?;
        let steps = text.strip_prefix('/').ok_or_else(|| de::Error::custom(format!("{text:?} must start with /")))?;
        Ok(Self(steps.split('/').map(|step| step.replace("~1", "/").replace("~0", "~")).collect()))
    }
}

struct Pattern(Regex);

impl<'de> Deserialize<'de> for Pattern {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Regex::new(&String::deserialize(input)?).map(Self).map_err(de::Error::custom)
    }
}

impl Config {
    fn hides(&self, path: &[String]) -> bool {
        let leads_here = |Pointer(steps): &Pointer| {
            steps.len() == path.len() && steps.iter().zip(path).all(|(step, key)| step == "*" || step == key)
        };
        path.last().is_some_and(|last| self.keys.iter().any(|key| key.eq_ignore_ascii_case(last)))
            || self.fields.iter().any(leads_here)
    }

    /// `None` if no pattern matches.
    fn scrub(&self, text: &str) -> Option<String> {
        self.patterns.iter().fold(None, |scrubbed, Pattern(pattern)| {
            match pattern.replace_all(scrubbed.as_deref().unwrap_or(text), NoExpand(&self.replacement)) {
                Cow::Owned(text) => Some(text),
                Cow::Borrowed(_) => scrubbed,
            }
        })
    }

    /// Adds each piece of the body that must go, with the string that takes its place.
    fn search<'a>(&self, json: &'a str, path: &mut Vec<String>, found: &mut Vec<(&'a str, String)>) -> Result<()> {
        if path.len() > MAX_DEPTH {
            return Err(Error::invalid(format!("the body is nested more than {MAX_DEPTH} deep")));
        }
        if self.hides(path) {
            found.push((json, self.replacement.clone()));
        } else if json.starts_with('"') && !self.patterns.is_empty() {
            let text: String = serde_json::from_str(json).map_err(not_json)?;
            found.extend(self.scrub(&text).map(|scrubbed| (json, scrubbed)));
        } else {
            for (key, value) in members::of(json).map_err(not_json)? {
                path.push(key);
                self.search(value.get(), path, found)?;
                path.pop();
            }
        }
        Ok(())
    }

    /// `None` if there is nothing to replace.
    fn clean(&self, body: &[u8]) -> Result<Option<Vec<u8>>> {
        let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        let mut found = Vec::new();
        self.search(serde_json::from_slice::<&RawValue>(json).map_err(not_json)?.get(), &mut Vec::new(), &mut found)?;
        if found.is_empty() {
            return Ok(None);
        }
        host::count("redacted_values", found.len() as u64);
        let (mut clean, mut copied) = (Vec::with_capacity(body.len()), 0);
        for (piece, replacement) in found {
            let start = piece.as_ptr().addr() - body.as_ptr().addr();
            clean.extend(&body[copied..start]);
            clean.extend(Value::from(replacement).to_string().bytes());
            copied = start + piece.len();
        }
        clean.extend(&body[copied..]);
        Ok(Some(clean))
    }
}

fn not_json(error: serde_json::Error) -> Error {
    Error::invalid(format_args!("the body is not JSON, so it cannot be redacted: {error}"))
}

fn redact(message: &Message) -> Result<Verdict> {
    let config = config::<Config>()?;
    let reads_body = !(config.keys.is_empty() && config.fields.is_empty() && config.patterns.is_empty());
    if !reads_body && config.headers.is_empty() {
        // Letting messages through would store what somebody meant to remove.
        return Err(Error::failed("config: set keys, fields, patterns or headers"));
    }
    let body = if reads_body { config.clean(&message.body())? } else { None };
    let remove_headers = config.headers.iter().filter(|name| message.header(name).is_some()).cloned().collect();
    let edit = Edit { body, remove_headers, ..Edit::default() };
    Ok(if edit == Edit::default() { Verdict::Accept } else { Verdict::Edit(edit) })
}

#[cfg(test)]
mod tests {
    use sortyard_plugin::{json, testing::set_config};

    use super::*;

    fn redacted(body: &str) -> String {
        set_config(json!({ "keys": ["ssn"], "fields": ["/to/*/name"], "patterns": ["\\w+@\\w+"], "replacement": "X" }));
        match redact(&Message::new(body)) {
            Ok(Verdict::Edit(edit)) => String::from_utf8(edit.body.unwrap()).unwrap(),
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn the_rest_stays_byte_for_byte() {
        assert_eq!(
            redacted(r#" {"z": 1.10e400,  "to": [{"name": {"first": "A"}}], "name": "\u00e9", "note": "ask a@b"}"#),
            r#" {"z": 1.10e400,  "to": [{"name": "X"}], "name": "\u00e9", "note": "ask X"}"#
        );
    }

    #[test]
    fn escapes_letter_case_and_repeated_keys_hide_nothing() {
        assert_eq!(
            redacted(r#"{"SSN": 1, "\u0073sn": 2, "ssn": 3, "x": "a\u0040b"}"#),
            r#"{"SSN": "X", "\u0073sn": "X", "ssn": "X", "x": "X"}"#
        );
    }

    #[test]
    fn what_cannot_be_searched_is_refused() {
        assert!(redacted("ssn=1").starts_with("Err(Invalid"));
        assert!(redacted(&("[".repeat(100) + &"]".repeat(100))).contains("nested more than"));
    }

    #[test]
    fn a_config_with_nothing_to_remove_lets_nothing_through() {
        set_config(json!({ "feilds": ["/ssn"] }));
        assert!(matches!(redact(&Message::new("{}")), Err(Error::Failed(_))));
    }
}
