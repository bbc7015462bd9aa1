//! Plugins' modules that are damaged or missing.

use std::{fs, path::PathBuf};

use serde_json::{Value, json};
use sortyard_harness::{Ask, Gateway, built_plugin};

use crate::{fails, succeeds};

const ORDER: &str = r#"{"order_id": "A", "amount": 6}"#;

/// Uploads a build that a custom section named `mark` makes unlike the others, and gives its file.
fn upload(gateway: &Gateway, query: &str, mark: u8) -> PathBuf {
    let wasm = [built_plugin("order-rules"), vec![0, 2, 1, mark]].concat();
    let plugin = gateway.request("PUT", &format!("/v1/plugins/p?{query}")).body(wasm).ask().ok();
    let version = if query.is_empty() { &plugin } else { &plugin["shadow"] };
    gateway.data().join(format!("module-{}", version["sha256"].as_str().unwrap()))
}

#[test]
fn lost_versions_that_are_not_live_stop_nothing_and_repair_forgets_them() {
    let mut gateway = Gateway::start("");
    let (earlier, live) = (upload(&gateway, "", b'a'), upload(&gateway, "", b'b'));
    let shadow = upload(&gateway, "shadow=true", b'c');
    gateway.put("/v1/queues/q", json!({"plugins": ["p"]})).ok();
    gateway.kill();
    [earlier, shadow].iter().for_each(|file| fs::remove_file(file).unwrap());

    gateway.restart();
    gateway.send("q", "", ORDER).ok();
    succeeds(&mut gateway.cli(&["backup", "backup.tar"]));
    succeeds(&mut gateway.cli(&["restore", "backup.tar", "--data", "restored"]));

    gateway.kill();
    assert!(fails(&mut gateway.cli(&["verify"])).contains("the file is missing"));
    assert!(succeeds(&mut gateway.cli(&["repair"])).contains("version 1 of plugin \"p\" is lost; it was not live"));
    succeeds(&mut gateway.cli(&["verify"]));
    gateway.restart();
    let plugin = gateway.get("/v1/plugins/p").ok();
    assert_eq!((plugin["versions"].as_array().unwrap().len(), &plugin["shadow"]), (1, &Value::Null));

    fs::remove_file(&live).unwrap();
    let refusal = fails(&mut gateway.cli(&["backup", "second.tar"]));
    assert!(refusal.contains(live.file_name().unwrap().to_str().unwrap()), "{refusal}");
}
