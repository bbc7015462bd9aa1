//! A plugin that is too slow for its messages.

use std::{
    io::{Read, Write},
    net::TcpStream,
    thread,
    time::Duration,
};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;
use sortyard_harness::{Gateway, PATIENCE, wait_for};

use crate::support::*;

const MOST_WAITING: usize = 1024;
const LONGEST_WAIT: Duration = Duration::from_secs(5);

fn begin_publish(gateway: &Gateway, body: &str) -> TcpStream {
    let mut connection = TcpStream::connect(gateway.address()).unwrap();
    let head = "POST /v1/exchanges/in/messages HTTP/1.1\r\nHost: localhost\r\nConnection: close";
    connection.write_all(format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes()).unwrap();
    connection
}

fn answer(mut connection: TcpStream) -> String {
    let mut answer = String::new();
    connection.set_read_timeout(Some(PATIENCE)).unwrap();
    connection.read_to_string(&mut answer).unwrap();
    answer
}

#[test]
fn calls_past_the_bound_or_the_wait_are_overloaded_and_the_exhausted_hook_is_asked_again() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let gateway = gateway_with(fixture("stamped"), "timeout = '1m'");
    let overloaded = |hook| gateway.metric("sortyard_plugin_failures_total", &[hook, "overloaded"]) as usize;

    // A slow call moves the plugin to its own threads, unless it ends before a busy machine has ticked often enough.
    wait_for("the plugin to move", || {
        gateway.publish("in", "dry_run=true", "dawdle").ok();
        threads(&gateway, "plugin-slow").pop()
    });
    gateway.publish("in", "", "first").ok();
    let leased = gateway.receive("jobs", "lease=10m").remove(0);
    let own_threads = (thread::available_parallelism().unwrap().get() / 2).max(1);
    let held: Vec<_> = (0..own_threads).map(|_| begin_publish(&gateway, "hold")).collect();
    wait_until_held(&gateway, own_threads);

    let waiting: Vec<_> = (0..=MOST_WAITING).map(|_| begin_publish(&gateway, "waits")).collect();
    wait_for("the call past the bound", || (overloaded("publish") > 0).then_some(()));
    assert_has(gateway.publish("in", "", "one more").fails(503, "overloaded"), "too slow for its messages");
    assert_eq!(overloaded("publish"), 2);
    assert_eq!(gateway.get("/v1/plugins/p").list("failures")[0]["cause"], "overloaded");
    gateway.send("plain", "", "other").ok();

    thread::scope(|scope| {
        scope.spawn(|| gateway.settle("jobs", "nack", &leased, json!({})).ok());
        wait_for("the exhausted hook to be asked again", || (overloaded("exhausted") > 1).then_some(()));
        thread::sleep(LONGEST_WAIT);
        // A new config has threads of its own, which lets the release through.
        gateway.patch("/v1/plugins/p", json!({ "config": { "edition": "b" } })).ok();
        gateway.publish("in", "", "release").ok();
    });
    // A held message's next hook may still find every place taken.
    let queued = held.into_iter().map(answer).filter(|answer| answer.contains(r#""status":"queued""#)).count();
    assert_eq!(queued + overloaded("dedup") + overloaded("route"), own_threads);
    waiting.into_iter().for_each(|connection| assert_has(answer(connection), r#""code":"overloaded""#));
    assert_eq!(overloaded("publish"), MOST_WAITING + 2);

    // The hook discards, where a failure would have parked.
    let stats = gateway.stats("jobs");
    assert_eq!([&stats["ready"], &stats["leased"], &stats["dead"]], [queued + 1, 0, 0]);
    assert_eq!(gateway.metric("sortyard_plugin_calls_total", &["exhausted"]), 1.0);
}
