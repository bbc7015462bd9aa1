//! Bodies, and requests that are made once and then only stamped, so that the client is never the bottleneck.

use memchr::memmem;
use serde_json::{Value, json};

/// Stands for twelve hex digits: a number that is unique to the message, or the time at which it was due.
pub const STAMP: &str = "@@@@@@@@@@@@";
const STAMP_FIELD: &[u8] = b"order_id";

/// A JSON order of this size. The rest of it is random text, so that nobody gains by compressing.
pub fn order(bytes: usize) -> Vec<String> {
    let start = format!(r#"{{"order_id":"{STAMP}","amount":250,"customer":{{"id":42,"region":"north"}},"note":""#);
    let mut random = fastrand::Rng::with_seed(0);
    let note: String = (start.len() + 2..bytes).map(|_| random.alphanumeric()).collect();
    vec![format!("{start}{note}\"}}")]
}

/// Orders of other sizes and shapes than any that is timed.
pub fn for_training() -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut order = |lines: usize| {
        let amount = random.u32(1..1_100);
        let line = |_| json!({"sku": random.u64(..).to_string(), "title": "Größe \"M\"\n".repeat(random.usize(..9))});
        let lines: Value = (0..lines).map(line).collect();
        format!(r#"{{"shop":{{"open":true}},"amount":{amount}.5,"order_id":"o-{STAMP}","lines":{lines}}}"#)
    };
    (0..60).map(|nth| order(if nth == 0 { 400 } else { nth % 12 })).collect()
}

/// The examples of `@octokit/webhooks-examples`.
pub fn github() -> Vec<String> {
    sortyard_harness::github_payloads().iter().map(|(_, payload)| payload.to_string()).collect()
}

/// The stamps of the orders in what a consumer received, escaped or not.
pub fn stamps(bytes: &[u8]) -> impl Iterator<Item = u64> {
    memmem::find_iter(bytes, STAMP_FIELD).filter_map(|at| {
        let rest = &bytes[at + STAMP_FIELD.len()..];
        let digits = rest[rest.iter().position(u8::is_ascii_hexdigit)?..].get(..STAMP.len())?;
        u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    })
}

/// Bytes to send, with the places of their stamps.
#[derive(Clone)]
pub struct Template {
    bytes: Vec<u8>,
    slots: Vec<usize>,
}

impl Template {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self { slots: memmem::find_iter(&bytes, STAMP).collect(), bytes }
    }

    /// Uses up as many numbers as it has slots.
    pub fn stamped(&mut self, next: &mut u64) -> &[u8] {
        for &slot in &self.slots {
            for (digit, place) in self.bytes[slot..][..STAMP.len()].iter_mut().rev().enumerate() {
                *place = b"0123456789abcdef"[(*next >> (4 * digit)) as usize & 15];
            }
            *next += 1;
        }
        &self.bytes
    }
}

/// Templates, taken in turn.
pub struct Rotation {
    templates: Vec<Template>,
    next: usize,
}

impl Rotation {
    pub fn new(requests: impl Iterator<Item = Vec<u8>>) -> Self {
        Self { templates: requests.map(Template::new).collect(), next: 0 }
    }

    pub fn stamped(&mut self, stamp: &mut u64) -> &[u8] {
        self.next = (self.next + 1) % self.templates.len();
        self.templates[self.next].stamped(stamp)
    }
}
