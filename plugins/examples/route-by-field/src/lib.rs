//! Chooses queues by one value of the message.

use std::collections::BTreeMap;

use serde::Deserialize;
use sortyard_plugin::{Message, Result, Source, config, plugin};

plugin!(config = Config, route = route);

#[derive(Deserialize)]
struct Config {
    by: Source,
    /// The queues for each value.
    routes: BTreeMap<String, Vec<String>>,
    /// For any other value, or none. Without it the bindings decide.
    otherwise: Option<Vec<String>>,
    /// Adds to the queues that the bindings chose, rather than replacing them.
    #[serde(default)]
    keep_matched: bool,
}

fn route(message: &Message, matched: Vec<String>) -> Result<Option<Vec<String>>> {
    let config = config::<Config>()?;
    let chosen = config.by.read(message).and_then(|value| config.routes.get(&value)).or(config.otherwise.as_ref());
    let kept = if config.keep_matched { matched } else { Vec::new() };
    Ok(chosen.map(|chosen| kept.into_iter().chain(chosen.iter().cloned()).collect()))
}

#[cfg(test)]
mod tests {
    use sortyard_plugin::{json, testing::set_config};

    use super::*;

    fn queues(body: &str) -> Option<String> {
        route(&Message::new(body), vec!["all".into()]).unwrap().map(|queues| queues.join(" "))
    }

    #[test]
    fn a_known_value_replaces_the_bindings_and_another_keeps_them() {
        set_config(json!({ "by": "field:/region", "routes": { "eu": ["paris", "audit"], "7": ["seven"] } }));
        assert_eq!(queues(r#"{"region": "eu"}"#).unwrap(), "paris audit");
        assert_eq!(queues(r#"{"region": 7}"#).unwrap(), "seven");
        assert_eq!(queues(r#"{"region": "us"}"#), None);
    }

    #[test]
    fn the_fallback_also_takes_what_is_not_json() {
        set_config(json!({ "by": "field:/region", "routes": {}, "otherwise": ["rest"], "keep_matched": true }));
        assert_eq!(queues("plain text").unwrap(), "all rest");
    }
}
