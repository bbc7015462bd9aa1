use serde_json::json;
use sortyard_harness::{Client, Setup};

use super::{built_plugin, fail_next, fill};

#[test]
fn metrics_count_what_happened_and_pass_promtool() {
    let config = "plugins.rules.path = 'rules.wasm'
        exchanges.x = {}
        [queues]
        q = { bindings = [{ exchange = 'x', key = 'good' }], lease = '1h' }
        'odd \"\\name' = {}
        checked = { plugins = ['rules'] }";
    let gateway = Setup::new(config).file("rules.wasm", built_plugin("order-rules")).start();
    for query in ["key=good&id=chosen-id", "key=good&id=chosen-id", "key=chosen-key"] {
        let _ = gateway.publish("x", query, "a");
    }
    gateway.publish("chosen-exchange", "", "a").fails(404, "not_found");
    gateway.send("checked", "", "{}").fails(422, "rejected");
    fill(&gateway, "q", "", "b c d");
    fail_next(&gateway, "q", "reject");
    gateway.settle("q", "nack", &gateway.next("q"), json!({"delay": "1h"})).ok();
    gateway.ack("q", &gateway.next("q"));

    for outcome in ["queued", "duplicate", "unroutable"] {
        assert_eq!(gateway.metric("sortyard_published_messages_total", &["exchange=\"x\"", outcome]), 1.0, "{outcome}");
    }
    for (name, label) in [
        ("queue_messages", "ready"),
        ("queue_messages", "delayed"),
        ("queue_messages", "dead"),
        ("retries_total", ""),
        ("dead_letters_total", "rejected"),
        ("settlements_total", "\"ack\""),
    ] {
        assert_eq!(gateway.metric(&format!("sortyard_{name}"), &["queue=\"q\"", label]), 1.0, "{name} {label}");
    }
    assert_eq!(gateway.metric("sortyard_plugin_calls_total", &["rules", "publish"]), 1.0);
    assert_eq!(gateway.metric("sortyard_http_errors_total", &["422"]), 2.0);
    let totals = json!({"enqueued": 4, "delivered": 3, "acked": 1, "nacked": 1, "dead_lettered": 1});
    assert_eq!(gateway.get("/v1/queues/q").ok()["totals"], totals);

    assert!(!gateway.metrics_page().contains("chosen-"), "a publisher chose a label");
    gateway.assert_metrics_pass_promtool();
}

#[test]
fn what_each_request_thread_has_counted_is_added_up() {
    let gateway = Setup::new("queues.q = {}").start();
    // Connections that are open at one time go to different threads.
    let clients = [(); 6].map(|()| Client::new(gateway.url(), None));
    for expected in [6.0, 12.0] {
        clients.iter().for_each(|client| drop(client.send("q", "", "a").ok()));
        let counted = ["sortyard_enqueued_messages_total", "sortyard_publish_duration_seconds_count"];
        assert_eq!(counted.map(|name| gateway.metric(name, &[])), [expected; 2]);
    }
    gateway.delete("/v1/queues/q?force=true").ok();
    gateway.put("/v1/queues/q", json!({})).ok();
    assert_eq!(gateway.get("/v1/queues/q").ok()["totals"]["enqueued"], 0);
}
