//! The two sites of `examples/federation`.

use std::sync::Mutex;

use serde_json::json;
use sortyard_harness::{
    Ask, Setup,
    endpoint::{Endpoint, status},
    repository,
};

use crate::{ADMIN, SECRET, post};

fn site(name: &str) -> Setup {
    let config = std::fs::read_to_string(repository(&format!("examples/federation/{name}.toml"))).unwrap();
    Setup::new(&config).env("FEDERATION_SECRET", SECRET)
}

#[test]
fn orders_arrive_once_and_in_order_over_a_link_that_loses_answers() {
    let head_office = site("head-office").env("HEAD_OFFICE_TOKEN", ADMIN).start();
    let (far, lose) = (head_office.without_token(), Mutex::new([true, false].into_iter().cycle()));
    let link = Endpoint::start(move |request| {
        post(&far, "/v1/exchanges/orders/messages", &request.json()).ok();
        status(if lose.lock().unwrap().next().unwrap() { 502 } else { 200 })
    });
    let branch = site("branch").env("HEAD_OFFICE_ORDERS_URL", &link.url).start();
    branch.patch("/v1/queues/to-head-office", json!({ "backoff": { "initial": "1ms" } })).ok();
    for number in 0..10 {
        let path = format!("/v1/exchanges/orders/messages?key=order.created&order_key=k&id=o-{number}");
        let request = branch.request("POST", &path).header("sortyard-header-region", "north");
        request.json(&json!({ "type": "other", "order_id": number })).ask().ok();
    }
    branch.wait_until_empty("to-head-office");

    let head_office = head_office.with_token(ADMIN);
    assert_eq!((link.requests().len(), head_office.stats("billing")["ready"].take()), (20, json!(10)));
    for (number, order) in head_office.take("billing", 10).iter().enumerate() {
        let (headers, id) = (&order["headers"], format!("o-{number}"));
        let arrived =
            [&order["key"], &order["order_key"], &order["content_type"], &headers["region"], &headers["sortyard-id"]];
        assert_eq!(arrived, ["order.created", "k", "application/json", "north", &id]);
    }
}
