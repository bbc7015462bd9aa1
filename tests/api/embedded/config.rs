use serde_json::json;
use sortyard_harness::{Ended, Gateway, Run, Setup, private_folder, sortyard};

use crate::any_backend::{built_plugin, fill};

#[test]
fn flags_beat_variables_which_beat_the_file() {
    let file = || {
        Setup::new("listen = '127.0.0.1:0'\ndata = 'of-file'\nlimits = { body = '1B', receive_max = 1 }\n[queues.q]")
            .listen(None)
    };
    let variables = || file().env("SORTYARD_DATA", "of-variable").env("SORTYARD_LIMITS_BODY", "2B");
    for (setup, data, fits) in [
        (file(), "of-file", 413),
        (variables(), "of-variable", 200),
        (variables().args(&["--data", "of-flag"]), "of-flag", 200),
    ] {
        let gateway = setup.start();
        let made: Vec<_> = ["of-file", "of-variable", "of-flag"]
            .into_iter()
            .filter(|dir| gateway.folder().join(dir).exists())
            .collect();
        assert_eq!(made, [data]);
        assert_eq!(gateway.send("q", "", "ab").status, fits);
        gateway.post("/v1/queues/q/receive?max=2", json!({})).fails(400, "invalid");
    }
    assert!(file().env("SORTYARD_LIMITS_BODDY", "2B").refusal().contains("did you mean \"body\""));
}

#[test]
fn a_mistake_is_one_line_with_its_place_and_no_secret() {
    for (config, message) in [
        ("lisen = 'x'", "sortyard.toml: lisen: unknown field \"lisen\"; did you mean \"listen\"?"),
        (
            "[queues.q]\nmax_atempts = 1",
            "queues.q.max_atempts: unknown field \"max_atempts\"; did you mean \"max_attempts\"?",
        ),
        ("[queues.q]\nlease = 30", "queues.q.lease: the duration 30 needs a unit"),
        ("[queues.q]\nmax_attempts = '5'", "queues.q.max_attempts: found string, expected a whole number"),
        ("[exchanges.x]\ntype = 'Topic'", "did you mean \"topic\"?"),
        ("[queues.q]\nbindings = [{ exchange = 'x' }]", "queue \"q\": there is no exchange named \"x\""),
        ("[plugins.p]\npaht = 'p.wasm'", "did you mean \"path\"?"),
        ("[plugins.p]\npath = 'p.wasm'", "plugins.p.path: cannot read p.wasm"),
        ("[plugins.p]\npath = 'sortyard.toml'", "plugin \"p\""),
        ("\n[tokens.t]\nsecret = hush", "line 3, column 10"),
        ("[tokens]\nt = 'hush'", "tokens.t: "),
        ("[tokens.t]\nsecret = 90210\nallow = []", "tokens.t.secret: "),
        (
            "[tokens.t]\nsecret = { env = 'NOT_SET' }\nallow = []",
            "tokens.t.secret: the environment variable \"NOT_SET\" is not set",
        ),
        ("[tokens.t]\nsecret = ''\nallow = []", "tokens.t: the secret is empty"),
        ("[tokens.t]\nsecret = 'hush'\nallow = ['pubish:x']", "did you mean \"publish\"?"),
        ("[tokens.t]\nsecret = 'hush'\nallow = ['publish']", "needs a name"),
        ("tokens.a = { secret = 'hush', allow = [] }\ntokens.b = { secret = 'hush', allow = [] }", "same secret"),
        ("http.max_connections = 0", "http.max_connections"),
    ] {
        let refusal = Setup::new(config).args(&["--log-level", "error"]).refusal();
        assert!(refusal.contains(message) && refusal.lines().count() == 1, "{config}: {refusal}");
        assert!(!refusal.contains("hush") && !refusal.contains("90210"), "{refusal}");
    }
}

#[test]
fn a_file_from_windows_reads_the_same() {
    let gateway = Gateway::start("\u{feff}# queues\r\n\r\n[queues.q]\r\nlease = \"1m\"  \r\n");
    assert_eq!(gateway.get("/v1/queues/q").ok()["lease"], "1m");
}

#[test]
fn variables_are_read_for_the_file_and_never_for_a_request() {
    let config = "tokens.t = { secret = { env = 'A_SECRET' }, allow = ['admin'] }
        plugins.p = { path = 'p.wasm', config = { env = 'prod' } }
        exchanges.x = { type = 'headers', verify = { scheme = 'github', secrets = [{ env = 'A_SECRET' }] } }
        queues.q.bindings = [{ exchange = 'x', headers = { env = 'prod' } }]";
    let gateway = Setup::new(config).file("p.wasm", built_plugin("order-rules")).env("A_SECRET", "hush").start();
    let admin = gateway.with_token("hush");
    let definitions = admin.get("/v1/definitions?secrets=true").ok();
    assert_eq!(definitions["exchanges"]["x"]["verify"]["secrets"], json!(["hush"]));
    assert_eq!(
        [&definitions["queues"]["q"]["bindings"][0]["headers"], &definitions["plugins"]["p"]["config"]],
        [&json!({"env": "prod"}); 2]
    );
    admin
        .put("/v1/exchanges/y", json!({"verify": {"scheme": "github", "secrets": [{"env": "A_SECRET"}]}}))
        .fails(400, "invalid");
}

#[test]
fn the_file_is_applied_at_each_start_and_deletes_nothing() {
    let mut gateway = Gateway::start("[queues]\nkept = {}\nchanged = { lease = '1m' }");
    fill(&gateway, "changed", "", "a");
    gateway.write_config("queues.changed.lease = '2m'");
    gateway.restart();
    gateway.get("/v1/queues/kept").ok();
    let changed = gateway.get("/v1/queues/changed").ok();
    assert_eq!((&changed["lease"], &changed["stats"]["ready"]), (&json!("2m"), &json!(1)));
}

#[test]
fn paths_are_relative_to_the_file() {
    let gateway = Gateway::start("");
    let (config, elsewhere) = (gateway.folder().join("other.toml"), private_folder());
    std::fs::write(&config, "data = 'sortyard-data'").unwrap();
    let mut second =
        sortyard().args(["serve", "--listen", "127.0.0.1:0", "--config"]).arg(config).current_dir(&elsewhere).start();
    second.wait_for_end();
    Ended::of(second).fails(gateway.data().to_str().unwrap());
}
