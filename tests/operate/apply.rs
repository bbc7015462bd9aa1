use std::fs;

use sortyard_harness::{Gateway, built_plugin_path};

use crate::run::{Ended, Run, cli};

fn with_file(gateway: &Gateway, line: &str, text: &str) -> Ended {
    fs::write(gateway.folder().join("next.toml"), text).unwrap();
    cli(gateway, &format!("{line} next.toml")).run()
}

#[test]
fn the_changes_are_shown_first_and_made_only_on_a_yes() {
    let gateway = Gateway::start("[exchanges.orders]\n[queues.jobs]\nttl = \"1h\"\n[queues.other]");
    let next = "[queues.jobs]\nbackoff = { max = \"60s\" }\n[queues.new]\nbindings = [{ exchange = \"orders\" }]";
    let diff = "~ queue \"jobs\"\n    backoff.max: \"5m\" -> \"1m\"\n    ttl: \"1h\" -> (none)\n\
                + queue \"new\"\n    bindings: [{\"exchange\":\"orders\",\"key\":\"\"}]\n";
    assert_eq!(with_file(&gateway, "apply --dry-run", next).ok(), diff);
    assert_eq!(with_file(&gateway, "apply", next).fails("add --yes"), diff);
    assert_eq!(with_file(&gateway, "apply --yes --json", next).json_lines()[1]["name"], "new");
    assert_eq!(with_file(&gateway, "apply", next).ok(), "");
    assert_eq!(gateway.get("/v1/queues").list("queues").len(), 3);
    with_file(&gateway, "apply --dry-run", "[queues.q]\nplugins = [\"none\"]").fails("no plugin named \"none\"");
}

#[test]
fn a_changed_secret_is_noticed_and_not_shown() {
    let gateway = Gateway::start("");
    let push = |word: &str| format!("[queues.q.push]\nurl = \"{}/hook\"\nheaders.x-key = \"{word}\"", gateway.url());
    with_file(&gateway, "apply --yes", &push("first-secret")).ok();
    assert_eq!(with_file(&gateway, "apply", &push("first-secret")).ok(), "");
    let diff = with_file(&gateway, "apply --yes", &push("second-secret")).ok();
    assert!(diff.contains("push.headers.x-key") && !diff.contains("-secret"), "{diff}");
    assert!(gateway.get("/v1/definitions?secrets=true").text().contains("second-secret"));
}

#[test]
fn a_plugin_given_by_path_is_checked_and_uploaded_once() {
    let gateway = Gateway::start("");
    let next = "[plugins.rules]\npath = \"rules.wasm\"\nconfig.threshold = \"5\"\n[exchanges.e]\nplugins = [\"rules\"]";
    fs::write(gateway.folder().join("rules.wasm"), "not a module").unwrap();
    with_file(&gateway, "check", next).fails("plugin \"rules\"");
    with_file(&gateway, "apply --yes", next).fails("bad_plugin");
    assert_eq!(gateway.get("/v1/exchanges/e").status, 404);

    fs::copy(built_plugin_path("order-rules"), gateway.folder().join("rules.wasm")).unwrap();
    assert_eq!(
        with_file(&gateway, "check", next).ok(),
        "next.toml is valid: 1 exchange, 0 queues, 1 plugin, 0 tokens.\n"
    );
    assert!(with_file(&gateway, "apply --yes", next).ok().contains("module: \"sha256:"));
    assert_eq!(with_file(&gateway, "apply", next).ok(), "");
    assert_eq!(gateway.get("/v1/plugins/rules").ok()["config"]["threshold"], "5");
}

#[test]
fn check_finds_what_would_stop_a_start() {
    let gateway = Gateway::start("");
    let verify = "[exchanges.e]\nverify = { scheme = \"github\", secrets = [\"a-secret-of-some-length\"] }";
    for (text, message) in [
        ("[queues.q]\nmax_atempts = 3", "did you mean \"max_attempts\"?"),
        ("[queues.q]\nlease = 30", "needs a unit"),
        ("[queues.q]\nlease = \"13h\"", "past the limit"),
        ("[queues.q]\nbindings = [{ exchange = \"e\" }]", "no exchange named \"e\""),
        ("[plugins.p]\npath = \"missing.wasm\"", "cannot read"),
        ("[tls]\ncert = \"missing.pem\"\nkey = \"missing.pem\"", "cannot read"),
        ("listen = \"7575\"", "HOST:PORT"),
        ("listen = \"0.0.0.0:7575\"", "without tokens"),
        (verify, "token"),
        ("rabbitmq = [\"amqp://localhost\"]", "go together"),
        ("limits.receive_max = 0", "limits.receive_max"),
        ("limits.batch_messages = 0", "limits.batch_messages"),
    ] {
        with_file(&gateway, "check", text).fails(message);
    }
    let uploaded = with_file(&gateway, "check", "[plugins.p]");
    assert!(uploaded.err.contains("only if it has been uploaded") && uploaded.ok().contains("is valid"));
}

#[test]
fn the_limits_that_count_are_the_gateways() {
    let gateway = Gateway::start("limits = { receive_max = 5000, headers = '128KiB' }");
    let (url, long) = (gateway.url(), "x".repeat(100 << 10));
    let push =
        |concurrency: u32| format!("[queues.q.push]\nurl = '{url}'\nconcurrency = {concurrency}\nheaders.a = '{long}'");
    with_file(&gateway, "apply --yes", &push(2000)).ok();
    with_file(&gateway, "apply --yes", &push(5001)).fails("1 to 5000");
}
