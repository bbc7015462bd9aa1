use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use sortyard_harness::{Run, TOOLCHAINS, built_plugin, built_plugin_path, path_with, sortyard};

use crate::{
    load::{RATE, Work, publish},
    payload::order,
    report::{At, Figures, Report},
    systems::sortyard::Sortyard,
};

const SINGLES: &str = "single messages, 64 in flight";

pub fn run(report: &mut Report<'_>) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let probe = |read: &str, bytes: usize| {
        let sample = json!({"config": {"read": read}, "body": order(bytes)[0]});
        let samples = format!(
            "config.read = {}\n[[messages]]\nheaders.region = 'north'\nbody = {}\n",
            sample["config"]["read"], sample["body"]
        );
        fs::write(folder.path().join("samples.toml"), samples)?;
        calls(folder.path(), &built_plugin_path("probe"), 200_000)
    };
    report.compare(
        "a Rust hook",
        &[
            ("reads a header", &|| probe("header:region", 1024)),
            ("reads a field of 1 KiB", &|| probe("field:/amount", 1024)),
            ("reads a field of 64 KiB", &|| probe("field:/amount", 64 << 10)),
        ],
    )?;
    for language in ["rust", "python", "javascript"] {
        report.repeat(
            1,
            "the template's publish hook",
            &[(language, &|| {
                run_cli(sortyard().current_dir(folder.path()).args([
                    "plugin",
                    "new",
                    language,
                    "--language",
                    language,
                ]));
                calls(&folder.path().join(language), Path::new("."), 20_000)
            })],
        )?;
    }
    let (span, singles) = (report.options.span(), Work::singles(64));
    report.compare(
        SINGLES,
        &[
            ("no plugin", &|| publish(&Sortyard::start(1), &singles, span)),
            ("three hooks", &|| {
                publish(&Sortyard::with_plugin("probe", "config.read = 'field:/amount'"), &singles, span)
            }),
            ("order-rules", &|| publish(&Sortyard::with_plugin("order-rules", ""), &singles, span)),
            ("beside a plugin that always overruns", &|| beside_overruns(&singles, span)),
        ],
    )?;
    report.target(SINGLES, RATE, ["three hooks", "no plugin"], At::Least(0.9));
    report.target(SINGLES, RATE, ["beside a plugin that always overruns", "no plugin"], At::Least(0.5));
    Ok(())
}

fn run_cli(command: &mut Command) -> String {
    command.env("PATH", path_with(TOOLCHAINS)).env_remove("CARGO_TARGET_DIR").run().ok()
}

/// The first call of the samples in `folder`, as `sortyard plugin test` times it.
fn calls(folder: &Path, plugin: &Path, repeat: u32) -> Result<Figures> {
    let flags = ["--samples", "samples.toml", "--json", "--repeat", &repeat.to_string()];
    let rows = run_cli(
        sortyard().current_dir(folder).env("XDG_CACHE_HOME", folder).args(["plugin", "test"]).arg(plugin).args(flags),
    );
    let first: Value = serde_json::from_str(rows.lines().next().unwrap_or_default())?;
    Ok(vec![(first["micros"].as_f64().context("a time")?, "µs a call")])
}

/// Sixteen clients keep sending what a plugin cannot check within its time.
fn beside_overruns(work: &Work, span: std::time::Duration) -> Result<Figures> {
    let ours = Sortyard::start(1);
    let client = &*ours.gateway;
    let wasm = built_plugin("redact");
    ensure!(client.request("PUT", "/v1/plugins/slow").body(wasm).send()?.status() == 200, "the upload failed");
    client.patch("/v1/plugins/slow", json!({"config": {"fields": ["/0"]}})).ok();
    client.put("/v1/queues/slow", json!({"plugins": ["slow"]})).ok();
    let (body, end) = (format!("[{}0]", "[{\"a\":1.5}],".repeat(200_000)), std::time::Instant::now() + span);
    client.patch("/v1/plugins/slow", json!({"timeout": "10ms"})).ok();
    let figures = std::thread::scope(|scope| {
        for _ in 0..16 {
            scope.spawn(|| {
                while std::time::Instant::now() < end && client.send("slow", "", body.clone()).status == 503 {}
            });
        }
        publish(&ours, work, span)
    })?;
    ensure!(
        client.metric("sortyard_plugin_failures_total", &["timeout"]) > 0.0 && client.stats("slow")["ready"] == 0,
        "it did not overrun"
    );
    Ok(figures)
}
