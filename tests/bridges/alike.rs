//! The same steps on RabbitMQ and on the topology imported from it leave the same messages in the same queues.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use sortyard_harness::{Gateway, services::RabbitMq, wait_for};

use crate::{Rabbit, import::import};

type Contents = BTreeMap<String, Vec<[String; 2]>>;

/// Gives the queues that are not empty, with their bodies.
fn compare(definitions: &str, mut steps: Vec<Value>, expiring: &[&str]) -> Value {
    let mut definitions: Value = serde_json::from_str(definitions).unwrap();
    definitions.as_object_mut().unwrap().retain(|part, _| !["users", "permissions", "vhosts"].contains(&&**part));
    let rabbit = Rabbit::with(definitions);
    let export = RabbitMq::shared().api("GET", &format!("definitions/{}", rabbit.0.name), Value::Null);
    let gateway = Gateway::start(&import(&export.to_string(), &[]).unwrap().0);

    for (number, step) in steps.iter_mut().enumerate().filter(|(_, step)| step[0] == "publish") {
        step.as_array_mut().unwrap().push(number.to_string().into());
    }
    steps.iter().for_each(|step| play(&gateway, step));
    for queue in expiring {
        wait_for("an expiry", || Some(gateway.stats(queue)).filter(|it| it["ready"] == 0 && it["leased"] == 0));
    }
    let here = contents(&gateway, &export);
    assert_eq!(rabbit.pika("play", json!([steps, here])), json!(here));
    let held = here.into_iter().filter(|(_, messages)| !messages.is_empty());
    held.map(|(queue, messages)| (queue, messages.len())).collect()
}

fn play(gateway: &Gateway, step: &Value) {
    let (action, name) = (step[0].as_str().unwrap(), step[1].as_str().unwrap());
    if action == "publish" {
        let message = json!({ "exchange": name, "key": step[2], "headers": step[3], "body": step[4] });
        let answer = gateway.post("/v1/batch", json!({ "messages": [message] }));
        assert!([200, 422, 429].contains(&answer.status), "{}", answer.text());
    } else {
        let more = if action == "nack" { json!({ "delay": "0s" }) } else { json!({}) };
        gateway.settle(name, action, &gateway.next(name), more).ok();
    }
}

fn contents(gateway: &Gateway, export: &Value) -> Contents {
    let names = export["queues"].as_array().unwrap().iter().map(|queue| queue["name"].as_str().unwrap());
    let held = |queue: &str| {
        let messages = ["ready", "delayed"].map(|state| gateway.peek(queue, state)).concat();
        let mut held: Vec<_> =
            messages.iter().map(|it| ["body", "key"].map(|field| it[field].as_str().unwrap().into())).collect();
        held.sort();
        (queue.to_owned(), held)
    };
    names.map(held).collect()
}

fn publish(exchange: &str, key: &str) -> Value {
    json!(["publish", exchange, key, {}])
}

fn nacks(queue: &str, count: usize) -> Vec<Value> {
    vec![json!(["nack", queue]); count]
}

#[test]
fn the_shop() {
    let events = ["order.created", "order.eu.amended", "order.shipped", "catalog.shoes.changed", "catalog.changed", ""];
    let mut steps = Vec::from(events.map(|key| publish("shop.events", key)));
    steps.extend(["email.send", "unknown"].map(|key| publish("shop.commands", key)));
    let documents =
        [json!({ "format": "pdf", "type": "invoice" }), json!({ "type": "invoice", "archive": "yes" }), json!({})];
    steps.extend(documents.map(|headers| json!(["publish", "shop.documents", "", headers])));
    steps.extend([json!(["reject", "notify.email"]), json!(["reject", "notify.sms"]), json!(["reject", "cache.web"])]);
    // The first dies on its sixth delivery, and the second outlives its fifth.
    steps.extend(nacks("orders.process", 6 + 5));
    steps.push(json!(["reject", "cache.search"]));
    let expected = json!({
        "audit.log": 3, "documents.archive": 1, "documents.invoices": 1, "inventory.reserve": 1, "notify.dead": 2,
        "notify.email": 3, "orders.dead": 1, "orders.process": 1, "unrouted": 3,
    });
    assert_eq!(compare(include_str!("shop.json"), steps, &[]), expected);
}

#[test]
fn policies_limits_and_built_in_exchanges() {
    let keys = "short.a short.b short.c short.d refusing refusing brief instant limited limited patient known unknown";
    let mut steps: Vec<_> = keys.split(' ').map(|key| publish("front", key)).collect();
    let headers = [json!({ "a": "1" }), json!({ "a": "1", "x-b": "2" }), json!({ "a": "2" })];
    steps.extend(headers.map(|headers| json!(["publish", "front", "sort", headers])));
    steps.extend([nacks("limited", 3 + 2), nacks("patient", 20)].concat());
    let expected = json!({
        "short": 2, "refusing": 1, "expired": 2, "limited": 1, "patient": 1, "plain": 3, "with-x": 1,
        "dead.all": 3, "dead.stray": 1,
    });
    assert_eq!(compare(include_str!("tricky.json"), steps, &["brief", "instant"]), expected);
}
