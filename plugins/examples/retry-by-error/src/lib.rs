//! Decides by the last error what becomes of a message that has used up its attempts.

use serde::Deserialize;
use sortyard_plugin::{History, Message, Recovery, Result, Span, config, plugin};

plugin!(config = Config, exhausted = recover);

#[derive(Deserialize)]
struct Config {
    /// The first that fits decides. If none does, the queue's `on_exhausted`.
    rules: Vec<Rule>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    /// It fits if the last error contains one of these, in any letter case.
    errors: Vec<String>,
    then: Action,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Action {
    /// Fits only while the message has had fewer than `max_attempts`.
    Retry {
        delay: Span,
        max_attempts: u32,
    },
    DeadLetter,
    Discard,
}

fn recover(_: &Message, history: &History) -> Result<Recovery> {
    let decide = |rule: &Rule| match rule.then {
        _ if !rule.errors.iter().any(|text| history.error_contains(text)) => None,
        Action::Retry { delay, max_attempts } => (history.attempts() < max_attempts).then(|| Recovery::retry(delay.0)),
        Action::DeadLetter => Some(Recovery::DeadLetter),
        Action::Discard => Some(Recovery::Discard),
    };
    Ok(config::<Config>()?.rules.iter().find_map(decide).unwrap_or(Recovery::Default))
}

#[cfg(test)]
mod tests {
    use sortyard_plugin::{json, testing::set_config};

    use super::*;

    fn after(attempts: u32, error: &str) -> Recovery {
        set_config(json!({ "rules": [
            { "errors": ["503", "timeout"], "then": { "retry": { "delay": "1m", "max_attempts": 10 } } },
            { "errors": ["410"], "then": "discard" },
        ] }));
        recover(&Message::new(""), &History::new("jobs", attempts).with_error(error)).unwrap()
    }

    #[test]
    fn a_passing_error_is_retried_up_to_its_own_limit() {
        assert_eq!(after(9, "Read Timeout"), Recovery::Retry(60_000));
        assert_eq!(after(10, "Read Timeout"), Recovery::Default);
    }

    #[test]
    fn other_errors_follow_their_rule_or_the_queue() {
        assert_eq!(after(3, "410 Gone"), Recovery::Discard);
        assert_eq!(after(3, "bad address"), Recovery::Default);
    }
}
