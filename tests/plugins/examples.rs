//! The examples, as they are shipped.

use std::{fs, path::Path};

use serde_json::Value;
use sortyard_harness::{built_plugin, built_plugin_path, repository};

use crate::support::*;

fn names_in(folder: &str) -> Vec<String> {
    let paths = fs::read_dir(repository(folder)).unwrap().map(|entry| entry.unwrap().path());
    let mut names: Vec<String> = paths.map(|path| path.file_stem().unwrap().to_str().unwrap().into()).collect();
    names.sort();
    names
}

/// Every answer to an example's samples, which `plugin test` has also checked against what they expect.
fn answers(folder: &Path, name: &str, wasm: &Path) -> Vec<Value> {
    let samples = repository(&format!("plugins/examples/{name}/samples.toml"));
    let calls = output(plugin_command(folder, &["test", "--json", "--samples"]).arg(samples).arg(wasm));
    let answers = calls.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["answer"].take());
    // How long to wait depends on the time of day.
    answers.map(|answer| if answer["throttle"].is_string() { "throttle".into() } else { answer }).collect()
}

#[test]
fn the_built_examples_behave_as_their_source_does() {
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(names_in("plugins/built"), names_in("plugins/examples"));
    for name in names_in("plugins/examples") {
        let from_source = answers(folder.path(), &name, &built(&name));
        assert!(from_source.len() >= 2);
        assert_eq!(
            answers(folder.path(), &name, &built_plugin_path(&name)),
            from_source,
            "run plugins/build for {name}"
        );
    }
}

#[test]
fn the_built_examples_hold_no_paths_of_the_machine() {
    for name in names_in("plugins/built") {
        let text = String::from_utf8_lossy(&built_plugin(&name)).into_owned();
        assert!(!text.contains("registry/src") && !text.contains("/plugins/examples"), "{name}");
    }
}

#[test]
fn redacted_data_never_reaches_the_queue() {
    let gateway = gateway_with(built_plugin("redact"), r#"config.keys = ["card"]"#);
    gateway.publish("in", "", r#"{"card": "4111", "total": 1.50}"#).ok();
    assert_eq!(gateway.next("jobs")["body"], r#"{"card": "[redacted]", "total": 1.50}"#);
}

#[test]
fn a_customer_past_the_limit_is_told_when_to_come_back() {
    let config = r#"config = { by = "field:/customer", limit = 2, per = "300d" }"#;
    let gateway = gateway_with(built_plugin("rate-limit"), config);
    let send = |customer: u8| gateway.publish("in", "", format!(r#"{{"customer": {customer}}}"#));
    assert_eq!([1, 1, 2].map(|customer| send(customer).status), [200; 3]);
    send(1).fails(429, "throttled");
}
