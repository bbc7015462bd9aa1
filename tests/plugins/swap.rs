//! Uploads, config changes and rollbacks.

use std::{fs, path::PathBuf, thread};

use serde_json::json;
use sortyard_harness::{Gateway, built_plugin, compiled_modules};

use crate::support::*;

#[test]
fn a_bad_upload_says_what_is_wrong_and_the_old_version_runs_on() {
    let good = fixture("wit-only");
    let gateway = gateway_with(&good, r#"config.queue = "plain""#);
    let cases = [
        (b"#!/bin/sh".to_vec(), "not WebAssembly"),
        (Vec::new(), "not WebAssembly"),
        (good[..good.len() / 2].to_vec(), "not valid WebAssembly"),
        (b"\0asm\x01\0\0\0".to_vec(), "no hooks"),
        (b"\0asm\x0d\0\x01\0".to_vec(), "no hooks"),
        (with_text_replaced(&good, "@0.1.0", "@0.9.0"), "version 0.9.0"),
        (with_text_replaced(&good, "sortyard:plugin/host", "anywhere:plugin/host"), "not offered"),
        (with_text_replaced(&good, "throttle", "strangle"), "throttle"),
    ];
    for (wasm, cause) in cases {
        assert_has(upload(&gateway, "p", wasm).fails(422, "bad_plugin"), cause);
    }
    assert_has(gateway.patch("/v1/plugins/p", json!({ "memory": "64KiB" })).fails(422, "bad_plugin"), "memory");

    let plugin = gateway.get("/v1/plugins/p").ok();
    assert_eq!((&plugin["version"], &plugin["hooks"]), (&json!(1), &json!(["publish", "route"])));
    assert_eq!(gateway.publish("in", "", "x").ok()["queues"], json!(["plain"]));
}

#[test]
fn a_config_that_would_fail_every_message_is_refused() {
    let gateway = gateway_with(built_plugin("order-rules"), "");
    let refusal =
        gateway.patch("/v1/plugins/p", json!({ "config": { "threshold": "a lot" } })).fails(422, "bad_plugin");
    assert_has(refusal, "config \"threshold\"");
    gateway.patch("/v1/plugins/p", json!({ "config": { "treshold": 5 } })).ok();
    gateway.wait_for_log("config \"treshold\" is not used");
    gateway.publish("in", "", r#"{"order_id": 1, "amount": 1}"#).ok();
}

/// Of changes of config, and then of module.
const SWAPS: usize = 500;

#[test]
fn swaps_under_load_fail_no_request_and_memory_levels_off() {
    let first = fixture("wit-only");
    let gateway = gateway_with(&first, r#"config.queue = "plain""#);
    let (modules, ballast) = ([another_build(&first), first], "x".repeat(256 << 10));
    let swap = |number: usize| match (number < SWAPS, number % 2) {
        (true, turn) => {
            let config = json!({ "queue": (["jobs", "plain"][turn]), "ballast": ballast });
            gateway.patch("/v1/plugins/p", json!({ "config": config })).ok()
        }
        (false, 1) if number % 10 == 1 => gateway.post("/v1/plugins/p/rollback", json!({})).ok(),
        (false, turn) => upload(&gateway, "p", &*modules[turn]).ok(),
    };
    let process = PathBuf::from(format!("/proc/{}", gateway.pid()));
    let held =
        || (status(&process, "RssAnon") >> 10, fs::read_to_string(process.join("maps")).unwrap().lines().count());

    let (mut published, mut early) = (0, (0, 0));
    thread::scope(|scope| {
        let swapper = scope.spawn(|| {
            (0..100).for_each(|number| drop(swap(number)));
            early = held();
            (100..2 * SWAPS).for_each(|number| drop(swap(number)));
        });
        while !swapper.is_finished() {
            // The route hook traps if its config is not the one that the publish hook had.
            gateway.publish("in", "", "x").ok();
            published += 1;
        }
    });
    let ready = |queue| gateway.stats(queue)["ready"].as_u64().unwrap();
    assert!(ready("jobs") > 0 && ready("plain") > 0);
    assert_eq!(ready("jobs") + ready("plain"), published);
    // A leak of each config would be 225 MiB, and of each instance or module thousands of mappings.
    let (mebibytes, mappings) = held();
    assert!(mebibytes < early.0 + 100 && mappings < early.1 + 400, "from {early:?} to {:?}", held());
}

fn tally(gateway: &Gateway, query: &str) -> String {
    let answer = gateway.publish("in", query, "publish tally").text();
    answer.split("sum ").nth(1).unwrap().chars().take_while(char::is_ascii_digit).collect()
}

#[test]
fn tallies_outlast_changes_and_ignore_dry_runs() {
    let gateway = gateway_with(fixture("misbehave"), "");
    assert_eq!(tally(&gateway, ""), "1");
    assert_eq!(tally(&gateway, "dry_run=true"), "2");
    gateway.patch("/v1/plugins/p", json!({ "config": { "any": 1 } })).ok();
    assert_eq!(tally(&gateway, ""), "2");
    upload(&gateway, "p", another_build(&fixture("misbehave"))).ok();
    gateway.publish("in", "", "publish panic").fails(503, "plugin_failed");
    assert_eq!(tally(&gateway, ""), "3");
    assert_eq!(gateway.metric("sortyard_plugin_events_total", &["tallied"]), 3.0);
}

#[test]
fn a_restart_does_not_compile_again() {
    let mut gateway = gateway_with(fixture("wit-only"), r#"config.queue = "plain""#);
    let before = compiled_modules(&gateway.data().join("cache"));
    assert_eq!(before.len(), 1);
    gateway.restart();
    assert_eq!(compiled_modules(&gateway.data().join("cache")), before);
    assert_eq!(gateway.publish("in", "", "x").ok()["queues"], json!(["plain"]));

    gateway.kill();
    fs::write(&before[0].0, "damaged").unwrap();
    gateway.restart();
    assert_eq!(gateway.publish("in", "", "x").ok()["queues"], json!(["plain"]));
}
