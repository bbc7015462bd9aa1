//! Sorts dead letters: parks them with a note, sends them on, or discards them.

use serde::Deserialize;
use sortyard_plugin::{Cause, Destination, Fate, History, Message, Result, config, plugin};

plugin!(config = Config, dead_letter = triage);

#[derive(Deserialize)]
struct Config {
    /// The first that fits decides. If none does, the queue's `dead_letter`.
    rules: Vec<Rule>,
}

/// It fits if all the conditions that it has hold.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    cause: Option<Cause>,
    /// Text in the last error, in any letter case.
    error: Option<String>,
    key_prefix: Option<String>,
    then: Action,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    Park(String),
    Queue(String),
    /// The message keeps its routing key.
    Exchange(String),
    Discard,
}

impl Rule {
    fn fits(&self, message: &Message, cause: Cause, history: &History) -> bool {
        self.cause.is_none_or(|wanted| wanted == cause)
            && self.error.as_ref().is_none_or(|text| history.error_contains(text))
            && self.key_prefix.as_ref().is_none_or(|prefix| message.routing_key().starts_with(prefix))
    }
}

fn triage(message: &Message, cause: Cause, history: &History) -> Result<Fate> {
    let config = config::<Config>()?;
    Ok(match config.rules.iter().find(|rule| rule.fits(message, cause, history)).map(|rule| &rule.then) {
        Some(Action::Park(note)) => Fate::Park(note.clone()),
        Some(Action::Queue(queue)) => Fate::Republish(Destination::queue(queue)),
        Some(Action::Exchange(exchange)) => Fate::Republish(Destination::exchange(exchange, message.routing_key())),
        Some(Action::Discard) => Fate::Discard,
        None => Fate::Default,
    })
}

#[cfg(test)]
mod tests {
    use sortyard_plugin::{Error, json, testing::set_config};

    use super::*;

    fn fate(key: &str, cause: Cause, error: &str) -> Result<Fate> {
        triage(&Message::new("").with_routing_key(key), cause, &History::new("jobs", 1).with_error(error))
    }

    #[test]
    fn the_first_rule_whose_conditions_all_hold_decides() {
        set_config(json!({ "rules": [
            { "cause": "expired", "key_prefix": "ping.", "then": "discard" },
            { "error": "fraud", "then": { "exchange": "risk" } },
        ] }));
        assert_eq!(fate("ping.eu", Cause::Expired, "fraud"), Ok(Fate::Discard));
        assert_eq!(fate("order", Cause::Expired, ""), Ok(Fate::Default));
        let to_risk = Fate::Republish(Destination::exchange("risk", "ping.eu"));
        assert_eq!(fate("ping.eu", Cause::Rejected, "FRAUD?"), Ok(to_risk));
    }

    #[test]
    fn a_misspelt_condition_does_not_discard_everything() {
        set_config(json!({ "rules": [{ "couse": "expired", "then": "discard" }] }));
        assert!(matches!(fate("order", Cause::Rejected, ""), Err(Error::Failed(why)) if why.contains("couse")));
        set_config(json!({ "rules": [{ "cause": "expird", "then": "discard" }] }));
        assert!(matches!(fate("order", Cause::Rejected, ""), Err(Error::Failed(why)) if why.contains("expird")));
    }
}
