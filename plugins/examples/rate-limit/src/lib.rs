//! Limits how many messages each customer may send in a period. Each gateway counts for itself.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;
use sortyard_plugin::{Message, Result, Source, Span, Verdict, config, host, plugin};

plugin!(config = Config, publish = limit);

#[derive(Deserialize)]
struct Config {
    /// What names the customer. Messages without it share one allowance.
    by: Source,
    limit: u32,
    per: Span,
    /// Other limits for some customers.
    #[serde(default)]
    limits: BTreeMap<String, u32>,
}

/// Periods follow the clock, so a publisher can be told exactly when the next one begins.
fn limit(message: &Message) -> Result<Verdict> {
    let config = config::<Config>()?;
    let customer = config.by.read(message).unwrap_or_default();
    let (now, length) = (host::now().as_millis(), config.per.0.as_millis().max(1));
    let left = Duration::from_millis((length - now % length) as u64);
    let sent = host::tally(&format!("{}:{customer}", now / length), 1, left);
    if sent <= (*config.limits.get(&customer).unwrap_or(&config.limit)).into() {
        return Ok(Verdict::Accept);
    }
    host::count("throttled", 1);
    Ok(Verdict::throttle(left))
}

#[cfg(test)]
mod tests {
    use sortyard_plugin::{json, testing};

    use super::*;

    fn send(customer: &str) -> Verdict {
        limit(&Message::new("").with_header("customer", customer)).unwrap()
    }

    #[test]
    fn each_customer_has_an_allowance_for_each_period() {
        testing::set_config(json!({ "by": "header:customer", "limit": 1, "per": "1m", "limits": { "big": 2 } }));
        testing::advance(Duration::from_secs(45));
        assert_eq!([send("a"), send("b"), send("big"), send("big")], [const { Verdict::Accept }; 4]);
        assert_eq!([send("a"), send("big")], [const { Verdict::Throttle(15_000) }; 2]);
        testing::advance(Duration::from_secs(15));
        assert_eq!(send("a"), Verdict::Accept);
    }

    #[test]
    fn leaving_out_the_customer_is_no_way_round() {
        testing::set_config(json!({ "by": "header:customer", "limit": 1, "per": "1s" }));
        assert_eq!([send(""), limit(&Message::new("")).unwrap()], [Verdict::Accept, Verdict::Throttle(1000)]);
    }
}
