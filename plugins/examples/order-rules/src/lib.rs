//! All five hooks, for orders such as `{"order_id": "A-1", "amount": 25.5}`.

use std::time::Duration;

use serde::Deserialize;
use sortyard_plugin::{
    Cause, Edit, Fate, History, Identity, Message, Recovery, Result, Span, Verdict, config, host, plugin,
};

plugin!(
    config = Config,
    publish = validate,
    dedup = by_order_id,
    route = by_amount,
    exhausted = keep_trying,
    dead_letter = annotate,
);

#[derive(Deserialize)]
#[serde(default)]
struct Config {
    /// An order of this amount or more is valuable.
    threshold: f64,
    /// Valuable orders go to this queue as well as to those that the bindings chose.
    review_queue: Option<String>,
    /// A valuable order is tried until it has had this many attempts, whatever its queue allows.
    max_attempts: u32,
    /// The wait before each of those further attempts.
    retry_delay: Span,
}

impl Default for Config {
    fn default() -> Self {
        Self { threshold: 1000.0, review_queue: None, max_attempts: 30, retry_delay: Span(Duration::from_secs(300)) }
    }
}

impl Config {
    /// Also for a message that reached a queue without passing the publish hook.
    fn values(&self, order: &Message) -> bool {
        matches!(order.field::<f64>("/amount"), Ok(Some(amount)) if amount >= self.threshold)
    }
}

fn validate(order: &Message) -> Result<Verdict> {
    if order.require::<String>("/order_id")?.is_empty() {
        return Ok(Verdict::reject("the order_id is empty"));
    }
    let amount: f64 = order.require("/amount")?;
    if amount <= 0.0 {
        return Ok(Verdict::reject("the amount must be more than 0"));
    }
    if amount < config::<Config>()?.threshold {
        return Ok(Verdict::Accept);
    }
    host::count("valuable_orders", 1);
    Ok(Verdict::Edit(Edit::default().header("tier", "valuable")))
}

/// The routing key is part of it, so that an order's cancellation is no duplicate of its creation.
fn by_order_id(order: &Message) -> Result<Option<Identity>> {
    Ok(Some(Identity::of(&[order.routing_key(), order.require("/order_id")?])))
}

fn by_amount(order: &Message, mut queues: Vec<String>) -> Result<Option<Vec<String>>> {
    let config = config::<Config>()?;
    // An order that no binding takes stays unroutable, however valuable.
    let review = config.review_queue.as_ref().filter(|_| !queues.is_empty() && config.values(order));
    Ok(review.map(|review| {
        queues.push(review.clone());
        queues
    }))
}

fn keep_trying(order: &Message, history: &History) -> Result<Recovery> {
    let config = config::<Config>()?;
    let worth_it = config.values(order) && history.attempts() < config.max_attempts;
    Ok(if worth_it { Recovery::retry(config.retry_delay.0) } else { Recovery::Default })
}

fn annotate(order: &Message, cause: Cause, history: &History) -> Result<Fate> {
    let text = |pointer| order.field(pointer).ok().flatten().unwrap_or_else(|| String::from("?"));
    let (id, amount, attempts) = (text("/order_id"), text("/amount"), history.attempts());
    let error = history.last_error().map(|error| format!(": {error}")).unwrap_or_default();
    Ok(Fate::Park(format!("order {id} of {amount} was {} at attempt {attempts}{error}", cause.name())))
}

#[cfg(test)]
mod tests {
    use sortyard_plugin::{Error, json, testing};

    use super::*;

    fn order(amount: i32) -> Message<'static> {
        Message::new(json!({ "order_id": "A-1", "amount": amount }).to_string()).with_routing_key("order.created")
    }

    #[test]
    fn only_whole_orders_get_in() {
        assert_eq!(validate(&order(20)), Ok(Verdict::Accept));
        assert!(matches!(validate(&order(-1)), Ok(Verdict::Reject(_))));
        assert!(matches!(validate(&Message::new("not json")), Err(Error::Invalid(_))));
    }

    #[test]
    fn a_valuable_order_is_marked_counted_and_reviewed() {
        testing::set_config(json!({ "threshold": "100", "review_queue": "review" }));
        assert_eq!(validate(&order(100)), Ok(Verdict::Edit(Edit::default().header("tier", "valuable"))));
        assert_eq!(testing::counter("valuable_orders"), 1);
        assert_eq!(by_amount(&order(100), vec!["billing".into()]), Ok(Some(vec!["billing".into(), "review".into()])));
        assert_eq!(by_amount(&order(99), vec!["billing".into()]), Ok(None));
    }

    #[test]
    fn another_event_of_the_same_order_is_no_duplicate() {
        assert_eq!(by_order_id(&order(1)), by_order_id(&order(2)));
        assert_ne!(by_order_id(&order(1)), by_order_id(&order(1).with_routing_key("order.cancelled")));
    }

    #[test]
    fn only_valuable_orders_are_tried_longer() {
        assert_eq!(keep_trying(&order(5000), &History::new("billing", 29)), Ok(Recovery::Retry(300_000)));
        assert_eq!(keep_trying(&order(5000), &History::new("billing", 30)), Ok(Recovery::Default));
        assert_eq!(keep_trying(&order(5), &History::new("billing", 3)), Ok(Recovery::Default));
    }

    #[test]
    fn a_dead_order_says_what_happened() {
        let fate = annotate(&order(5), Cause::Exhausted, &History::new("billing", 3).with_error("card declined"));
        assert_eq!(fate, Ok(Fate::Park("order A-1 of 5 was exhausted at attempt 3: card declined".into())));
    }
}
