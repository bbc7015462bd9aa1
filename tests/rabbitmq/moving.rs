//! The procedure of docs/rabbitmq.md, from the embedded broker to RabbitMQ.

use serde_json::{Value, json};
use sortyard_harness::{Ask, Client, Gateway, Run, Setup, bodies, built_plugin};

use crate::{alone, vhost};

const CONFIG: &str = r#"
[plugins.rules]
path = "rules.wasm"
config = { threshold = "7" }

[exchanges.orders]
plugins = ["rules"]

[exchanges.github]
verify = { scheme = "github", secrets = ["webhook-secret"] }

[queues.jobs]
bindings = [{ exchange = "orders", key = "order.*" }]
lease = "10m"
"#;
const ADMIN: &str = "an-admin-token-for-the-move";

fn contents(client: &Client) -> [Vec<Value>; 3] {
    ["ready", "delayed", "dead"].map(|state| client.peek("jobs", state))
}

#[test]
fn definitions_plugins_and_messages_move_across() {
    let wasm = built_plugin("order-rules");
    let old = Setup::new(CONFIG).file("rules.wasm", &wasm).admin(ADMIN).start();
    old.send("jobs", "order_key=k", "dead").ok();
    old.settle("jobs", "reject", &old.next("jobs"), json!({"error": "broken"})).ok();
    old.send("jobs", "", "retried").ok();
    old.settle("jobs", "nack", &old.next("jobs"), json!({"error": "busy", "delay": "1h"})).ok();
    old.send("jobs", "order_key=k", "behind the dead one").ok();
    old.send("jobs", "at=2000-01-01T00:00:00Z&id=own", "waiting").ok();
    old.send("jobs", "priority=9", "urgent").ok();
    old.send("jobs", "delay=30d", vec![0xff, 0]).ok();

    let new = Setup::new("").on_rabbitmq(&vhost()).admin(ADMIN).start();
    new.request("PUT", "/v1/plugins/rules").body(wasm).ask().ok();
    let definitions = old.get("/v1/definitions?secrets=true").ok();
    new.put("/v1/definitions", definitions.clone()).ok();
    old.post("/v1/queues/jobs/pause", json!({})).ok();
    let file = old.folder().join("jobs.ndjson");
    old.cli(&["export", "jobs", file.to_str().unwrap()]).run().ok();
    new.cli(&["import", "jobs", file.to_str().unwrap()]).run().ok();

    assert!(definitions.to_string().contains("webhook-secret"));
    assert_eq!(new.get("/v1/definitions?secrets=true").ok(), definitions);
    new.publish("orders", "key=order.new", "{}").fails(422, "rejected");
    let (before, mut after) = (contents(&old), contents(&new));
    assert_eq!(before.each_ref().map(Vec::len), [3, 2, 1]);
    // The embedded broker works a due time out from its own clock each time.
    after[1].iter_mut().zip(&before[1]).for_each(|(after, before)| {
        assert_eq!(after["due_at"].as_str().unwrap()[..10], before["due_at"].as_str().unwrap()[..10]);
        after["due_at"] = before["due_at"].clone();
    });
    assert_eq!(after, before);
    assert_eq!(bodies(&new.receive("jobs", "max=10&ack=auto")), ["urgent", "waiting"]);
    new.post("/v1/queues/jobs/redrive", json!({"all": true})).ok();
    assert_eq!(bodies(&new.take("jobs", 2)), ["dead", "behind the dead one"]);
}

#[test]
fn a_queue_that_fits_the_window_moves_back() {
    let (old, new) = (alone("[queues.jobs]"), Gateway::start("[queues.jobs]"));
    old.send_numbers("jobs", "", 0..1_500);
    old.settle("jobs", "reject", &old.next("jobs"), json!({})).ok();
    let file = old.folder().join("jobs.ndjson");
    old.cli(&["export", "jobs", file.to_str().unwrap()]).run().ok();
    new.cli(&["import", "jobs", file.to_str().unwrap()]).run().ok();
    assert_eq!(new.peek("jobs", "dead"), old.peek("jobs", "dead"));
    assert_eq!(new.stats("jobs")["ready"], 1_499);
    assert_eq!(bodies(&new.take("jobs", 1_499)), bodies(&old.take("jobs", 1_499)));
}
