//! What a request's query and headers say about its messages.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, header::CONTENT_TYPE};
use serde::Deserialize;
use sortyard_model::{Due, EntryRules, Error, Headers, Node, Result, Span, Text, Timestamp, Topology};
use sortyard_pipeline::{Mode, Submission};
use utoipa::IntoParams;

use crate::call::Call;

const OWN_HEADER: &str = "sortyard-header-";
const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

/// Credentials, and headers that describe the request rather than the message. No setting stores them.
const NEVER_STORED: [&str; 10] = [
    "authorization",
    "proxy-authorization",
    "cookie",
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "expect",
    "host",
    "transfer-encoding",
];

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct PublishQuery {
    /// The routing key.
    #[param(value_type = Option<String>)]
    key: Option<Text>,
    /// Or the `Idempotency-Key` header. In a batch, `x` names the messages `x-1`, `x-2` and so on.
    #[param(value_type = Option<String>)]
    id: Option<Text>,
    /// A duration such as `30s`.
    #[param(value_type = Option<String>)]
    delay: Option<Span>,
    /// An RFC 3339 time, in place of `delay`.
    #[param(value_type = Option<String>)]
    at: Option<Timestamp>,
    /// A duration, from when the message is first due.
    #[param(value_type = Option<String>)]
    ttl: Option<Span>,
    /// Higher goes first.
    #[param(maximum = 255)]
    priority: u8,
    /// Messages that share one are delivered in order, one at a time.
    #[param(value_type = Option<String>)]
    order_key: Option<Text>,
    /// Store nothing, and show each step's decision.
    dry_run: bool,
    /// In a batch: store the good messages even if others are refused.
    pub partial: bool,
}

impl PublishQuery {
    pub fn mode(&self) -> Mode {
        Mode { partial: self.partial, dry_run: self.dry_run }
    }
}

pub(super) struct Envelope<'a> {
    pub topology: &'a Topology,
    pub headers: &'a HeaderMap,
    pub query: PublishQuery,
}

impl<'a> Envelope<'a> {
    pub fn new(call: &'a Call, topology: &'a Topology, mut query: PublishQuery) -> Result<Self> {
        let headers = &call.head.headers;
        query.id = query.id.filter(|id| !id.is_empty());
        if let Some(key) = headers.get(IDEMPOTENCY_KEY).filter(|key| !key.is_empty()) {
            let key = header_text(IDEMPOTENCY_KEY.as_str(), key)?;
            if *query.id.get_or_insert_with(|| key.into()) != key {
                return Err(Error::invalid("`id` and the Idempotency-Key header differ; give one of them"));
            }
        }
        Ok(Self { topology, headers, query })
    }

    /// The request's body as the one message.
    pub fn single(self, entry: Node, body: Bytes) -> Result<Submission> {
        let content_type =
            self.headers.get(CONTENT_TYPE).map(|value| header_text("content-type", value)).transpose()?;
        let mut submission = self.shared(entry)?;
        (submission.body, submission.id, submission.content_type) = (body, self.query.id, content_type.map(Text::from));
        Ok(submission)
    }

    /// What all of the request's messages for this entry have in common.
    pub fn shared(&self, entry: Node) -> Result<Submission> {
        let PublishQuery { key, delay, at, ttl, priority, order_key, .. } = &self.query;
        Ok(Submission {
            headers: stored_headers(self.headers, self.topology.rules(&entry)?)?,
            key: key.clone(),
            priority: *priority,
            order_key: order_key.clone(),
            due: due(*delay, *at)?.unwrap_or_default(),
            ttl: *ttl,
            ..Submission::new(entry, Bytes::new())
        })
    }

    /// The id of a batch's message, if the request has one.
    pub fn id_of(&self, index: usize) -> Option<Text> {
        let mut id = self.query.id.clone()?;
        id.push('-');
        id.push_str(itoa::Buffer::new().format(index + 1));
        Some(id)
    }
}

pub(super) fn due(delay: Option<Span>, at: Option<Timestamp>) -> Result<Option<Due>> {
    if delay.is_some() && at.is_some() {
        return Err(Error::invalid("give either `delay` or `at`, not both"));
    }
    Ok(delay.map(Due::After).or(at.map(Due::At)))
}

/// `Sortyard-Header-*`, trace context, CloudEvents attributes, and what the entry's settings ask for.
fn stored_headers(request: &HeaderMap, rules: EntryRules<'_>) -> Result<Headers> {
    let mut stored = Headers::default();
    for header in request.keys() {
        let name = match header.as_str().strip_prefix(OWN_HEADER) {
            Some(own) => own,
            // `Sortyard-Header-*` wins, whichever comes first.
            None if is_kept(header.as_str(), rules) && stored.get(header.as_str()).is_none() => header.as_str(),
            None => continue,
        };
        let mut joined = Text::default();
        for (index, value) in request.get_all(header).iter().enumerate() {
            joined.push_str(if index > 0 { ", " } else { "" });
            joined.push_str(header_text(header.as_str(), value)?);
        }
        stored.set(name, joined)?;
    }
    Ok(stored)
}

fn is_kept(name: &str, rules: EntryRules<'_>) -> bool {
    matches!(name, "traceparent" | "tracestate")
        || name.starts_with("ce-")
        || (rules.keeps_header(name) && !NEVER_STORED.contains(&name))
}

fn header_text<'a>(name: &str, value: &'a HeaderValue) -> Result<&'a str> {
    str::from_utf8(value.as_bytes()).map_err(|_| Error::invalid(format!("the header {name} is not UTF-8")))
}
