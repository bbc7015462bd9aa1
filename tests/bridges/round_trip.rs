//! From RabbitMQ through sortyard and back.

use serde_json::{Value, json};
use sortyard_harness::{Gateway, Setup, built_plugin, services::RabbitMq};

use crate::Rabbit;

/// RabbitMQ's queue `in` feeds `seen` here, and `back` there. `witness` gets a copy of what `in` gets.
fn there_and_back() -> Rabbit<'static> {
    let rabbit = Rabbit::with_queues(&[
        ("in", json!({ "x-queue-type": "quorum" })),
        ("back", json!({})),
        ("witness", json!({})),
    ]);
    let copy = json!({ "source": "out", "destination": "witness", "destination_type": "queue", "routing_key": "in", "arguments": {} });
    rabbit.define(json!({ "bindings": [copy] }));
    rabbit
}

fn bridge(gateway: &Gateway, url: &str, plugins: Value) {
    let bindings = json!([{ "exchange": "orders", "key": "#" }]);
    let definitions = json!({
        "exchanges": { "orders": { "source": { "url": url, "queue": "in" }, "plugins": plugins } },
        "queues": {
            "seen": { "bindings": bindings },
            "back": { "bindings": bindings, "forward": { "url": url, "exchange": "out", "key": "back" } },
        },
    });
    gateway.put("/v1/definitions", definitions).ok();
}

#[test]
fn properties_and_typed_headers_come_back_over_tls() {
    let (rabbit, node) = (there_and_back(), RabbitMq::shared());
    let gateway = Setup::new("").env("SSL_CERT_FILE", node.certificate().to_str().unwrap()).start();
    bridge(&gateway, &node.tls_url_of(&rabbit.0.name), json!([]));
    rabbit.pika("publish_every_type", json!(["in", RabbitMq::USER]));
    let (mut sent, back) = (rabbit.take("witness", 1).remove(0), rabbit.take("back", 1).remove(0));
    assert_eq!((sent["properties"].as_object().unwrap().len(), sent["headers"].as_object().unwrap().len()), (12, 13));
    sent["key"] = "back".into();
    assert_eq!(back, sent);

    let seen = gateway.next("seen");
    assert_eq!((&seen["id"], &seen["key"], &seen["priority"]), (&json!("m-1"), &json!("in"), &json!(7)));
    let names = ["amqp-reply-to", "amqp-correlation-id", "Text", "int", "bool", "list"];
    assert_eq!(
        names.map(|name| &seen["headers"][name]),
        ["replies", "c-1", "größe", "17", "true", "[1,\"1\",[false]]"]
    );
}

#[test]
fn a_spring_message_passes_through_a_plugin_unchanged() {
    let (rabbit, gateway) = (there_and_back(), Gateway::start(""));
    let wasm = built_plugin("order-rules");
    sortyard_harness::Ask::ask(gateway.request("PUT", "/v1/plugins/rules").body(wasm)).ok();
    bridge(&gateway, rabbit.url(), json!(["rules"]));
    let properties = json!({
        "content_type": "application/json", "content_encoding": "UTF-8", "delivery_mode": 2, "priority": 0,
        "headers": { "__TypeId__": "java.util.ArrayList", "__ContentTypeId__": "com.example.Order" },
    });
    let messages = [r#"{"order_id":"o-1","amount":-5}"#, r#"{"order_id":"o-2","amount":5}"#];
    rabbit.pika("publish", json!(["in", messages.map(|body| json!({ "body": body, "properties": properties }))]));

    let (sent, mut back) = (rabbit.take("witness", 2), rabbit.take("back", 1).remove(0));
    let seen = gateway.next("seen");
    assert_eq!(back["properties"].as_object_mut().unwrap().remove("message_id").unwrap(), seen["id"]);
    assert_eq!((&back["body"], &back["properties"]), (&sent[1]["body"], &sent[1]["properties"]));
    assert_eq!(back["headers"]["__TypeId__"], "'java.util.ArrayList'");
    assert_eq!(seen["headers"]["__ContentTypeId__"], "com.example.Order");

    let refused = rabbit.take("in.refused", 1).remove(0);
    assert_eq!((&refused["body"], &refused["properties"]), (&sent[0]["body"], &sent[0]["properties"]));
    assert!(refused["headers"]["sortyard-error"].as_str().unwrap().contains("plugin \"rules\" refused"));
}

#[test]
fn a_password_is_never_shown_and_outlasts_an_edit() {
    let (rabbit, gateway) = (there_and_back(), Gateway::start("log.level = 'debug'"));
    bridge(&gateway, &rabbit.url().replace(RabbitMq::PASSWORD, "wrong-password-91"), json!([]));
    gateway.wait_for_log("ACCESS");
    assert!(!gateway.log().contains("wrong-password-91"));

    bridge(&gateway, rabbit.url(), json!([]));
    let mut shown = gateway.get("/v1/definitions").ok();
    shown["exchanges"]["orders"]["source"]["prefetch"] = 5.into();
    let edited = gateway.put("/v1/definitions", shown).ok().to_string();
    rabbit.pika("publish_numbers", json!(["in", 1]));
    rabbit.take("back", 1);
    let refusal = gateway
        .put("/v1/queues/bad", json!({ "forward": { "url": rabbit.url().replace("amqp", "http"), "exchange": "" } }));
    let pages = [
        edited,
        refusal.fails(400, "invalid"),
        gateway.get("/v1/queues").text(),
        gateway.get("/metrics").text(),
        gateway.log(),
    ];
    assert!(pages.iter().all(|page| !page.contains(RabbitMq::PASSWORD)));
}
