//! Messages that are kept, or taken out and put back.

use serde_json::{Value, json};
use sortyard_harness::{Gateway, wait_for};
use sortyard_model::Timestamp;

use crate::any_backend::{assert_has, bodies, fail_next, fill};

#[test]
fn retained_messages_are_replayed_by_time_in_order() {
    let mut gateway = Gateway::start("[queues]\nq = { retain = { for = '1h' } }\nother = {}");
    for body in ["1", "2", "3"] {
        fill(&gateway, "q", &format!("id={body}"), body);
        let now = Timestamp::now();
        wait_for("the next millisecond", || (Timestamp::now() > now).then_some(()));
    }
    let messages = gateway.receive("q", "max=3");
    messages.iter().rev().for_each(|message| gateway.ack("q", message));
    gateway.restart();
    assert_has(&gateway.stats("q"), json!({"ready": 0, "retained": 3}));

    let middle = &messages[1]["published_at"];
    for (choice, queue, expected) in [
        (json!({"from": middle, "into": "other"}), "other", &["2", "3"][..]),
        (json!({"to": middle, "into": "other"}), "other", &["1", "2"]),
        (json!({}), "q", &["1", "2", "3"]),
    ] {
        assert_eq!(gateway.post("/v1/queues/q/replay", choice).ok()["moved"], expected.len());
        assert_eq!(bodies(&gateway.receive(queue, "max=10")), expected);
    }
    gateway.post("/v1/queues/other/replay", json!({})).fails(400, "invalid");
    gateway.post("/v1/queues/q/replay", json!({"into": "nowhere"})).fails(400, "invalid");
}

#[test]
fn retention_ends_by_time_or_by_size() {
    let gateway =
        Gateway::start("[queues]\ntimed = { retain = { for = '50ms' } }\nsized = { retain = { bytes = '4B' } }");
    for (queue, kept) in [("timed", 0), ("sized", 2)] {
        fill(&gateway, queue, "", "11 22 33");
        gateway.take(queue, 3);
        gateway.wait_for_count(queue, "retained", kept);
    }
    assert_eq!(bodies(&gateway.peek("sized", "retained")), ["22", "33"]);
}

#[test]
fn an_import_takes_back_exactly_what_a_peek_showed() {
    let gateway = Gateway::start("[queues]\nq = { retain = { for = '1h' } }\ncopy = { retain = { for = '1h' } }");
    fill(&gateway, "q", "key=k&priority=3", "retained dead retried");
    gateway.take("q", 1);
    fail_next(&gateway, "q", "reject");
    gateway.settle("q", "nack", &gateway.next("q"), json!({"delay": "1h", "error": "later"})).ok();
    gateway.send("q", "ttl=1h&order_key=o", vec![0xff, 0]).ok();
    for state in ["retained", "dead", "delayed", "ready"] {
        let shown = gateway.peek("q", state).remove(0);
        assert_eq!(gateway.post("/v1/queues/copy/import", json!({"messages": [shown]})).ok(), json!({"imported": 1}));
        let copy = gateway.peek("copy", state).remove(0);
        for (name, value) in shown.as_object().unwrap() {
            // These two pass through the broker's own clock.
            let time = |value: &Value| value.as_str().map(|text| text.parse::<Timestamp>().unwrap().0);
            match matches!(&name[..], "due_at" | "expires_at").then(|| time(value).zip(time(&copy[name]))).flatten() {
                Some((shown, copy)) => assert!(shown.abs_diff(copy) < 60_000, "{name} of {state}"),
                None => assert_eq!(&copy[name], value, "{name} of {state}"),
            }
        }
    }
    let refused =
        gateway.post("/v1/queues/copy/import", json!({"messages": [{"body": "a"}, {"body": "b", "uid": "?"}]}));
    refused.fails(400, "invalid");
    assert_eq!((refused.json()["index"].take(), gateway.stats("copy")["ready"].take()), (json!(1), json!(1)));
}

#[test]
fn a_backup_is_a_whole_archive() {
    let gateway = Gateway::start("[queues.q]");
    gateway.send("q", "", "needle".repeat(200_000)).ok();
    let backup = gateway.get("/v1/backup");
    assert_eq!((backup.status, backup.header("content-type")), (200, Some("application/x-tar")));
    assert!(backup.text().matches("needle").count() > 199_000 && backup.body.ends_with(&[0; 1024]));
}
