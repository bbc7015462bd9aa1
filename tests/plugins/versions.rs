//! One message sees one version of a plugin at entry, whatever changes meanwhile.

use std::{
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    thread,
};

use serde_json::{Value, json};
use sortyard_harness::{Gateway, wait_for};

use crate::support::*;

enum Change {
    Upload(u8),
    Edition(&'static str),
    Rollback,
}

/// Each with the stamp that messages get after it.
const CHANGES: [(Change, &str); 10] = [
    (Change::Upload(1), "build-1 a"),
    (Change::Edition("b"), "build-1 b"),
    (Change::Rollback, "build-0 b"),
    (Change::Upload(2), "build-2 b"),
    (Change::Upload(3), "build-3 b"),
    (Change::Edition("c"), "build-3 c"),
    (Change::Upload(4), "build-4 c"),
    (Change::Rollback, "build-3 c"),
    (Change::Rollback, "build-2 c"),
    (Change::Edition("d"), "build-2 d"),
];
const FIRST_STAMP: &str = "build-0 a";

fn stamping() -> Gateway {
    gateway_with(fixture("stamped"), "config.edition = 'a'\ntimeout = '1m'")
}

fn build(number: u8) -> Vec<u8> {
    with_text_replaced(&fixture("stamped"), "build-0", &format!("build-{number}"))
}

fn make(gateway: &Gateway, change: &Change) {
    match change {
        Change::Upload(number) => upload(gateway, "p", build(*number)),
        Change::Edition(edition) => gateway.patch("/v1/plugins/p", json!({ "config": { "edition": edition } })),
        Change::Rollback => gateway.post("/v1/plugins/p/rollback", json!({})),
    }
    .ok();
}

fn stamp(message: &Value) -> &str {
    message["headers"]["stamp"].as_str().unwrap()
}

fn assert_each_hook_ran(gateway: &Gateway, times: usize) {
    for hook in ["publish", "dedup", "route"] {
        assert_eq!(gateway.metric("sortyard_plugin_calls_total", &[hook]), times as f64, "{hook}");
    }
}

#[test]
fn the_fixture_fails_a_message_that_meets_two_versions() {
    let gateway = stamping();
    upload(&gateway, "other", build(1)).ok();
    gateway.patch("/v1/exchanges/in", json!({ "plugins": ["other", "p"] })).ok();
    assert_has(gateway.publish("in", "", "x").fails(503, "plugin_failed"), "build-0 a and then build-1");
}

#[test]
fn a_message_that_a_change_overtakes_ends_with_the_version_that_it_began_with() {
    let (gateway, mut before) = (stamping(), FIRST_STAMP);
    for (round, (change, after)) in (1..).zip(&CHANGES[..3]) {
        thread::scope(|scope| {
            let held = scope.spawn(|| gateway.publish("in", "", "hold").ok());
            wait_until_held(&gateway, round);
            make(&gateway, change);
            assert!(!held.is_finished());
            gateway.publish("in", "", "release").ok();
        });
        let mut both = gateway.take("jobs", 2);
        both.sort_by_key(|message| message["body"] != "hold");
        assert_eq!([stamp(&both[0]), stamp(&both[1])], [before, after]);
        before = after;
    }
    assert_each_hook_ran(&gateway, 6);
}

#[test]
fn new_versions_configs_and_rollbacks_under_load_fail_no_request() {
    const BATCHES: [usize; 4] = [1, 1, 1, 10];
    let (gateway, answered) = (stamping(), BATCHES.map(|_| AtomicUsize::new(0)));
    let send = |publisher: usize| match BATCHES[publisher] {
        1 => gateway.publish("in", "", publisher.to_string()),
        size => {
            let messages = vec![json!({ "body": publisher.to_string() }); size];
            gateway.post("/v1/exchanges/in/batch", json!({ "messages": messages }))
        }
    };
    // The first of the two may have begun before the change.
    let let_each_send_twice = || {
        let goals = answered.each_ref().map(|count| count.load(SeqCst) + 2);
        wait_for("publishers", || answered.iter().zip(goals).all(|(it, goal)| it.load(SeqCst) >= goal).then_some(()));
    };
    thread::scope(|scope| {
        let changer = scope.spawn(|| {
            let_each_send_twice();
            for (change, _) in &CHANGES {
                make(&gateway, change);
                let_each_send_twice();
            }
        });
        let (changer, send, answered) = (&changer, &send, &answered);
        thread::scope(|scope| {
            for (publisher, count) in answered.iter().enumerate() {
                scope.spawn(move || {
                    while !changer.is_finished() {
                        send(publisher).ok();
                        count.fetch_add(1, SeqCst);
                    }
                });
            }
        });
    });

    let sent = answered.iter().zip(BATCHES).map(|(count, size)| count.load(SeqCst) * size).sum();
    assert_each_hook_ran(&gateway, sent);
    assert_eq!(gateway.stats("jobs")["ready"], sent);
    let stored = gateway.take("jobs", sent);
    let every_stamp: Vec<_> = [FIRST_STAMP].into_iter().chain(CHANGES.map(|(_, stamp)| stamp)).collect();
    for publisher in 0..BATCHES.len() {
        let body = publisher.to_string();
        let mut seen: Vec<_> = stored.iter().filter(|message| message["body"] == body).map(stamp).collect();
        seen.dedup();
        assert_eq!(seen, every_stamp, "publisher {publisher}");
    }
}
