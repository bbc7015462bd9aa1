//! The file of sample messages, and the flags that set a plugin's settings.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use serde::Deserialize;
use serde_json::Value;
use sortyard_hooks::Question;
use sortyard_model::{Cause, History, Hook, Message, Name, PluginSettings, Size, Span, Text, Timestamp, parse};

use crate::config;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Samples {
    config: Option<BTreeMap<String, Value>>,
    timeout: Option<Span>,
    memory: Option<Size>,
    pub messages: Vec<Sample>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sample {
    pub name: Option<String>,
    /// Text, or a table that is sent as JSON.
    body: Option<Value>,
    /// Relative to the samples file.
    body_file: Option<PathBuf>,
    id: Option<Text>,
    exchange: Text,
    key: Text,
    headers: BTreeMap<String, String>,
    content_type: Option<Text>,
    priority: u8,
    order_key: Option<Text>,
    matched: Vec<Name>,
    queue: Option<Name>,
    attempts: Option<u32>,
    error: Option<String>,
    age: Span,
    cause: Option<Cause>,
    pub expect: BTreeMap<Hook, Value>,
}

impl Samples {
    pub fn read(path: &Path) -> Result<Self> {
        let is_literal = |place: &[String]| matches!(place, [top, ..] if top == "config" || top == "messages");
        let read = || anyhow::Ok(parse::document(config::text::read(&fs::read(path)?, is_literal)?)?);
        let mut samples: Self = read().with_context(|| path.display().to_string())?;
        for file in samples.messages.iter_mut().filter_map(|sample| sample.body_file.as_mut()) {
            *file = path.parent().unwrap_or(path).join(&file);
        }
        Ok(samples)
    }

    /// Replaces the settings that the file has.
    pub fn apply(&self, settings: &mut PluginSettings) {
        if let Some(config) = &self.config {
            settings.config = config.clone();
        }
        settings.timeout = self.timeout.unwrap_or(settings.timeout);
        settings.memory = self.memory.unwrap_or(settings.memory);
    }
}

impl Sample {
    pub fn of_file(path: PathBuf) -> Self {
        Self { name: Some(path.display().to_string()), body_file: Some(path), ..Self::default() }
    }

    pub fn message(&self, number: usize) -> Result<Message> {
        ensure!(self.body.is_none() || self.body_file.is_none(), "it has both body and body_file; keep one");
        let body: Bytes = match (&self.body, &self.body_file) {
            (_, Some(path)) => fs::read(path).with_context(|| format!("cannot read {}", path.display()))?.into(),
            (Some(Value::String(text)), _) => text.clone().into(),
            (Some(value), _) => value.to_string().into(),
            (None, None) => Bytes::new(),
        };
        Ok(Message {
            id: self.id.clone().unwrap_or_else(|| format!("sample-{number}").into()),
            exchange: self.exchange.clone(),
            key: self.key.clone(),
            headers: self.headers.clone().try_into()?,
            content_type: self.content_type.clone(),
            priority: self.priority,
            order_key: self.order_key.clone(),
            published_at: Timestamp::now(),
            body,
            ..Message::default()
        })
    }

    /// In the order of a message's way through the gateway.
    pub fn questions(&self) -> Result<[Question; 5]> {
        let history = Arc::new(History {
            queue: self.queue.clone().map_or_else(|| "sample".parse(), Ok)?,
            attempts: self.attempts.unwrap_or(1),
            last_error: self.error.clone(),
            age: self.age,
        });
        Ok([
            Question::Publish,
            Question::Dedup,
            Question::Route(self.matched.iter().map(Name::to_string).collect()),
            Question::Exhausted(history.clone()),
            Question::DeadLetter(self.cause.unwrap_or(Cause::Exhausted), history),
        ])
    }
}

#[derive(clap::Args)]
pub struct SettingFlags {
    /// Set one key of the plugin's config; the value is text or JSON
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    config: Vec<(String, String)>,
    /// CPU time for one call, such as 50ms
    #[arg(long)]
    timeout: Option<Span>,
    /// Memory for one instance, such as 64MiB
    #[arg(long)]
    memory: Option<Size>,
}

impl SettingFlags {
    pub fn is_empty(&self) -> bool {
        self.config.is_empty() && self.timeout.is_none() && self.memory.is_none()
    }

    /// Values stay text: a plugin is given JSON as text in any case.
    pub fn apply(&self, settings: &mut PluginSettings) {
        settings.config.extend(self.config.iter().map(|(key, value)| (key.clone(), value.as_str().into())));
        Samples { timeout: self.timeout, memory: self.memory, ..Samples::default() }.apply(settings);
    }
}

fn key_and_value(text: &str) -> Result<(String, String)> {
    let (key, value) = text.split_once('=').context("write it as KEY=VALUE")?;
    Ok((key.into(), value.into()))
}
