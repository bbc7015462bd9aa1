use std::{collections::HashMap, sync::Mutex};

use serde_json::json;
use sortyard_harness::{Gateway, wait_for};

use super::{NOTHING, assert_has, bodies, fail_next, fill};

#[test]
fn higher_priority_goes_first_and_equals_keep_their_order() {
    let mut gateway = Gateway::start("[queues.q]");
    for (priority, body) in [(0, "f"), (1, "d"), (255, "a"), (1, "e"), (254, "b"), (0, "g"), (9, "c")] {
        fill(&gateway, "q", &format!("priority={priority}"), body);
    }
    gateway.restart();
    assert_eq!(bodies(&gateway.take("q", 7)).concat(), "abcdefg");
}

#[test]
fn a_key_has_one_message_out_at_a_time_and_others_go_on() {
    let gateway = Gateway::start("[queues.q]\nlease = '1h'");
    fill(&gateway, "q", "order_key=a", "a1");
    let a1 = gateway.next("q");
    fill(&gateway, "q", "order_key=a&priority=9", "a2");
    fill(&gateway, "q", "order_key=b", "b1");
    assert_eq!(bodies(&gateway.receive("q", "max=10&wait=60s")), ["b1"]);
    gateway.wait_for_count("q", "ready", 1);

    gateway.settle("q", "nack", &a1, json!({"delay": "200ms"})).ok();
    let again = gateway.receive("q", "max=10&wait=60s");
    assert_eq!(bodies(&again), ["a1"]);
    gateway.ack("q", &again[0]);
    assert_eq!(gateway.next("q")["body"], "a2");
}

#[test]
fn a_key_keeps_publish_order_whatever_the_delays() {
    let mut gateway = Gateway::start("[queues.q]");
    fill(&gateway, "q", "order_key=a&delay=500ms", "1");
    fill(&gateway, "q", "order_key=a", "2 3");
    gateway.restart();
    assert_eq!(bodies(&gateway.take("q", 3)), ["1", "2", "3"]);
}

#[test]
fn a_parked_message_holds_its_key_until_it_is_redriven_or_deleted() {
    let mut gateway = Gateway::start("[queues]\nq = {}\nfree = { dead_holds_key = false }");
    for queue in ["q", "free"] {
        fill(&gateway, queue, "order_key=a", "1 2");
        fail_next(&gateway, queue, "reject");
    }
    assert_eq!(bodies(&gateway.take("free", 1)), ["2"]);
    gateway.restart();
    assert_eq!(bodies(&gateway.receive("q", "wait=100ms")), NOTHING);
    assert_has(&gateway.stats("q"), json!({"ready": 1, "dead": 1, "blocked_keys": 1}));

    gateway.post("/v1/queues/q/redrive", json!({"all": true})).ok();
    assert_eq!(fail_next(&gateway, "q", "reject")["body"], "1");
    gateway.post("/v1/queues/q/purge", json!({"state": "dead"})).ok();
    assert_eq!(gateway.next("q")["body"], "2");
}

#[test]
fn keys_stay_in_order_among_workers_that_often_fail() {
    let gateway =
        Gateway::start("[queues.q]\nlease = '1h'\norder_key_from = 'field:/0'\nbackoff = { initial = '1ms' }");
    let messages: Vec<_> = (0..200).map(|number| json!({"body": [number % 10, number / 10]})).collect();
    gateway.post("/v1/queues/q/batch", json!({"messages": messages})).ok();
    let done = Mutex::new(HashMap::<u64, u64>::new());
    let work = || {
        for message in gateway.receive("q", "max=3&wait=50ms") {
            let (key, turn): (u64, u64) = serde_json::from_str(message["body"].as_str().unwrap()).unwrap();
            assert_eq!(*done.lock().unwrap().entry(key).or_default(), turn, "key {key}");
            let fails = (key + turn) % 3 == 0 && message["attempt"] == 1;
            done.lock().unwrap().insert(key, turn + u64::from(!fails));
            gateway.settle("q", if fails { "nack" } else { "ack" }, &message, json!({})).ok();
        }
        (done.lock().unwrap().values().sum::<u64>() == 200).then_some(())
    };
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| wait_for("all to be done", work)))));
}

#[test]
fn an_exchange_keeps_the_header_by_which_a_queue_behind_it_orders() {
    use sortyard_harness::Ask;
    let gateway = Gateway::start(
        "[exchanges]
         front = {}
         inner = { bindings = [{ exchange = 'front' }, { exchange = 'inner' }] }
         spill = { unroutable = { exchange = 'inner' } }
         apart = {}
         [queues]
         q = { bindings = [{ exchange = 'inner' }] }
         other = { bindings = [{ exchange = 'apart' }] }",
    );
    let through = |exchange: &str, queue: &str| {
        let request = gateway.request("POST", &format!("/v1/exchanges/{exchange}/messages"));
        request.header("X-Customer", "7").body("x").ask().ok();
        gateway.take(queue, 1).remove(0)
    };
    assert_eq!(through("front", "q")["headers"], json!({}));
    gateway.patch("/v1/queues/q", json!({"order_key_from": "header:x-customer"})).ok();
    for exchange in ["inner", "front", "spill"] {
        assert_eq!(through(exchange, "q")["order_key"], "7", "{exchange}");
    }
    assert_eq!(through("apart", "other")["headers"], json!({}));
}
