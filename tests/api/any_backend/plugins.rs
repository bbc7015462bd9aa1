//! The plugin routes, and the five hooks as a user meets them.

use serde_json::json;
use sortyard_harness::{Ask, Gateway, Setup};

use super::{assert_has, built_plugin, fail_next};

#[test]
fn a_plugin_from_the_config_file_decides_at_all_five_steps() {
    let config = "[plugins.rules]
        path = 'rules.wasm'
        config = { threshold = '100', review_queue = 'review', max_attempts = 2, retry_delay = '1ms' }
        [exchanges.orders]
        plugins = ['rules']
        [queues]
        review = {}
        billing = { bindings = [{ exchange = 'orders', key = '#' }], plugins = ['rules'], max_attempts = 1 }";
    let mut gateway = Setup::new(config).file("rules.wasm", built_plugin("order-rules")).start();
    assert!(
        gateway.publish("orders", "", r#"{"order_id": "A", "amount": 0}"#).fails(422, "rejected").contains("amount")
    );
    assert_eq!(
        gateway.publish("orders", "", r#"{"order_id": "A", "amount": 500}"#).ok()["queues"],
        json!(["billing", "review"])
    );
    gateway.restart();
    assert_eq!(gateway.publish("orders", "", r#"{"order_id": "A", "amount": 7}"#).ok()["status"], "duplicate");
    assert_eq!([(); 2].map(|()| fail_next(&gateway, "billing", "nack")["attempt"].take()), [1, 2]);
    assert!(gateway.peek("billing", "dead")[0]["deaths"][0]["note"].as_str().unwrap().contains("order A of 500"));
    assert_eq!(gateway.get("/v1/plugins/rules").ok()["version"], 1);
}

#[test]
fn a_plugin_is_uploaded_patched_shadowed_promoted_rolled_back_and_deleted() {
    let gateway = Gateway::start("");
    let upload = |query: &str, wasm: Vec<u8>| gateway.request("PUT", &format!("/v1/plugins/p{query}")).body(wasm).ask();
    let act = |action: &str| gateway.post(&format!("/v1/plugins/p/{action}"), json!({}));
    upload("", b"not wasm".into()).fails(422, "bad_plugin");
    gateway.get("/v1/plugins/p").fails(404, "not_found");

    let first = upload("", built_plugin("order-rules")).ok();
    assert_has(
        &first,
        json!({"name": "p", "version": 1, "hooks": ["publish", "dedup", "route", "exhausted", "dead-letter"], "timeout": "50ms", "memory": "64MiB"}),
    );
    gateway.patch("/v1/plugins/p", json!({"config": {"threshold": "5"}})).ok();
    gateway.patch("/v1/plugins/p", json!({"timout": "1s"})).fails(400, "invalid");
    gateway.put("/v1/queues/q", json!({"plugins": ["p"]})).ok();
    gateway.send("q", "", r#"{"order_id": "A", "amount": 6}"#).ok();
    assert_eq!(gateway.next("q")["headers"]["tier"], "valuable");

    // An empty custom section makes it another module.
    let second = [built_plugin("order-rules"), vec![0, 2, 1, b'x']].concat();
    assert_eq!(upload("?shadow=true", second.clone()).ok()["shadow"]["version"], 2);
    assert_has(&gateway.delete("/v1/plugins/p/shadow").ok(), json!({"version": 1, "shadow": null}));
    act("promote").fails(400, "invalid");
    upload("?shadow=true", second).ok();
    assert_has(&act("promote").ok(), json!({"version": 3, "config": {"threshold": "5"}}));
    assert_has(&act("rollback").ok(), json!({"version": 1, "sha256": first["sha256"]}));
    assert_eq!(gateway.get("/v1/plugins").list("plugins"), [gateway.get("/v1/plugins/p").ok()]);

    gateway.delete("/v1/plugins/p").fails(409, "in_use");
    gateway.delete("/v1/plugins/p?force=true").ok();
    gateway.send("q", "", "anything").ok();
}

#[test]
fn a_shadow_neither_changes_nor_holds_up_the_live_versions_settings() {
    let gateway = Gateway::start("");
    let upload = |query: &str, plugin: &str| {
        gateway.request("PUT", &format!("/v1/plugins/p?{query}")).body(built_plugin(plugin)).ask()
    };
    upload("", "order-rules").ok();
    upload(r#"shadow=true&settings={"config":{"threshold":"5"}}"#, "order-rules").fails(400, "invalid");
    assert_has(&gateway.get("/v1/plugins/p").ok(), json!({"config": {}, "shadow": null}));

    // `triage` takes an empty config, and no other without `rules`.
    upload("shadow=true", "triage").ok();
    gateway.patch("/v1/plugins/p", json!({"config": {"threshold": "5"}})).ok();
    gateway.wait_for_log("a shadow could not be loaded");
    gateway.put("/v1/queues/q", json!({"plugins": ["p"]})).ok();
    gateway.send("q", "", r#"{"order_id": "A", "amount": 6}"#).ok();
    assert_eq!(gateway.next("q")["headers"]["tier"], "valuable");
    gateway.post("/v1/plugins/p/promote", json!({})).fails(422, "bad_plugin");
    upload("shadow=true", "triage").fails(422, "bad_plugin");
}
