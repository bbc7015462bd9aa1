use std::time::{Duration, Instant};

use serde_json::json;
use sortyard_harness::Gateway;
use sortyard_model::{Span, Timestamp};

use super::{bodies, fill, lease};

#[test]
fn a_short_delay_does_not_wait_behind_a_long_one() {
    let mut gateway = Gateway::start("[queues.q]");
    fill(&gateway, "q", "delay=1h", "long");
    let published = Instant::now();
    fill(&gateway, "q", "delay=1s", "short");
    gateway.restart();
    assert_eq!(bodies(&gateway.take("q", 1)), ["short"]);
    assert!(published.elapsed() >= Duration::from_millis(990));
    gateway.wait_for_count("q", "delayed", 1);
}

#[test]
fn a_short_retry_does_not_wait_behind_a_long_one() {
    let gateway = Gateway::start("[queues.q]");
    fill(&gateway, "q", "", "long short");
    for (message, delay) in lease(&gateway, "q", 2).iter().zip(["1h", "100ms"]) {
        gateway.settle("q", "nack", message, json!({"delay": delay})).ok();
    }
    assert_eq!(gateway.next("q")["body"], "short");
}

#[test]
fn at_is_never_early_and_the_past_is_now() {
    let gateway = Gateway::start("[queues.q]");
    fill(&gateway, "q", "at=1999-01-01T00:00:00%2B02:00", "past");
    let due = Timestamp::now().plus(Span::from_millis(400));
    fill(&gateway, "q", &format!("at={due}"), "soon");
    assert_eq!(bodies(&gateway.take("q", 2)), ["past", "soon"]);
    assert!(Timestamp::now() >= due);
}

#[test]
fn huge_delays_are_honoured_or_refused() {
    let mut gateway = Gateway::start("[queues.q]");
    for delay in ["2147483648ms", "4294967296ms", "365d", "366d"] {
        fill(&gateway, "q", &format!("delay={delay}"), "late");
    }
    for query in ["delay=9223372036854775808ms", "delay=367d", "delay=-1", "delay=-1s", "at=9999-01-01T00:00:00Z"] {
        gateway.send("q", query, "x").fails(400, "invalid");
    }
    fill(&gateway, "q", "ttl=18446744073709551615s", "lasting");
    gateway.restart();
    assert_eq!(bodies(&gateway.take("q", 1)), ["lasting"]);
    assert!(gateway.receive("q", "wait=200ms").is_empty());
    gateway.wait_for_count("q", "delayed", 4);
}

#[test]
fn the_shorter_ttl_wins() {
    let gateway = Gateway::start("[queues]\nlong = { ttl = '1h' }\nshort = { ttl = '50ms' }");
    for (queue, query) in [("long", "ttl=50ms"), ("short", "ttl=1h")] {
        fill(&gateway, queue, query, "a");
        gateway.wait_for_count(queue, "dead", 1);
        assert_eq!(gateway.peek(queue, "dead")[0]["deaths"][0]["cause"], "expired");
    }
}

#[test]
fn a_message_expires_whatever_stands_in_front_of_it() {
    let gateway = Gateway::start("[queues.q]");
    fill(&gateway, "q", "", "lasting");
    fill(&gateway, "q", "ttl=50ms", "brief");
    gateway.wait_for_count("q", "dead", 1);
    assert_eq!(bodies(&gateway.receive("q", "max=10&wait=60s")), ["lasting"]);
}

#[test]
fn a_ttl_starts_when_the_message_is_due() {
    let gateway = Gateway::start("[queues.q]");
    let published = Instant::now();
    fill(&gateway, "q", "delay=400ms&ttl=200ms", "a");
    gateway.wait_for_count("q", "dead", 1);
    assert!(published.elapsed() >= Duration::from_millis(590));
}

#[test]
fn a_ttl_never_ends_a_lease() {
    let gateway = Gateway::start("[queues.q]\nlease = '1h'");
    fill(&gateway, "q", "", "acked nacked");
    let held = lease(&gateway, "q", 2);
    gateway.patch("/v1/queues/q", json!({"ttl": "10ms"})).ok();
    fill(&gateway, "q", "", "later");
    gateway.wait_for_count("q", "dead", 1);
    gateway.ack("q", &held[0]);
    gateway.settle("q", "nack", &held[1], json!({"delay": "0s"})).ok();
    gateway.wait_for_count("q", "dead", 2);
}
