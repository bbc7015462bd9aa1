//! What hooks answer. The types are the WIT's; these are shorter ways to make them.

use std::time::Duration;

pub use crate::wit::{
    dead_letter::api::{Cause, Fate},
    dedup::api::Identity,
    exhausted::api::Recovery,
    publish::api::{Edit, Verdict},
    sortyard::plugin::types::Destination,
};

pub(crate) fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

impl Verdict {
    pub fn reject(reason: impl Into<String>) -> Self {
        Self::Reject(reason.into())
    }

    pub fn throttle(wait: Duration) -> Self {
        Self::Throttle(millis(wait))
    }
}

impl Recovery {
    pub fn retry(delay: Duration) -> Self {
        Self::Retry(millis(delay))
    }
}

impl Cause {
    /// As in a message's `deaths`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::Overflow => "overflow",
            Self::Exhausted => "exhausted",
        }
    }
}

impl Identity {
    pub fn new(key: impl Into<String>) -> Self {
        Self { key: key.into(), window_ms: None }
    }

    /// A key of several parts. Different parts never make the same key, as joining them with a separator can.
    pub fn of(parts: &[impl AsRef<str>]) -> Self {
        let mut key = String::with_capacity(parts.iter().map(|part| part.as_ref().len() + 5).sum());
        for part in parts {
            key.push_str(if key.is_empty() { "" } else { "|" });
            key.push_str(itoa::Buffer::new().format(part.as_ref().len()));
            key.push(':');
            key.push_str(part.as_ref());
        }
        Self::new(key)
    }

    pub fn window(self, window: Duration) -> Self {
        Self { window_ms: Some(millis(window)), ..self }
    }
}

impl Default for Edit {
    fn default() -> Self {
        let (routing_key, body, content_type, set_headers, remove_headers, priority, delay_ms, ttl_ms, order_key) =
            Default::default();
        Self { routing_key, body, content_type, set_headers, remove_headers, priority, delay_ms, ttl_ms, order_key }
    }
}

impl Edit {
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.set_headers.push((name.into(), value.into()));
        self
    }
}

impl Destination {
    pub fn queue(name: impl Into<String>) -> Self {
        Self::exchange("", name)
    }

    pub fn exchange(name: impl Into<String>, routing_key: impl Into<String>) -> Self {
        Self { exchange: name.into(), routing_key: routing_key.into(), delay_ms: 0, set_headers: Vec::new() }
    }

    pub fn after(self, delay: Duration) -> Self {
        Self { delay_ms: millis(delay), ..self }
    }

    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.set_headers.push((name.into(), value.into()));
        self
    }
}
