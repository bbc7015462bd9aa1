//! Two messages are the same if several of their values are.

use serde::Deserialize;
use sortyard_plugin::{Identity, Message, Result, Source, Span, config, host, plugin};

plugin!(config = Config, dedup = identify);

#[derive(Deserialize)]
struct Config {
    by: Vec<Source>,
    /// Without it, the window of the exchange or queue.
    window: Option<Span>,
}

/// A message that lacks a value is left to the configured rule: it could be mistaken for others that lack it.
fn identify(message: &Message) -> Result<Option<Identity>> {
    let config = config::<Config>()?;
    let values: Option<Vec<_>> = config.by.iter().map(|source| source.read(message)).collect();
    let Some(values) = values.filter(|values| !values.is_empty()) else {
        host::count("incomplete", 1);
        return Ok(None);
    };
    let identity = Identity::of(&values);
    Ok(Some(match config.window {
        Some(window) => identity.window(window.0),
        None => identity,
    }))
}

#[cfg(test)]
mod tests {
    use sortyard_plugin::{json, testing};

    use super::*;

    fn identity(body: sortyard_plugin::Value) -> Option<Identity> {
        testing::set_config(json!({ "by": ["field:/a", "field:/b"], "window": "1h" }));
        identify(&Message::new(body.to_string())).unwrap()
    }

    #[test]
    fn only_the_named_values_count() {
        assert_eq!(identity(json!({ "a": 1, "b": 2, "c": 3 })), identity(json!({ "a": 1, "b": 2, "c": 4 })));
        assert_eq!(identity(json!({ "a": 1, "b": 2 })).unwrap().window_ms, Some(3_600_000));
    }

    #[test]
    fn values_do_not_run_together() {
        assert_ne!(identity(json!({ "a": "x|1:y", "b": "z" })), identity(json!({ "a": "x", "b": "y|1:z" })));
    }

    #[test]
    fn a_missing_value_makes_no_key() {
        assert_eq!(identity(json!({ "a": 1, "b": null })), None);
        assert_eq!(testing::counter("incomplete"), 1);
    }
}
