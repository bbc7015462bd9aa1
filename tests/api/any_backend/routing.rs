use serde_json::{Value, json};
use sortyard_harness::{Ask, Gateway};

use super::assert_has;

/// The cases were recorded from RabbitMQ 4.2.5.
#[test]
fn every_case_gives_rabbitmqs_answer() {
    let cases: Vec<Value> = serde_json::from_str(include_str!("routing.json")).unwrap();
    assert_eq!(cases.len(), 300);
    let mut definitions = json!({});
    for (number, case) in cases.iter().enumerate() {
        let exchange = format!("x{number}");
        definitions["exchanges"][&exchange] = json!({"type": case["type"], "unroutable": "drop"});
        for binding in case["bindings"].as_array().unwrap() {
            let mut binding = binding.clone();
            let queue = binding.as_object_mut().unwrap().remove("queue").unwrap();
            binding["exchange"] = json!(exchange);
            let bindings = &mut definitions["queues"][queue.as_str().unwrap()]["bindings"];
            *bindings = bindings.as_array().into_iter().flatten().cloned().chain([binding]).collect();
        }
    }
    let mut gateway = Gateway::start("");
    gateway.put("/v1/definitions", definitions).ok();
    gateway.restart();
    for (number, case) in cases.iter().enumerate() {
        let mut request = gateway.request("POST", &format!("/v1/exchanges/x{number}/messages"));
        for (name, value) in case["headers"].as_object().unwrap() {
            request = request.header(format!("Sortyard-Header-{name}"), value.as_str().unwrap().as_bytes());
        }
        let answer = request.query(&[("key", case["routing_key"].as_str())]).ask().ok();
        assert_eq!(answer["queues"], case["queues"], "{case}");
    }
}

#[test]
fn an_unroutable_message_is_refused_dropped_or_sent_to_the_alternate() {
    let gateway = Gateway::start(
        "[exchanges]
         strict = {}
         lax = { unroutable = 'drop' }
         main = { unroutable = { exchange = 'spare' } }
         spare = { type = 'fanout' }
         [queues.leftovers]
         bindings = [{ exchange = 'spare' }]",
    );
    assert!(gateway.publish("strict", "key=a.b", "x").fails(422, "unroutable").contains("a.b"));
    assert_has(&gateway.publish("lax", "", "x").ok(), json!({"status": "dropped", "queues": []}));
    assert_eq!(gateway.publish("main", "key=a.b", "x").ok()["queues"], json!(["leftovers"]));
    assert_has(&gateway.next("leftovers"), json!({"exchange": "main", "key": "a.b"}));
}

#[test]
fn a_cycle_of_exchanges_gives_each_queue_one_copy() {
    let gateway = Gateway::start(
        "[exchanges]
         a = { bindings = [{ exchange = 'b', key = '#' }] }
         b = { bindings = [{ exchange = 'a', key = '#' }, { exchange = 'b', key = '#' }] }
         [queues]
         both = { bindings = [{ exchange = 'a', key = '#' }, { exchange = 'b', key = '*' }] }
         far = { bindings = [{ exchange = 'b', key = 'k' }] }",
    );
    assert_eq!(gateway.publish("a", "key=k", "x").ok()["queues"], json!(["both", "far"]));
    for queue in ["both", "far"] {
        gateway.take(queue, 1);
        assert!(gateway.receive(queue, "").is_empty());
    }
}

#[test]
fn header_names_match_in_any_case_and_x_names_count() {
    let gateway = Gateway::start(
        "[exchanges.h]\ntype = 'headers'\n[queues.q]\nbindings = [{ exchange = 'h', headers = { X-Env = 'prod' } }]",
    );
    let publish =
        |value: &str| gateway.request("POST", "/v1/exchanges/h/messages").header("sortyard-header-x-env", value).ask();
    publish("prod").ok();
    publish("PROD").fails(422, "unroutable");
}
