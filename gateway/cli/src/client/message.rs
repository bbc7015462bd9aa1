//! A message as the API shows it, and as people read it.

use std::{borrow::Cow, collections::BTreeMap};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use sortyard_model::{Death, Span, Timestamp};

use crate::terminal::{self, Table, counted};

const EXCERPT_LETTERS: usize = 48;

/// A delivery has a receipt and `attempt`; a message that is only looked at has `attempts`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Message {
    pub id: String,
    pub receipt: String,
    pub attempt: u32,
    pub attempts: u32,
    pub exchange: Option<String>,
    pub key: String,
    pub headers: BTreeMap<String, String>,
    pub content_type: Option<String>,
    pub priority: u8,
    pub order_key: Option<String>,
    pub published_at: Timestamp,
    pub last_error: Option<String>,
    pub deaths: Vec<Death>,
    body: String,
    body_base64: Option<String>,
}

impl Message {
    pub fn read(json: &str) -> Result<Self> {
        sonic_rs::from_str(json).context("the gateway sent a message that cannot be read")
    }

    pub fn body(&self) -> Result<Cow<'_, [u8]>> {
        match &self.body_base64 {
            Some(encoded) => Ok(BASE64_STANDARD.decode(encoded).context("body_base64 is not base64")?.into()),
            None => Ok(self.body.as_bytes().into()),
        }
    }

    /// The body for a person. It still has to be made safe.
    pub fn text(&self) -> Cow<'_, str> {
        match &self.body_base64 {
            Some(encoded) => format!("(not text) base64:{encoded}").into(),
            None => self.body.as_str().into(),
        }
    }

    pub fn print_in_full(&self) -> Result<()> {
        let mut facts = Table::new(&[]);
        let published = format!("{} ({} ago)", self.published_at, ago(self.published_at));
        let priority = self.priority.to_string();
        let rows = [
            ("id", self.id.as_str()),
            ("published", &published),
            ("exchange", self.exchange.as_deref().unwrap_or_default()),
            ("key", &self.key),
            ("order key", self.order_key.as_deref().unwrap_or_default()),
            ("priority", if self.priority == 0 { "" } else { &priority }),
            ("content type", self.content_type.as_deref().unwrap_or_default()),
        ];
        rows.into_iter().filter(|(_, value)| !value.is_empty()).for_each(|(name, value)| facts.row([name, value]));
        self.headers.iter().for_each(|(name, value)| facts.row(["header", &format!("{name}: {value}")]));
        for death in &self.deaths {
            let (cause, attempts) = (<&str>::from(death.cause), counted(death.attempts.into(), "attempt"));
            facts.row(["died", &format!("{} in {}: {cause} after {attempts}", death.at, death.queue)]);
            death.error.iter().flat_map(|error| error.lines()).for_each(|line| facts.row(["  error", line]));
            death.note.iter().flat_map(|note| note.lines()).for_each(|line| facts.row(["  note", line]));
        }
        facts.print()?;
        terminal::print(format_args!("\n{}", self.text()))
    }
}

/// The start of a text, to fit a table's cell.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(EXCERPT_LETTERS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

pub fn ago(time: Timestamp) -> String {
    age(Timestamp::now().since(time).0.as_secs())
}

/// The two largest units, such as `3h 20m`.
pub fn age(seconds: u64) -> String {
    Span::from_secs(seconds).to_string().split(' ').take(2).collect::<Vec<_>>().join(" ")
}
