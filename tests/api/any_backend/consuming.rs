use std::{io::Write, net::TcpStream};

use serde_json::json;
use sortyard_harness::Gateway;

use super::{assert_has, bodies, fill, lease, poll_while};

#[test]
fn a_waiting_poll_gets_a_message_that_comes_later() {
    let gateway = Gateway::start("[queues.q]");
    assert!(gateway.receive("q", "wait=50ms").is_empty());
    assert_eq!(bodies(&poll_while(&gateway, "q", || fill(&gateway, "q", "", "a"))), ["a"]);
}

#[test]
fn a_poll_whose_client_has_gone_takes_nothing() {
    let gateway = Gateway::start("limits.wait = '1h'\n[queues.q]\nlease = '1h'");
    let buffered = |expected: f64| gateway.wait_for_metric("sortyard_buffered_bytes", &[], |bytes| bytes == expected);
    let mut gone = TcpStream::connect(gateway.address()).unwrap();
    gone.write_all(b"POST /v1/queues/q/receive?wait=1h HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n{}")
        .unwrap();
    buffered(2.0);
    drop(gone);
    buffered(0.0);
    fill(&gateway, "q", "", "a");
    assert_has(&gateway.next("q"), json!({"body": "a", "attempt": 1}));
}

#[test]
fn a_former_holder_cannot_touch_a_later_delivery() {
    let gateway = Gateway::start("[queues.q]\nlease = '1h'\nbackoff = { initial = '1ms' }");
    fill(&gateway, "q", "", "a");
    let first = gateway.receive("q", "lease=50ms&wait=60s").remove(0);
    let second = gateway.next("q");
    assert_eq!(second["attempt"], 2);
    for action in ["ack", "nack", "reject", "extend", "release"] {
        let answer = gateway.settle("q", action, &first, json!({}));
        answer.fails(409, "stale_receipt");
        assert_has(&answer.json(), json!({"stale": [first["receipt"]], "settled": 0}));
    }
    gateway.ack("q", &second);
    gateway.settle("q", "ack", &second, json!({})).fails(409, "stale_receipt");
}

#[test]
fn good_receipts_take_effect_beside_stale_ones() {
    let gateway = Gateway::start("[queues]\nq = { lease = '1h' }\nother = {}");
    fill(&gateway, "q", "", "a b c");
    let held = lease(&gateway, "q", 2);
    gateway.settle("other", "ack", &held[0], json!({})).fails(409, "stale_receipt");
    let answer = gateway.post("/v1/queues/q/ack", json!({"receipts": [held[0]["receipt"], "rubbish"]}));
    answer.fails(409, "stale_receipt");
    assert_has(&answer.json(), json!({"stale": ["rubbish"], "settled": 1}));

    let next = gateway.post("/v1/queues/q/receive?wait=60s", json!({"ack": [held[0]["receipt"], held[1]["receipt"]]}));
    assert_eq!(bodies(&next.list("messages")), ["c"]);
    assert_eq!(next.json()["stale"], json!([held[0]["receipt"]]));
    gateway.wait_for_count("q", "leased", 1);
}

#[test]
fn release_costs_no_attempt_and_keeps_the_place() {
    let gateway = Gateway::start("[queues.q]\nlease = '1h'\nmax_attempts = 1");
    fill(&gateway, "q", "", "a b");
    gateway.settle("q", "release", &gateway.next("q"), json!({})).ok();
    assert_has(&gateway.next("q"), json!({"body": "a", "attempt": 1}));
}

#[test]
fn extend_moves_the_end_of_a_lease_and_keeps_the_receipt() {
    let gateway = Gateway::start("[queues.q]\nlease = '1h'\nbackoff = { initial = '1ms' }");
    fill(&gateway, "q", "", "a");
    let message = gateway.next("q");
    gateway.settle("q", "extend", &message, json!({"lease": "2h"})).ok();
    assert!(gateway.receive("q", "wait=100ms").is_empty());
    gateway.settle("q", "extend", &message, json!({"lease": "10ms"})).ok();
    assert_eq!(gateway.next("q")["attempt"], 2);
}

#[test]
fn an_ack_and_its_publishes_commit_together_or_not_at_all() {
    let gateway = Gateway::start("[queues]\nq = { lease = '1h' }\nout = {}\nfull = { max_length = 1 }");
    fill(&gateway, "q", "", "a b");
    fill(&gateway, "full", "", "filler");
    let held = lease(&gateway, "q", 2);
    let out = json!({"queue": "out", "body": "done", "id": "same"});
    gateway
        .settle("q", "ack", &held[0], json!({"publish": [out, {"queue": "full", "body": "x"}]}))
        .fails(429, "queue_full");
    gateway
        .post("/v1/queues/q/ack", json!({"receipts": [held[0]["receipt"], "rubbish"], "publish": [out]}))
        .fails(409, "stale_receipt");
    assert!(gateway.receive("out", "").is_empty());

    for message in &held {
        let answer = gateway.settle("q", "ack", message, json!({"publish": [out]})).ok();
        assert_eq!(answer, json!({"settled": 1, "results": [{"id": "same", "status": "queued", "queues": ["out"]}]}));
    }
    gateway.settle("q", "ack", &held[0], json!({"publish": [out]})).fails(409, "stale_receipt");
    gateway.take("out", 2);
    assert!(gateway.receive("out", "").is_empty());
}

#[test]
fn max_leased_holds_across_consumers() {
    let gateway = Gateway::start("[queues.q]\nlease = '1h'\nmax_leased = 2");
    fill(&gateway, "q", "", "a b c");
    let held = lease(&gateway, "q", 2);
    assert!(gateway.receive("q", "max=10&wait=100ms").is_empty());
    gateway.ack("q", &held[0]);
    assert_eq!(gateway.next("q")["body"], "c");
}

#[test]
fn bad_calls_name_their_cause() {
    let gateway = Gateway::start("[queues.q]");
    for (call, body, cause) in [
        ("receive?max=0", json!({}), "1 to 1000"),
        ("receive?max=1001", json!({}), "1 to 1000"),
        ("receive?wait=61s", json!({}), "1m"),
        ("receive?wait=5", json!({}), "needs a unit"),
        ("receive?lease=13h", json!({}), "12h"),
        ("receive?lease=0s", json!({}), "longer than 0s"),
        ("receive?ack=atuo", json!({}), "\"auto\""),
        ("receive", json!({"acks": []}), "\"ack\""),
        ("ack", json!({}), "receipts"),
        ("ack", json!({"receipt": "r"}), "\"receipts\""),
        ("ack", json!([["r"]]), "object"),
        ("nack", json!({"receipts": [], "delay": 5}), "needs a unit"),
        ("reject", json!({"receipts": [1]}), "receipts[0]"),
    ] {
        let detail = gateway.post(&format!("/v1/queues/q/{call}"), body).fails(400, "invalid");
        assert!(detail.contains(cause), "{call}: {detail}");
    }
    gateway.post("/v1/queues/nowhere/receive", json!({})).fails(404, "not_found");
}
