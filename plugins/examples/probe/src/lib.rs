//! Reads one value in each of the three entry hooks and changes nothing: a measure of what a hook costs.

use serde::Deserialize;
use sortyard_plugin::{Identity, Message, Result, Source, Verdict, config, plugin};

plugin!(config = Config, publish = publish, dedup = dedup, route = route);

#[derive(Deserialize)]
struct Config {
    read: Source,
}

/// A missing value fails the call, so that a benchmark cannot time the reading of nothing.
fn read(message: &Message) -> Result<String> {
    let value = config::<Config>()?.read.read(message);
    value.ok_or_else(|| sortyard_plugin::Error::failed("the message lacks the value to read"))
}

fn publish(message: &Message) -> Result<Verdict> {
    read(message).map(|_| Verdict::Accept)
}

fn dedup(message: &Message) -> Result<Option<Identity>> {
    read(message).map(|_| None)
}

fn route(message: &Message, _: Vec<String>) -> Result<Option<Vec<String>>> {
    read(message).map(|_| None)
}

#[cfg(test)]
mod tests {
    use sortyard_plugin::{json, testing::set_config};

    use super::*;

    #[test]
    fn it_needs_the_value() {
        set_config(json!({ "read": "field:/region" }));
        assert_eq!(publish(&Message::new(r#"{"region": "eu"}"#)), Ok(Verdict::Accept));
        assert!(publish(&Message::new("{}").with_header("region", "eu")).is_err());
    }
}
