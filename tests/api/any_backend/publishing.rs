use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;
use sortyard_harness::{Ask, Gateway};

use super::assert_has;

#[test]
fn a_message_survives_kill_9_and_is_gone_once_acknowledged() {
    let mut gateway =
        Gateway::start("[exchanges.orders]\n[queues.billing]\nbindings = [{ exchange = 'orders', key = 'order.*' }]");
    let answer = gateway.publish("orders", "key=order.paid&id=1", "hello").ok();
    assert_eq!(answer, json!({"id": "1", "status": "queued", "queues": ["billing"]}));
    gateway.restart();
    let message = gateway.next("billing");
    assert_eq!((&message["body"], &message["key"]), (&json!("hello"), &json!("order.paid")));
    gateway.ack("billing", &message);
    assert!(gateway.stop().success());
    gateway.restart();
    assert!(gateway.receive("billing", "").is_empty());
}

#[test]
fn bodies_come_back_byte_for_byte() {
    let gateway = Gateway::start("[queues.q]");
    let long = "é\"\\\n\u{0}🦀".repeat(30_000);
    for text in ["", "\u{feff}a\r\n", "\u{1b}\u{7f}\u{2028}", "{ \"a\" : \"\\u001B\" }", &long] {
        gateway.send("q", "", text.to_owned()).ok();
        assert!(gateway.take("q", 1)[0]["body"] == text);
    }
    let binary: Vec<u8> = (0..=255).cycle().take(100_001).collect();
    gateway.send("q", "", binary.clone()).ok();
    let message = gateway.next("q");
    assert_eq!(message.get("body"), None);
    assert!(BASE64_STANDARD.decode(message["body_base64"].as_str().unwrap()).unwrap() == binary);
}

#[test]
fn a_message_has_every_member() {
    let gateway = Gateway::start("[exchanges.x]\n[queues.q]\nbindings = [{ exchange = 'x', key = '#' }]");
    let request = gateway.request("POST", "/v1/exchanges/x/messages?key=a%2Fb+c&priority=7&order_key=%F0%9F%A6%80");
    request.header("Idempotency-Key", "k").header("Content-Type", "text/csv; charset=utf-8").body("x").ask().ok();
    let message = gateway.next("q");
    assert_has(
        &message,
        json!({
            "id": "k", "attempt": 1, "exchange": "x", "key": "a/b c", "headers": {}, "priority": 7, "order_key": "🦀",
            "content_type": "text/csv; charset=utf-8", "deaths": [], "body": "x",
        }),
    );
    assert!(message["published_at"].as_str().unwrap() < message["lease_expires_at"].as_str().unwrap());
}

#[test]
fn only_chosen_request_headers_are_stored() {
    let gateway = Gateway::start(
        "[queues.plain]\n[queues.some]\nkeep_headers = ['X-Shop-*']\nkey_from = 'header:X-Kind'\n[queues.all]\nkeep_headers = ['*', 'authorization']",
    );
    let stored = |queue: &str| {
        let headers = [
            ("Sortyard-Header-Region", "north"),
            ("Sortyard-Header-Region", "south"),
            ("Region", "west"),
            ("traceparent", "00-1-2-01"),
            ("Authorization", "Basic c2VjcmV0"),
            ("Cookie", "a=b"),
            ("X-Shop-Id", "7"),
            ("X-Kind", "sale"),
            ("X-Api-Key", "k"),
        ];
        let request = gateway.request("POST", &format!("/v1/queues/{queue}/messages"));
        headers.into_iter().fold(request, |request, (name, value)| request.header(name, value)).body("x").ask().ok();
        gateway.next(queue)
    };
    let mut expected = json!({"region": "north, south", "traceparent": "00-1-2-01"});
    assert_eq!(stored("plain")["headers"], expected);
    (expected["x-shop-id"], expected["x-kind"]) = ("7".into(), "sale".into());
    assert_has(&stored("some"), json!({"headers": expected, "key": "sale"}));
    (expected["x-api-key"], expected["accept"]) = ("k".into(), "*/*".into());
    assert_eq!(stored("all")["headers"], expected);
}

#[test]
fn keys_come_from_a_field_unless_the_publisher_gives_them() {
    let gateway = Gateway::start("[queues.q]\nkey_from = 'field:/type'\norder_key_from = 'field:/who/0/id'");
    let body = r#"{"type": "paid", "who": [{"id": 42}]}"#;
    gateway.send("q", "", body).ok();
    assert_has(&gateway.take("q", 1)[0], json!({"key": "paid", "order_key": "42"}));
    gateway.send("q", "key=mine&order_key=own", body).ok();
    assert_has(&gateway.take("q", 1)[0], json!({"key": "mine", "order_key": "own"}));
    gateway.send("q", "", "not json").ok();
    assert_has(&gateway.take("q", 1)[0], json!({"key": "", "order_key": null}));
}

#[test]
fn a_bad_request_names_its_cause_and_stores_nothing() {
    let gateway = Gateway::start("[queues.q]");
    let long_key = format!("key={}", "k".repeat(256));
    for (query, cause) in [
        ("dealy=1s", "did you mean \"delay\""),
        ("delay=30", "needs a unit"),
        ("ttl=soon", "not a duration"),
        ("priority=256", "priority"),
        ("at=tomorrow", "RFC 3339"),
        ("delay=1s&at=2030-01-01T00:00:00Z", "not both"),
        ("id=%FF", "UTF-8"),
        ("id=a&id=b", "duplicate"),
        ("dry_run=yes", "dry_run"),
        (&long_key, "255"),
    ] {
        let detail = gateway.send("q", query, "x").fails(400, "invalid");
        assert!(detail.contains(cause), "{query}: {detail}");
    }
    gateway.request("POST", "/v1/queues/q/messages?id=a").header("Idempotency-Key", "b").ask().fails(400, "invalid");
    let missing = gateway.send("nowhere", "", "x");
    assert!(missing.fails(404, "not_found").contains("nowhere") && missing.json().get("index").is_none());
    gateway.publish("q", "", "x").fails(404, "not_found");
    gateway.get("/v2/queues").fails(404, "not_found");
    let wrong = gateway.get("/v1/queues/q/receive");
    wrong.fails(405, "invalid");
    assert_eq!(wrong.header("allow"), Some("POST"));
    assert!(gateway.get("/v1/queues?pretty=1").fails(400, "invalid").contains("pretty"));
    assert!(gateway.receive("q", "").is_empty());
}

#[test]
fn a_dry_run_shows_each_step_and_stores_nothing() {
    let gateway = Gateway::start("[exchanges.x]\n[queues.q]\nbindings = [{ exchange = 'x', key = 'a.*' }]");
    let answer = gateway.publish("x", "key=a.b&id=1&dry_run=true", "x").ok();
    assert_has(&answer, json!({"status": "queued", "queues": ["q"]}));
    let steps: Vec<_> = answer["trace"].as_array().unwrap().iter().map(|step| step["step"].as_str().unwrap()).collect();
    assert!(["dedup", "bindings", "commit"].iter().all(|step| steps.contains(step)), "{steps:?}");
    assert!(gateway.receive("q", "").is_empty());

    assert_eq!(gateway.publish("x", "key=a.b&id=1", "x").ok()["status"], "queued");
    assert_eq!(gateway.publish("x", "key=a.b&id=1&dry_run=true", "x").ok()["status"], "duplicate");
    let refused = gateway.publish("x", "key=b&dry_run=true", "x");
    refused.fails(422, "unroutable");
    assert_eq!(refused.json()["trace"].as_array().unwrap().last().unwrap()["step"], "unroutable");
}
