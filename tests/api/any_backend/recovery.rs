use std::time::{Duration, Instant};

use serde_json::json;
use sortyard_harness::{Gateway, wait_for};

use super::{assert_has, bodies, fail_next, fill};

#[test]
fn each_retry_waits_longer() {
    let gateway = Gateway::start("[queues.q]\nbackoff = { initial = '100ms', factor = 3.0, jitter = 0.0 }");
    fill(&gateway, "q", "", "a");
    let mut message = gateway.next("q");
    for (attempt, wait) in [(2, 99), (3, 299)] {
        let failed = Instant::now();
        gateway.settle("q", "nack", &message, json!({})).ok();
        message = gateway.next("q");
        assert!(failed.elapsed() >= Duration::from_millis(wait));
        assert_eq!(message["attempt"], attempt);
    }
}

#[test]
fn attempts_outlast_a_restart_and_a_redrive_renews_them() {
    let mut gateway = Gateway::start("[queues.q]\nmax_attempts = 3\nbackoff = { initial = '1ms' }");
    fill(&gateway, "q", "", "poison");
    fail_next(&gateway, "q", "nack");
    fail_next(&gateway, "q", "nack");
    gateway.restart();
    assert_eq!(fail_next(&gateway, "q", "nack")["attempt"], 3);
    gateway.restart();
    let death = &gateway.peek("q", "dead")[0]["deaths"][0];
    assert_has(death, json!({"queue": "q", "cause": "exhausted", "error": "it broke", "attempts": 3}));

    assert_eq!(gateway.post("/v1/queues/q/redrive", json!({"all": true})).ok(), json!({"moved": 1}));
    assert_eq!([(); 3].map(|()| fail_next(&gateway, "q", "nack")["attempt"].take()), [1, 2, 3]);
    assert_eq!(gateway.peek("q", "dead")[0]["deaths"].as_array().unwrap().len(), 2);
}

#[test]
fn a_lapsed_last_lease_exhausts_the_message() {
    let gateway = Gateway::start("[queues.q]\nmax_attempts = 1\nlease = '20ms'");
    fill(&gateway, "q", "", "a");
    gateway.next("q");
    gateway.wait_for_count("q", "dead", 1);
    assert_eq!(gateway.peek("q", "dead")[0]["deaths"][0]["cause"], "exhausted");
}

#[test]
fn an_exhausted_message_is_discarded_requeued_or_republished() {
    let gateway = Gateway::start(
        "[exchanges.errors]
         [queues]
         discard = { max_attempts = 1, on_exhausted = 'discard' }
         requeue = { max_attempts = 1, on_exhausted = 'requeue', backoff = { initial = '1ms' } }
         send = { max_attempts = 1, on_exhausted = { exchange = 'errors', key = 'failed' } }
         failures = { bindings = [{ exchange = 'errors', key = 'failed' }] }",
    );
    for queue in ["discard", "requeue", "send"] {
        fill(&gateway, queue, "", "a b");
        fail_next(&gateway, queue, "nack");
        assert_eq!(bodies(&gateway.take(queue, 1)), ["b"]);
        assert!(gateway.peek(queue, "dead").is_empty());
    }
    assert!(gateway.receive("discard", "wait=50ms").is_empty());
    assert_has(&gateway.next("requeue"), json!({"body": "a", "attempt": 1}));
    let failure = gateway.next("failures");
    assert_has(&failure, json!({"body": "a", "attempt": 1, "exchange": "errors", "key": "failed"}));
    assert_has(&failure["deaths"][0], json!({"queue": "send", "cause": "exhausted", "error": "it broke"}));
}

#[test]
fn a_dead_letter_is_parked_discarded_or_sent_on() {
    let gateway = Gateway::start(
        "[exchanges]
         dead = {}
         void = { unroutable = 'drop' }
         [queues]
         park = {}
         discard = { dead_letter = 'discard' }
         send = { dead_letter = { exchange = 'dead' } }
         lost = { dead_letter = { exchange = 'void' } }
         blocked = { dead_letter = { queue = 'full' } }
         full = { max_length = 1 }
         morgue = { bindings = [{ exchange = 'dead', key = 'own' }] }",
    );
    fill(&gateway, "full", "", "filler");
    for (queue, parked) in [("park", 1), ("discard", 0), ("send", 0), ("lost", 1), ("blocked", 1)] {
        fill(&gateway, queue, "key=own", "a");
        fail_next(&gateway, queue, "reject");
        assert_eq!(gateway.peek(queue, "dead").len(), parked, "{queue}");
    }
    assert_eq!(gateway.next("morgue")["deaths"][0]["cause"], "rejected");
    assert!(gateway.peek("lost", "dead")[0]["deaths"][0]["note"].as_str().unwrap().contains("void"));
    assert!(gateway.peek("blocked", "dead")[0]["deaths"][0]["note"].as_str().unwrap().contains("full"));
}

#[test]
fn parked_messages_go_after_dead_ttl() {
    let gateway = Gateway::start("[queues.q]\ndead_ttl = '1h'");
    fill(&gateway, "q", "", "a");
    fail_next(&gateway, "q", "reject");
    gateway.wait_for_count("q", "dead", 1);
    gateway.patch("/v1/queues/q", json!({"dead_ttl": "50ms"})).ok();
    gateway.wait_for_count("q", "dead", 0);
    assert!(gateway.receive("q", "").is_empty());
}

#[test]
fn a_loop_that_nothing_slows_ends_parked() {
    let gateway = Gateway::start(
        "[queues]\na = { ttl = '1ms', dead_letter = { queue = 'b' } }\nb = { ttl = '1ms', dead_letter = { queue = 'a' } }",
    );
    fill(&gateway, "a", "", "round");
    let parked = wait_for("it to be parked", || ["a", "b"].iter().find_map(|queue| gateway.peek(queue, "dead").pop()));
    assert!(parked["deaths"][0]["note"].as_str().unwrap().contains("loop"));
}

#[test]
fn a_work_wait_work_loop_keeps_running() {
    let gateway = Gateway::start(
        "[queues]\nwork = { dead_letter = { queue = 'wait' } }\nwait = { ttl = '20ms', dead_letter = { queue = 'work' } }",
    );
    fill(&gateway, "work", "id=1", "a");
    for _ in 0..20 {
        assert_eq!(fail_next(&gateway, "work", "reject")["id"], "1");
    }
    let deaths = gateway.next("work")["deaths"].take();
    assert_eq!((&deaths[0]["cause"], &deaths[1]["cause"]), (&json!("expired"), &json!("rejected")));
}

#[test]
fn an_exchanges_tail_shows_a_dead_letter_only_if_it_is_sent_there() {
    use std::io::{BufRead, BufReader};
    let gateway = Gateway::start(
        "[exchanges.orders]\n[queues.errors]\ndead_letter = { exchange = 'orders' }\n\
         [queues.jobs]\nbindings = [{ exchange = 'orders' }]\ndead_letter = { queue = 'errors' }",
    );
    let tail = BufReader::new(gateway.request("GET", "/v1/exchanges/orders/tail").send().unwrap()).lines();
    gateway.publish("orders", "", "x").ok();
    fail_next(&gateway, "jobs", "reject");
    fail_next(&gateway, "errors", "reject");
    let shown = tail.filter_map(|line| line.unwrap().strip_prefix("data: ")?.parse::<serde_json::Value>().ok());
    let deaths: Vec<_> = shown.take(2).map(|message| message["deaths"].as_array().unwrap().len()).collect();
    assert_eq!(deaths, [0, 2]);
}
