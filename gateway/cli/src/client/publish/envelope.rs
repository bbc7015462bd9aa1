//! What the flags say about each message, and the batch that carries it.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::{Method, RequestBuilder, header::CONTENT_TYPE};
use serde::{Serialize, Serializer};
use sortyard_model::{Span, Timestamp};

use super::input::Body;
use crate::{api::Api, client::Entry};

/// JSON's escapes can make text six times as long, which could take a large body past the limit of a batch.
const LARGEST_AS_TEXT: usize = 4 << 20;

#[derive(clap::Args, Serialize)]
#[command(next_help_heading = "Message")]
pub struct Envelope {
    /// The routing key
    #[arg(short, long)]
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
    /// The id, by which a repeat is known. Many messages get ID-1, ID-2 and so on
    #[arg(long)]
    #[serde(skip)]
    id: Option<String>,
    /// A header; may be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE", value_parser = header)]
    #[serde(skip_serializing_if = "Vec::is_empty", serialize_with = "as_map")]
    headers: Vec<(String, String)>,
    /// Such as application/json
    #[arg(long, value_name = "TYPE")]
    #[serde(skip_serializing_if = "Option::is_none")]
    content_type: Option<String>,
    /// Deliver after this long, such as 30m
    #[arg(long, value_name = "DURATION", conflicts_with = "at")]
    #[serde(skip_serializing_if = "Option::is_none")]
    delay: Option<Span>,
    /// Deliver at this RFC 3339 time
    #[arg(long, value_name = "TIME")]
    #[serde(skip_serializing_if = "Option::is_none")]
    at: Option<Timestamp>,
    /// Expire after waiting this long
    #[arg(long, value_name = "DURATION")]
    #[serde(skip_serializing_if = "Option::is_none")]
    ttl: Option<Span>,
    /// 0 to 255; higher goes first
    #[arg(long)]
    #[serde(skip_serializing_if = "Option::is_none")]
    priority: Option<u8>,
    /// Messages that share it are delivered in order, one at a time
    #[arg(long, value_name = "KEY")]
    #[serde(skip_serializing_if = "Option::is_none")]
    order_key: Option<String>,
}

fn header(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once([':', '=']).context("write it as 'region: north'")?;
    Ok((name.trim().into(), value.trim().into()))
}

fn as_map<S: Serializer>(pairs: &[(String, String)], out: S) -> Result<S::Ok, S::Error> {
    out.collect_map(pairs.iter().map(|(name, value)| (name, value)))
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Payload<'a> {
    Body(&'a str),
    BodyBase64(String),
}

#[derive(Serialize)]
struct Outgoing<'a> {
    #[serde(flatten)]
    envelope: &'a Envelope,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    #[serde(flatten)]
    payload: Payload<'a>,
}

impl Envelope {
    /// `first` is the number of the first message, or `None` if it is the only one.
    pub fn batch(&self, api: &Api, entry: &Entry, bodies: &[Body], first: Option<u64>) -> Result<RequestBuilder> {
        // An empty id, as an unset variable gives, is no id.
        let id = self.id.as_ref().filter(|id| !id.is_empty());
        let messages = (0..).zip(bodies).map(|(nth, Body { bytes, .. })| Outgoing {
            envelope: self,
            id: id.map(|id| first.map_or_else(|| id.clone(), |first| format!("{id}-{}", first + nth))),
            payload: match str::from_utf8(bytes) {
                Ok(text) if text.len() <= LARGEST_AS_TEXT => Payload::Body(text),
                _ => Payload::BodyBase64(BASE64_STANDARD.encode(bytes)),
            },
        });
        let json = sonic_rs::to_vec(&BTreeMap::from([("messages", messages.collect::<Vec<_>>())]))?;
        Ok(entry.request(api, Method::POST, "batch").header(CONTENT_TYPE, "application/json").body(json))
    }
}
