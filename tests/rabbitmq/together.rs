//! Two gateways act as one.

use std::{
    collections::BTreeSet,
    io::Write,
    net::TcpStream,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use serde_json::json;
use sortyard_harness::{
    Ask, Client, Setup, bodies, built_plugin,
    endpoint::{Endpoint, Request, status},
    fields,
    services::Redis,
    wait_for,
};

use crate::{pair, vhost};

#[test]
fn a_receipt_from_one_gateway_is_settled_at_the_other() {
    let (owner, other) = pair("[queues.jobs]\nlease = '10m'\n[queues.next]");
    for (receiver, settler) in [(&owner, &other), (&other, &owner)] {
        settler.send("jobs", "", "work").ok();
        let first = receiver.next("jobs");
        settler.settle("jobs", "extend", &first, json!({"lease": "20m"})).ok();
        settler.settle("jobs", "nack", &first, json!({"error": "busy", "delay": "0s"})).ok();
        receiver.settle("jobs", "ack", &first, json!({})).fails(409, "stale_receipt");

        let second = receiver.next("jobs");
        assert_eq!(second["attempt"], 2);
        settler.settle("jobs", "reject", &second, json!({"error": "broken"})).ok();
        assert_eq!(receiver.peek("jobs", "dead")[0]["deaths"][0]["error"], "broken");
        assert_eq!(settler.post("/v1/queues/jobs/redrive", json!({"all": true})).ok()["moved"], 1);

        let third = receiver.next("jobs");
        assert_eq!(third["attempt"], 1);
        settler.settle("jobs", "ack", &third, json!({"publish": [{"queue": "next", "body": "done"}]})).ok();
        assert_eq!(bodies(&receiver.take("next", 1)), ["done"]);
        let stats = settler.stats("jobs");
        assert_eq!([&stats["ready"], &stats["delayed"], &stats["leased"], &stats["dead"]], [0; 4]);
    }
}

#[test]
fn order_keys_hold_across_gateways() {
    let (owner, other) = pair("[queues.jobs]\nlease = '10m'");
    owner.send("jobs", "order_key=a", "a1").ok();
    other.send("jobs", "order_key=a&priority=9", "a2").ok();
    owner.send("jobs", "order_key=b", "b1").ok();
    let first = other.receive("jobs", "max=10");
    assert_eq!(bodies(&first), ["a1", "b1"]);
    assert_eq!(owner.receive("jobs", "max=10").len(), 0);

    owner.settle("jobs", "nack", &first[0], json!({"delay": "300ms"})).ok();
    let again = other.next("jobs");
    assert_eq!((&again["body"], &again["attempt"]), (&json!("a1"), &json!(2)));
    other.ack("jobs", &again);
    assert_eq!(owner.next("jobs")["body"], "a2");
}

#[test]
fn a_change_reaches_the_other_gateway_within_a_second() {
    let (one, other) = pair("");
    let time = |round| {
        let (writer, reader) = if round < 5 { (&one, &other) } else { (&other, &one) };
        let path = format!("/v1/exchanges/e{round}");
        writer.put(&path, json!({})).ok();
        let changed = Instant::now();
        wait_for("the change", || (reader.get(&path).status == 200).then_some(()));
        changed.elapsed()
    };
    let mut times: Vec<_> = (0..9).map(time).collect();
    times.sort();
    // The median, since a busy machine can hold up any one of them.
    assert!(times[4] < Duration::from_secs(1), "{times:?}");
}

#[test]
fn changes_made_at_once_all_stand_and_outlast_a_snapshot() {
    let (one, mut other) = pair("");
    thread::scope(|scope| {
        for (side, gateway) in [&one, &other].into_iter().enumerate() {
            let put = move |number| gateway.put(&format!("/v1/exchanges/e{side}-{number}"), json!({})).ok();
            scope.spawn(move || (0..140).for_each(|number| _ = put(number)));
        }
    });
    other.restart();
    assert_eq!(other.get("/v1/exchanges").list("exchanges").len(), 280);
}

#[test]
fn a_plugin_uploaded_to_one_gateway_decides_at_the_other() {
    let (one, other) = pair("");
    let wasm = built_plugin("order-rules");
    one.request("PUT", "/v1/plugins/rules").body(wasm).ask().ok();
    one.put("/v1/queues/orders", json!({"plugins": ["rules"]})).ok();
    wait_for("the queue", || (other.get("/v1/queues/orders").status == 200).then_some(()));
    other.send("orders", "", r#"{"order_id": "1", "amount": 0}"#).fails(422, "rejected");
    other.send("orders", "", r#"{"order_id": "1", "amount": 5}"#).ok();
}

/// What each of 20 publishers, half at each gateway, is answered.
fn race(gateways: [&Client; 2], query: &str) -> Vec<String> {
    let send = |index: usize| {
        let answer = gateways[index % 2].send("jobs", query, "work").json();
        answer["code"].as_str().or(answer["status"].as_str()).unwrap().to_owned()
    };
    let mut outcomes: Vec<_> = thread::scope(|scope| {
        let senders: Vec<_> = (0..20).map(|index| scope.spawn(move || send(index))).collect();
        senders.into_iter().map(|sender| sender.join().unwrap()).collect()
    });
    outcomes.sort();
    outcomes
}

#[test]
fn one_id_sent_to_both_at_once_is_stored_once() {
    let (one, other) = pair("[queues.jobs]");
    assert_eq!(race([&one, &other], "id=1"), [vec!["duplicate"; 19], vec!["queued"]].concat());
    other.send("jobs", "id=1", "other work").fails(409, "id_conflict");
    assert_eq!(one.stats("jobs")["ready"], 1);
}

#[test]
fn a_length_limit_holds_across_gateways() {
    let (one, other) = pair("[queues.jobs]\nmax_length = 7");
    assert_eq!(race([&one, &other], ""), [vec!["queue_full"; 13], vec!["queued"; 7]].concat());
    assert_eq!(other.stats("jobs")["ready"], 7);
}

#[test]
fn a_poll_that_was_abandoned_at_another_gateway_costs_no_attempt() {
    // On a Redis of their own, each PUBLISH is a call between these two, or its answer.
    let (vhost, redis) = (vhost(), Redis::start());
    let start = |config| Setup::new(config).on_rabbitmq(&vhost).env("SORTYARD_REDIS", &redis.url()).start();
    let owner = start("[queues.jobs]\nlease = '10m'");
    owner.stats("jobs");
    let other = start("");
    other.stats("jobs");
    redis.command(&["CONFIG", "RESETSTAT"]);

    let mut poll = TcpStream::connect(other.address()).unwrap();
    poll.write_all(b"POST /v1/queues/jobs/receive?wait=60s HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n{}")
        .unwrap();
    wait_for("the call to the owner", || redis.command(&["INFO", "commandstats"]).contains("_publish:").then_some(()));
    // This call follows the poll through the owner's mailbox.
    other.stats("jobs");
    assert_eq!(other.metric("sortyard_buffered_bytes", &[]), 2.0);
    drop(poll);
    other.wait_for_metric("sortyard_buffered_bytes", &[], |bytes| bytes == 0.0);
    owner.send("jobs", "", "work").ok();
    assert_eq!(other.next("jobs")["attempt"], 1);
}

#[test]
fn the_largest_message_passes_between_gateways() {
    let (owner, other) = pair("[queues.jobs]\nlease = '10m'");
    let body = "0123456789abcdef".repeat(1 << 20);
    owner.send("jobs", "", body.clone()).ok();
    let message = other.next("jobs");
    other.settle("jobs", "reject", &message, json!({})).ok();
    assert!(message["body"] == body && other.peek("jobs", "dead")[0]["body"] == body);
}

#[test]
fn more_than_an_owner_keeps_for_other_gateways_is_asked_for_at_once_and_costs_no_attempt() {
    const MESSAGES: usize = 20;
    let (owner, other) = pair("[queues.jobs]\nlease = '10m'");
    (0..MESSAGES).for_each(|nth| _ = owner.send("jobs", &format!("id={nth}"), "x".repeat(4 << 20)).ok());
    let receive = || {
        let answer = other.post("/v1/queues/jobs/receive?wait=5s", json!({}));
        if answer.status == 503 {
            answer.fails(503, "overloaded");
            return None;
        }
        answer.list("messages").pop()
    };
    let received: Vec<_> = thread::scope(|scope| {
        let consumers: Vec<_> = (0..MESSAGES).map(|_| scope.spawn(|| wait_for("a message", receive))).collect();
        consumers.into_iter().map(|consumer| consumer.join().unwrap()).collect()
    });
    assert_eq!(fields(&received, "id").into_iter().collect::<BTreeSet<_>>().len(), MESSAGES);
    assert!(received.iter().all(|message| message["attempt"] == 1));
}

#[test]
fn two_gateways_push_each_message_once_and_in_order_through_a_retry() {
    let is_first = AtomicBool::new(true);
    let endpoint = Endpoint::start(move |_| status(if is_first.swap(false, Relaxed) { 500 } else { 204 }));
    let url = &endpoint.url;
    let (one, other) = pair(&format!("[queues.jobs]\npush = {{ url = '{url}' }}\nbackoff = {{ initial = '10ms' }}"));
    (0..6).for_each(|number| _ = [&one, &other][number % 2].send("jobs", "order_key=k", number.to_string()).ok());
    other.wait_until_empty("jobs");
    assert_eq!(endpoint.requests().iter().map(Request::text).collect::<String>(), "0012345");
}
