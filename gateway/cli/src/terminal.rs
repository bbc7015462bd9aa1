//! What the commands share in talking to people: safe text, tables, progress and questions.
//!
//! Results go to standard output through [`print`], everything else to standard error through [`note`].

use std::{
    borrow::Cow,
    fmt::{Display, Write as _},
    io::{self, IsTerminal, Write},
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use comfy_table::{CellAlignment, presets::NOTHING};
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Ctrl-C and SIGTERM, which no longer end the process once this is made.
pub struct StopSignals([Signal; 2]);

impl StopSignals {
    pub fn new() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    pub async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

/// Whoever read standard output has gone, as `head` does. The program ends without a word.
#[derive(Debug)]
pub struct OutputClosed;

impl Display for OutputClosed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("standard output was closed")
    }
}

impl std::error::Error for OutputClosed {}

pub fn output_error(cause: io::Error) -> anyhow::Error {
    match cause.kind() {
        io::ErrorKind::BrokenPipe => OutputClosed.into(),
        _ => anyhow::Error::new(cause).context("cannot write to standard output"),
    }
}

/// Control characters, and the marks that reverse the direction of text.
fn steers_terminal(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(text: &str, keep: fn(char) -> bool, write: fn(&mut String, char)) -> Cow<'_, str> {
    let needs_escape = |letter: char| steers_terminal(letter) && !keep(letter);
    if !text.contains(needs_escape) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len());
    text.chars().for_each(|it| if needs_escape(it) { write(&mut escaped, it) } else { escaped.push(it) });
    escaped.into()
}

/// Users' text on one line, with escapes such as `\n` and `\u{1b}` for what would steer a terminal.
pub fn safe(text: &str) -> Cow<'_, str> {
    escape(text, |_| false, |out, letter| out.extend(letter.escape_default()))
}

/// As [`safe`], but line feeds and tabs stay.
pub fn safe_lines(text: &str) -> Cow<'_, str> {
    escape(text, |letter| matches!(letter, '\n' | '\t'), |out, letter| out.extend(letter.escape_default()))
}

/// The same JSON value. JSON itself escapes only the control characters below U+0020.
pub fn safe_json(json: &str) -> Cow<'_, str> {
    // Far quicker than looking at each letter.
    if json.is_ascii() && !json.contains('\x7f') {
        return json.into();
    }
    escape(json, |letter| letter < ' ', |out, letter| _ = write!(out, "\\u{:04x}", u32::from(letter)))
}

/// A line or several on standard output, made safe.
pub fn print(text: impl Display) -> Result<()> {
    writeln!(io::stdout(), "{}", safe_lines(&text.to_string())).map_err(output_error)
}

/// One line of JSON on standard output.
pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(safe_json(&serde_json::to_string(value)?))
}

/// A line or several on standard error, made safe.
pub fn note(text: impl Display) {
    // There is nowhere left to report that this failed.
    _ = writeln!(io::stderr(), "{}", safe_lines(&text.to_string()));
}

/// Such as "1 message" or "12,000 messages".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

/// Columns without borders. Cells are made safe.
pub struct Table(comfy_table::Table);

impl Table {
    /// A heading that starts with `>` aligns its column to the right. With no headings there is no header.
    pub fn new(headings: &[&str]) -> Self {
        let mut table = comfy_table::Table::new();
        table.load_style(NOTHING);
        if !headings.is_empty() {
            table.set_header(headings.iter().map(|heading| heading.trim_start_matches('>')));
        }
        for (column, _) in table.column_iter_mut().zip(headings).filter(|(_, heading)| heading.starts_with('>')) {
            column.set_cell_alignment(CellAlignment::Right);
        }
        Self(table)
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        self.0.add_row(cells.into_iter().map(|cell| safe(cell.as_ref()).into_owned()));
    }

    pub fn print(mut self) -> Result<()> {
        self.0.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
        print(self.0.trim_fmt())
    }
}

#[derive(Clone, Copy)]
pub enum Unit {
    Messages,
    Bytes,
    /// For one long call, of which only the time is known.
    Time,
}

/// A bar if `total` is known and a spinner if not, on standard error if that is a terminal. Dropping it clears it.
pub fn progress(label: &str, unit: Unit, total: Option<u64>) -> ProgressBar {
    let template = match (unit, total) {
        (Unit::Messages, Some(_)) => "{msg} {wide_bar} {human_pos}/{human_len} messages, {eta} left",
        (Unit::Messages, None) => "{spinner} {msg} {human_pos} messages, {elapsed}",
        (Unit::Bytes, Some(_)) => "{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left",
        (Unit::Bytes, None) => "{spinner} {msg} {bytes}, {bytes_per_sec}",
        (Unit::Time, _) => "{spinner} {msg} {elapsed}",
    };
    let bar = total
        .map_or_else(ProgressBar::no_length, ProgressBar::new)
        .with_style(ProgressStyle::with_template(template).expect("the templates are valid"))
        .with_message(safe(label).into_owned())
        .with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    bar
}

/// The flag of a command that asks before it destroys or changes something.
#[derive(clap::Args, Clone, Copy, Debug)]
pub struct Consent {
    /// Do not ask first
    #[arg(short, long)]
    pub yes: bool,
}

impl Consent {
    /// Fails unless the answer is yes. Where nobody can be asked, only `--yes` will do.
    pub fn ask(self, question: impl Display) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        if !io::stdin().is_terminal() {
            bail!("{question} There is no terminal to ask at, so nothing was changed; add --yes");
        }
        write!(io::stderr(), "{} [y/N] ", safe(&question.to_string()))?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was changed");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEERING: &str = "a\x1b[2J\r\u{9b}\u{7f}\u{202e}é\n\tb";

    #[test]
    fn control_characters_become_escapes() {
        assert_eq!(safe(STEERING), r"a\u{1b}[2J\r\u{9b}\u{7f}\u{202e}é\n\tb");
        assert_eq!(safe_lines(STEERING), "a\\u{1b}[2J\\r\\u{9b}\\u{7f}\\u{202e}é\n\tb");
    }

    #[test]
    fn safe_json_keeps_its_value() {
        let json = serde_json::to_string(STEERING).unwrap();
        let escaped = safe_json(&json);
        assert!(!escaped.contains(steers_terminal));
        assert_eq!(serde_json::from_str::<String>(&escaped).unwrap(), STEERING);
    }
}
