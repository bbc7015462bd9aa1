//! `sortyard plugin`, where it needs no toolchain.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
};

use serde_json::{Value, json};
use sortyard_harness::{Gateway, built_plugin_path, repository};
use tempfile::{TempDir, tempdir};

use crate::support::*;

fn folder_with(example: &str, samples: &str) -> TempDir {
    let folder = tempdir().unwrap();
    fs::copy(built_plugin_path(example), folder.path().join("p.wasm")).unwrap();
    fs::write(folder.path().join("samples.toml"), samples).unwrap();
    folder
}

#[test]
fn test_fails_on_each_kind_of_wrong_answer() {
    let order = r#"body = { order_id = 1, amount = 5000 }"#;
    let cases = [
        (format!("{order}\nexpect.publish = 'accept'"), "wanted  accept"),
        (format!("{order}\nexpect.exhausted.retry = '6m'"), r#"wanted  {"retry":"6m"}"#),
        ("expect = { publish = 'reject', route = 'default' }".into(), "not reached"),
        ("expect.rout = 'default'".into(), "did you mean \"route\""),
        ("bodi = ''".into(), "did you mean \"body\""),
        ("body_file = 'absent.json'".into(), "absent.json"),
        ("body = 'unclosed".into(), "line 2"),
    ];
    for (sample, said) in cases {
        let folder = folder_with("order-rules", &format!("[[messages]]\n{sample}"));
        assert_has(complaint(&mut plugin_command(folder.path(), &["test", "p.wasm"])), said);
    }
    let folder = folder_with("probe", "config.read = 'header:absent'\n[[messages]]");
    assert_has(complaint(&mut plugin_command(folder.path(), &["test", "p.wasm"])), "failed (error): the message lacks");
}

#[test]
fn test_takes_a_file_from_windows_and_any_spelling_of_a_duration() {
    let samples =
        "\u{feff}[[messages]]\r\nbody = { order_id = 1, amount = 5000 }\r\nexpect.exhausted.retry = '300s'\r\n";
    let folder = folder_with("order-rules", samples);
    assert_has(output(&mut plugin_command(folder.path(), &["test", "p.wasm"])), r#"ok     {"retry":"5m"}"#);
}

#[test]
fn test_times_bodies_from_files() {
    let folder = folder_with("probe", "");
    fs::write(folder.path().join("order.json"), r#"{"region": "eu"}"#).unwrap();
    let args = ["test", "p.wasm", "--config", "read=field:/region", "--repeat", "50", "--json", "--body", "order.json"];
    let lines = output(&mut plugin_command(folder.path(), &args));
    let calls: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(calls.iter().map(|call| &call["hook"]).collect::<Vec<_>>(), ["publish", "dedup", "route"]);
    assert!(calls.iter().all(|call| call["micros"].as_f64().unwrap() > 0.0));
}

#[test]
fn new_overwrites_nothing_and_a_missing_toolchain_gets_the_line_to_run() {
    let folder = tempdir().unwrap();
    for (language, line) in [("rust", "rustup target add"), ("python", "pip install -r"), ("js", "npm install")] {
        output(&mut plugin_command(folder.path(), &["new", language, "--language", language]));
        assert_has(complaint(plugin_command(folder.path(), &["build", language]).env("PATH", "")), line);
    }
    assert_has(complaint(&mut plugin_command(folder.path(), &["new", "rust"])), "not empty");
    assert_has(complaint(&mut plugin_command(folder.path(), &["new", "a\"b"])), "cannot name a project");
    assert_has(complaint(&mut plugin_command(folder.path(), &["build"])), "plugin new");
}

#[test]
fn rust_without_the_wasm_target_gets_the_line_to_run() {
    let folder = tempdir().unwrap();
    output(&mut plugin_command(folder.path(), &["new", "p"]));
    // The real compiler, with a sysroot that has no targets.
    let sysroot = output(with_toolchains(std::process::Command::new("rustc").args(["--print", "sysroot"])));
    let (rustc, empty) = (folder.path().join("rustc"), folder.path().display());
    fs::write(&rustc, format!("#!/bin/sh\nexec '{}/bin/rustc' --sysroot '{empty}' \"$@\"\n", sysroot.trim())).unwrap();
    fs::set_permissions(&rustc, Permissions::from_mode(0o755)).unwrap();
    let said = complaint(plugin_command(folder.path(), &["build", "p"]).env("PATH", folder.path()));
    assert_has(said, "WASM target is missing; run: rustup target add wasm32-unknown-unknown");
}

#[test]
fn deploy_changes_the_module_and_its_settings_together_or_not_at_all() {
    let gateway = Gateway::start("");
    let deploy = |example: &str, flags: &[&str]| {
        let mut command = gateway.cli(&["plugin", "deploy", "--name", "rules"]);
        command.arg(built_plugin_path(example)).args(flags);
        command
    };
    let shown = || {
        let plugin: Value =
            serde_json::from_str(&output(&mut gateway.cli(&["plugin", "inspect", "rules", "--json"]))).unwrap();
        json!([plugin["version"], plugin["timeout"], plugin["config"]["read"], plugin["config"]["window"]])
    };
    output(&mut deploy("probe", &["--config", "read=key", "--timeout", "1s"]));
    assert_has(complaint(&mut deploy("dedup-by-fields", &["--config", "window=1m"])), "missing field `by`");
    assert_eq!(shown(), json!([1, "1s", "key", null]));

    let settings = repository("plugins/examples/dedup-by-fields/samples.toml");
    output(&mut deploy("dedup-by-fields", &["--settings", settings.to_str().unwrap()]));
    assert_eq!(shown(), json!([2, "1s", null, "1h"]));
    let listed = output(&mut gateway.cli(&["plugin", "list"]));
    assert_eq!(listed.lines().nth(1).unwrap().split_whitespace().collect::<Vec<_>>(), ["rules", "2", "dedup"]);
    assert_has(complaint(&mut gateway.cli(&["plugin", "rollback", "absent"])), "no plugin named");
}
