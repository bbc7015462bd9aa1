//! Valkey in the place of Redis.

use serde_json::json;
use sortyard_harness::{Ask, Setup, bodies, built_plugin, services::Redis, wait_for};

use crate::{setting_up::assert_refused_if_it_could_forget, vhost};

fn valkey() -> Redis {
    let valkey = Redis::start_valkey();
    assert!(valkey.command(&["INFO", "server"]).contains("server_name:valkey"));
    valkey
}

#[test]
fn two_gateways_share_topology_plugins_dedup_keys_and_receipts() {
    let (vhost, mut valkey) = (vhost(), valkey());
    let start = || Setup::new("").args(&["--rabbitmq", &vhost.url, "--redis", &valkey.url()]).start();
    let (one, mut other) = (start(), start());
    let wasm = built_plugin("order-rules");
    one.request("PUT", "/v1/plugins/rules").body(wasm).ask().ok();
    one.put("/v1/queues/orders", json!({"plugins": ["rules"]})).ok();
    other.put("/v1/queues/jobs", json!({"lease": "10m"})).ok();
    for gateway in [&one, &other] {
        wait_for("both queues", || (gateway.get("/v1/queues").list("queues").len() == 2).then_some(()));
    }

    let order = r#"{"order_id": "1", "amount": 5}"#;
    other.send("orders", "", r#"{"order_id": "1", "amount": 0}"#).fails(422, "rejected");
    assert_eq!([&other, &one].map(|it| it.send("orders", "", order).ok()["status"].take()), ["queued", "duplicate"]);

    for (id, receiver, settler) in [("id=1", &one, &other), ("id=2", &other, &one)] {
        let statuses = [receiver, settler].map(|it| it.send("jobs", id, "work").ok()["status"].take());
        assert_eq!(statuses, ["queued", "duplicate"]);
        settler.send("jobs", id, "other work").fails(409, "id_conflict");
        settler.settle("jobs", "nack", &receiver.next("jobs"), json!({"delay": "0s"})).ok();
        let again = receiver.next("jobs");
        assert_eq!(again["attempt"], 2);
        settler.ack("jobs", &again);
        receiver.settle("jobs", "ack", &again, json!({})).fails(409, "stale_receipt");
    }

    // With no gateway left to write anything back, all of this comes from Valkey's disk.
    drop(one);
    other.kill();
    valkey.restart();
    other.restart();
    assert_eq!(other.send("orders", "", order).ok()["status"], "duplicate");
    wait_for("an owner", || (other.get("/v1/queues/orders/messages").status == 200).then_some(()));
    assert_eq!(bodies(&other.take("orders", 1)), [order]);
}

#[test]
fn a_valkey_that_could_forget_is_refused() {
    assert_refused_if_it_could_forget(&valkey());
}
