//! The generated descriptions, tried with other people's tools.

use std::process::Command;

use serde_json::{Value, json};
use sortyard_harness::{Gateway, Run, Setup, repository, sortyard, tool};

use crate::any_backend::{built_plugin, fill};

const SECRET: &str = "the-admin-secret";

#[track_caller]
fn run(gateway: &Gateway, program: &str, args: &[&str]) {
    let mut command = Command::new(tool(&format!("python/bin/{program}")));
    command.current_dir(gateway.folder()).args(args).env("NO_PROXY", "*").run().ok();
}

/// Takes out every setting that holds a URL, so that no generated request aims the gateway at another host.
fn without_urls(document: &mut Value) {
    let schemas = &mut document["components"]["schemas"];
    let mut open = vec![schemas];
    while let Some(Value::Object(members)) = open.pop() {
        let gone = ["push", "Push", "forward", "AmqpForward", "source", "AmqpSource", "SecretUrl"];
        members.retain(|name, _| !gone.contains(&name.as_str()));
        open.extend(members.values_mut().filter(|member| member.is_object()));
    }
    let text = document.to_string();
    assert!(["\"url\"", "\"uri\"", "SecretUrl", "/Push\"", "/Amqp"].iter().all(|trace| !text.contains(trace)));
}

#[test]
fn schemathesis_finds_no_server_error_and_no_mismatch() {
    let config = "limits.wait = '10ms'
        plugins.orders.path = 'p.wasm'
        exchanges.orders = {}
        queues.orders = { bindings = [{ exchange = 'orders', key = '#' }], retain = { for = '1h' } }";
    let gateway = Setup::new(config).file("p.wasm", built_plugin("order-rules")).admin(SECRET).start();
    let mut document = gateway.get("/openapi.json").ok();
    without_urls(&mut document);
    std::fs::write(gateway.folder().join("openapi.json"), document.to_string()).unwrap();
    let header = format!("Authorization: Bearer {SECRET}");
    let fuzz = |config: &str, more: &[&str]| {
        std::fs::write(gateway.folder().join("schemathesis.toml"), config).unwrap();
        let checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance";
        let args =
            ["run", "openapi.json", "--url", gateway.url(), "--header", &header, "--checks", checks, "--seed", "1"];
        let quick = ["--phases", "fuzzing", "--suppress-health-check", "all", "--request-timeout", "120"];
        // Event streams never end.
        run(
            &gateway,
            "schemathesis",
            &[&args[..], &quick, &["--exclude-path-regex", "/(tail|events)$"], more].concat(),
        );
    };
    // On things that exist, so that requests get past the 404; then on any name.
    fill(&gateway, "orders", "", "a b c");
    fuzz(
        "parameters = { 'path.name' = 'orders' }",
        &["--max-examples", "15", "--mode", "positive", "--exclude-method", "DELETE"],
    );
    fuzz("", &["--max-examples", "10"]);
}

#[test]
fn a_generated_client_publishes_and_consumes() {
    let as_bytes = "application/octet-stream";
    let overrides = json!({"application/x-tar": as_bytes, "application/x-ndjson": as_bytes});
    let settings = json!({"post_hooks": [], "content_type_overrides": overrides});
    let gateway = Setup::new("").admin(SECRET).file("generator.json", settings.to_string()).start();
    std::fs::write(gateway.folder().join("openapi.json"), gateway.get("/openapi.json").body).unwrap();
    let generate = [
        "generate",
        "--path",
        "openapi.json",
        "--config",
        "generator.json",
        "--meta",
        "none",
        "--output-path",
        "generated",
        "--fail-on-warning",
    ];
    run(&gateway, "openapi-python-client", &generate);
    std::fs::copy(repository("tests/api/embedded/generated_client.py"), gateway.folder().join("try.py")).unwrap();
    run(&gateway, "python", &["try.py", gateway.url(), SECRET]);
    assert_eq!(gateway.get("/v1/queues/jobs").ok()["totals"]["acked"], 2);
}

#[test]
fn the_config_schema_takes_good_files_and_refuses_typos() {
    let good = "listen = '127.0.0.1:0'
        log.format = 'json'
        limits = { body = 1024, wait = '1m' }
        tokens.t = { secret = { env = 'A_SECRET' }, allow = ['admin', 'publish:a*'], rate = 10 }
        exchanges.x = { unroutable = { exchange = 'x' }, verify = { scheme = 'github', secrets = ['a', { env = 'A_SECRET' }] } }
        queues.q = { bindings = [{ exchange = 'x', key = '#' }], backoff.max = '1m', dead_letter = 'discard' }";
    let gateway = Setup::new(good).env("A_SECRET", "hush").start();
    std::fs::write(gateway.folder().join("schema.json"), sortyard().arg("schema").run().ok()).unwrap();
    let script = repository("tests/api/embedded/config_schema.py");
    let bad = [
        "lisen = 'x'",
        "queues.q.lease = 30",
        "queues.q.backoff.maximum = '1m'",
        "tokens.t = { secret = 's', allow = ['publish'] }",
    ];
    run(&gateway, "python", &[&[script.to_str().unwrap(), "schema.json", good][..], &bad].concat());
}
