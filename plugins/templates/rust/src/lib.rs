use serde::Deserialize;
use sortyard_plugin::{Identity, Message, Result, Verdict, config, plugin};

// The other hooks are `route`, `exhausted` and `dead_letter`; sdk/src/export.rs has their signatures.
plugin!(config = Config, publish = check, dedup = identify);

#[derive(Deserialize)]
struct Config {
    limit: Option<f64>,
}

fn check(message: &Message) -> Result<Verdict> {
    let amount: f64 = message.require("/amount")?;
    if config::<Config>()?.limit.is_some_and(|limit| amount > limit) {
        return Ok(Verdict::reject("the amount is past the limit"));
    }
    Ok(Verdict::Accept)
}

fn identify(message: &Message) -> Result<Option<Identity>> {
    Ok(message.header("request-id").filter(|id| !id.is_empty()).map(Identity::new))
}

#[cfg(test)]
mod tests {
    use sortyard_plugin::{json, testing::set_config};

    use super::*;

    #[test]
    fn the_limit_itself_is_allowed() {
        set_config(json!({ "limit": 10 }));
        assert_eq!(check(&Message::new(r#"{"amount": 10}"#)), Ok(Verdict::Accept));
        assert!(matches!(check(&Message::new(r#"{"amount": 11}"#)), Ok(Verdict::Reject(_))));
    }
}
