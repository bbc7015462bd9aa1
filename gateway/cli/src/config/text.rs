//! From TOML to the JSON shape that the HTTP API takes, with `{ env = "NAME" }` resolved.

use anyhow::{Context, Result, anyhow, bail};
use serde_json::Value;

/// Whether `env` is a name like any other at this place, as it always is in a set of headers.
type IsLiteral = fn(&[String]) -> bool;

pub fn read(bytes: &[u8], is_literal: IsLiteral) -> Result<Value> {
    let text = str::from_utf8(bytes).context("it is not UTF-8; save it as UTF-8")?;
    let table: toml::Table = text.parse().map_err(|cause| syntax_error(text, &cause))?;
    to_json(toml::Value::Table(table), &mut Vec::new(), is_literal)
}

/// The parser's own message quotes the line, which may hold a secret.
fn syntax_error(text: &str, cause: &toml::de::Error) -> anyhow::Error {
    let before = &text[..text.floor_char_boundary(cause.span().map_or(0, |span| span.start))];
    let line = before.matches('\n').count() + 1;
    let column = before.chars().rev().take_while(|&letter| letter != '\n').count() + 1;
    anyhow!("line {line}, column {column}: this is not valid TOML: {}", cause.message().replace('\n', "; "))
}

fn to_json(value: toml::Value, place: &mut Vec<String>, is_literal: IsLiteral) -> Result<Value> {
    Ok(match value {
        toml::Value::Array(items) => {
            items.into_iter().map(|item| to_json(item, place, is_literal)).collect::<Result<_>>()?
        }
        toml::Value::Table(table) => match table.get("env").and_then(toml::Value::as_str) {
            Some(name) if table.len() == 1 && !holds_any_names(place, is_literal) => {
                variable(name).with_context(|| place.join("."))?.into()
            }
            _ => members(table, place, is_literal)?,
        },
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Float(number) if !number.is_finite() => {
            bail!("{}: {number} is not a finite number", place.join("."))
        }
        plain => serde_json::to_value(plain)?,
    })
}

fn members(table: toml::Table, place: &mut Vec<String>, is_literal: IsLiteral) -> Result<Value> {
    let member = |(key, value): (String, toml::Value)| {
        place.push(key.escape_debug().to_string());
        let value = to_json(value, place, is_literal)?;
        place.pop();
        Ok((key, value))
    };
    table.into_iter().map(member).collect()
}

fn holds_any_names(place: &[String], is_literal: IsLiteral) -> bool {
    place.last().is_none_or(|last| last == "headers") || is_literal(place)
}

fn variable(name: &str) -> Result<String> {
    // The standard error for a value that is not Unicode repeats the value.
    let value = std::env::var_os(name).with_context(|| format!("the environment variable {name:?} is not set"))?;
    value.into_string().map_err(|_| anyhow!("the environment variable {name:?} is not UTF-8"))
}
