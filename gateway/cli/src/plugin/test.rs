//! `plugin test`: the gateway's own host over sample messages.

use std::{
    num::NonZeroU32,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::{Value, json};
use sortyard_hooks::{Answer, Host, Question, user_cache};
use sortyard_model::{Hook, Message, Plugin, PluginSettings, Span, Verdict};

use super::{
    project::module_at,
    samples::{Sample, Samples, SettingFlags},
};
use crate::terminal::{self, Table, Unit};

#[derive(clap::Args)]
pub struct Args {
    /// A project's folder, which is built first, or a .wasm file
    #[arg(default_value = ".")]
    plugin: PathBuf,
    /// Config, messages and expected answers [default: samples.toml beside the plugin]
    #[arg(short, long, value_name = "FILE")]
    samples: Option<PathBuf>,
    /// Send these files as message bodies, in place of the samples' messages
    #[arg(short, long, value_name = "FILE", num_args = 1..)]
    body: Vec<PathBuf>,
    #[command(flatten)]
    settings: SettingFlags,
    /// Make each call this many more times, and show the mean time of those
    #[arg(long, value_name = "N")]
    repeat: Option<NonZeroU32>,
    /// Print a line of JSON for each call
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Row {
    message: String,
    hook: Hook,
    answer: Value,
    #[serde(skip)]
    detail: String,
    micros: f64,
    expected: Option<Value>,
    ok: bool,
}

pub async fn run(args: Args) -> Result<()> {
    let samples = args.read_samples()?;
    let plugin = args.load(&samples).await?;
    let mut rows = Vec::new();
    for (number, sample) in (1..).zip(&samples.messages) {
        let name = sample.name.clone().unwrap_or_else(|| format!("message {number}"));
        let tried = async { args.try_sample(&*plugin, sample, &name, sample.message(number)?).await };
        rows.extend(tried.await.with_context(|| format!("sample {name:?}"))?);
    }
    if args.json {
        rows.iter().try_for_each(terminal::print_json)?;
    } else {
        show(&rows)?;
    }
    let wrong = rows.iter().filter(|row| !row.ok).count();
    ensure!(wrong == 0, "{wrong} of {} failed or gave another answer", terminal::counted(rows.len() as u64, "call"));
    Ok(())
}

impl Args {
    fn read_samples(&self) -> Result<Samples> {
        let folder = if self.plugin.is_dir() { &self.plugin } else { self.plugin.parent().unwrap_or(&self.plugin) };
        let path = self.samples.clone().or_else(|| Some(folder.join("samples.toml")).filter(|path| path.exists()));
        let mut samples = path.as_deref().map_or_else(|| Ok(Samples::default()), Samples::read)?;
        if !self.body.is_empty() {
            samples.messages = self.body.iter().cloned().map(Sample::of_file).collect();
        }
        ensure!(self.plugin.exists(), "there is no file or folder {}", self.plugin.display());
        ensure!(!samples.messages.is_empty(), "no messages to try: give --samples with [[messages]] in it, or --body");
        Ok(samples)
    }

    async fn load(&self, samples: &Samples) -> Result<Arc<dyn Plugin>> {
        let built = module_at(&self.plugin)?;
        let mut settings = PluginSettings::default();
        samples.apply(&mut settings);
        self.settings.apply(&mut settings);
        show_plugin_log();
        let _spinner = terminal::progress("compiling", Unit::Time, None);
        let host = Host::new(user_cache(), &prometheus::Registry::new())?;
        Ok(host.load_alone(&built.name, &settings, built.wasm).await?)
    }

    /// As in the gateway, later hooks see the publish hook's edits, and none sees a message that it turned away.
    async fn try_sample(&self, plugin: &dyn Plugin, sample: &Sample, name: &str, message: Message) -> Result<Vec<Row>> {
        let (mut message, mut rows) = (Arc::new(message), Vec::new());
        for question in sample.questions()?.iter().filter(|question| plugin.has(question.hook())) {
            let started = Instant::now();
            let answer = question.put_to(plugin, &message).await;
            let took = started.elapsed();
            let (json, detail) = match &answer {
                Ok(answer) => (answer.to_json(), answer.to_string()),
                Err(_) => last_failure(plugin),
            };
            let took = match self.repeat {
                Some(times) if answer.is_ok() => mean_time(plugin, question, &message, times.get()).await?,
                _ => took,
            };
            let (hook, micros) = (question.hook(), took.as_nanos() as f64 / 1e3);
            let expected = sample.expect.get(&hook).cloned();
            let ok = expected.as_ref().map_or(answer.is_ok(), |expected| fits(expected, &json));
            rows.push(Row { message: name.into(), hook, answer: json, detail, micros, expected, ok });
            match answer {
                Ok(Answer::Publish(Verdict::Edit(edit))) => edit.apply_to(Arc::make_mut(&mut message))?,
                Ok(Answer::Publish(Verdict::Accept)) => {}
                _ if hook == Hook::Publish => break,
                _ => {}
            }
        }
        let uncalled: Vec<_> =
            sample.expect.iter().filter(|(hook, _)| rows.iter().all(|it| it.hook != **hook)).collect();
        rows.extend(uncalled.into_iter().map(|(&hook, expected)| Row {
            message: name.into(),
            hook,
            answer: Value::Null,
            detail: if plugin.has(hook) { "not reached" } else { "the plugin has no such hook" }.into(),
            micros: 0.0,
            expected: Some(expected.clone()),
            ok: false,
        }));
        Ok(rows)
    }
}

fn last_failure(plugin: &dyn Plugin) -> (Value, String) {
    let failure = plugin.report().failures.swap_remove(0);
    (json!({ "failed": failure.cause }), format!("failed ({}): {}", failure.cause, failure.detail))
}

async fn mean_time(plugin: &dyn Plugin, question: &Question, message: &Arc<Message>, times: u32) -> Result<Duration> {
    // Two copies take turns, or the host would remember the fields that the last call read.
    let (copies, started) = ([(); 2].map(|()| Arc::new(Message::clone(message))), Instant::now());
    for message in copies.iter().cycle().take(times as usize) {
        question.put_to(plugin, message).await?;
    }
    Ok(started.elapsed() / times)
}

/// A word alone, such as `"reject"`, fits any answer of that kind.
fn fits(expected: &Value, answer: &Value) -> bool {
    let kind = answer.as_object().filter(|object| object.len() == 1).and_then(|object| object.keys().next());
    kind.is_some_and(|kind| expected == kind.as_str()) || same(expected, answer, "")
}

/// Durations are the same however they are spelt.
fn same(expected: &Value, answer: &Value, key: &str) -> bool {
    match (expected, answer) {
        (Value::Object(expected), Value::Object(answer)) => {
            let field_is_same = |(key, value): (&String, _)| answer.get(key).is_some_and(|it| same(value, it, key));
            expected.len() == answer.len() && expected.iter().all(field_is_same)
        }
        (Value::String(expected), _) if ["throttle", "window", "retry", "delay", "ttl"].contains(&key) => {
            answer == expected || expected.parse::<Span>().is_ok_and(|span| *answer == json!(span))
        }
        _ => expected == answer,
    }
}

fn show(rows: &[Row]) -> Result<()> {
    let mut table = Table::new(&["MESSAGE", "HOOK", ">TIME", "CHECK", "ANSWER"]);
    let mut previous = "";
    for row in rows {
        let name = if std::mem::replace(&mut previous, &row.message) == row.message { "" } else { &row.message };
        let check = if !row.ok { "WRONG" } else { row.expected.as_ref().map_or("", |_| "ok") };
        table.row([name, row.hook.into(), &format!("{:.2} µs", row.micros), check, sortyard_model::clip(&row.detail)]);
        if let (Some(expected), false) = (&row.expected, row.ok) {
            table.row(["", "", "", "wanted", &expected.as_str().map_or_else(|| expected.to_string(), Into::into)]);
        }
    }
    table.print()
}

fn show_plugin_log() {
    let log = tracing_subscriber::fmt()
        .with_env_filter("plugin=debug,sortyard_hooks::cache=warn")
        .without_time()
        .with_ansi(false);
    log.with_writer(std::io::stderr).init();
}
