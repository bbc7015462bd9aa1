//! The ways to consume from sortyard, and to publish over HTTP/2.

use std::{iter::Cycle, time::Duration, vec::IntoIter};

use anyhow::{Result, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2;
use memchr::memmem;

use crate::{
    load::{Consumer, Publisher},
    wire::{Wire, http},
};

pub struct Receiver {
    pub(super) wire: Wire,
    pub(super) queue: String,
    pub(super) headers: String,
    pub(super) batch: usize,
    /// Receipts in quotes, each followed by a comma.
    pub(super) acks: Vec<u8>,
    pub(super) nacks: Vec<u8>,
    pub(super) retries: bool,
}

/// A quote inside a body is escaped, so this is found only between members.
const RECEIPT: &[u8] = b",\"receipt\":";

impl Receiver {
    async fn post(&mut self, call: &str, start: &str, receipts: &[u8]) -> Result<()> {
        let body = [start.as_bytes(), receipts.strip_suffix(b",").unwrap_or_default(), b"]}"].concat();
        let request = http::request("POST", &format!("/v1/queues/{}/{call}", self.queue), &self.headers, &body);
        http::call(&mut self.wire, &request).await.map(drop)
    }

    /// Acknowledges the last batch in the same call.
    pub async fn receive(&mut self) -> Result<u64> {
        let acks = std::mem::take(&mut self.acks);
        self.post(&format!("receive?max={}&wait=100ms", self.batch), "{\"ack\":[", &acks).await?;
        Ok(note_receipts(self.wire.last(), &mut self.acks, self.retries.then_some(&mut self.nacks)))
    }

    pub async fn acknowledge(&mut self) -> Result<()> {
        let acks = std::mem::take(&mut self.acks);
        self.post("ack", "{\"receipts\":[", &acks).await
    }
}

/// Counts those that are to be acknowledged. With `nacks`, first attempts go there.
fn note_receipts(bytes: &[u8], acks: &mut Vec<u8>, mut nacks: Option<&mut Vec<u8>>) -> u64 {
    let mut count = 0;
    for rest in memmem::find_iter(bytes, RECEIPT).map(|at| &bytes[at + RECEIPT.len()..]) {
        let receipt = &rest[..=memchr::memchr(b',', rest).unwrap_or(0)];
        let is_first =
            || memmem::find(rest, b"\"attempt\":").is_some_and(|at| rest[at..].starts_with(b"\"attempt\":1,"));
        match nacks.as_deref_mut().filter(|_| is_first()) {
            Some(nacks) => nacks.extend_from_slice(receipt),
            None => {
                acks.extend_from_slice(receipt);
                count += 1;
            }
        }
    }
    count
}

#[async_trait(?Send)]
impl Consumer for Receiver {
    async fn consume(&mut self) -> Result<(u64, &[u8])> {
        let nacks = std::mem::take(&mut self.nacks);
        if !nacks.is_empty() {
            self.post("nack", "{\"delay\":\"5ms\",\"receipts\":[", &nacks).await?;
        }
        Ok((self.receive().await?, self.wire.last()))
    }
}

/// Reads server-sent events, and acknowledges them a batch at a time on a second connection.
pub(super) struct Listener {
    pub(super) events: Wire,
    pub(super) settler: Receiver,
    pub(super) unacknowledged: usize,
}

#[async_trait(?Send)]
impl Consumer for Listener {
    async fn consume(&mut self) -> Result<(u64, &[u8])> {
        if self.unacknowledged >= self.settler.batch {
            self.acknowledge().await?;
        }
        // An event's data has no line break, so a look at each of those is quick.
        let end = |bytes: &[u8]| memchr::memrchr_iter(b'\n', bytes).find(|&at| bytes[..at].ends_with(b"\n"));
        let whole_events = self.events.answer(|bytes| Ok(end(bytes).map(|at| at + 1)));
        if tokio::time::timeout(Duration::from_millis(100), whole_events).await.ok().transpose()?.is_none() {
            self.acknowledge().await?;
        }
        let count = note_receipts(self.events.last(), &mut self.settler.acks, None);
        self.unacknowledged += count as usize;
        Ok((count, self.events.last()))
    }
}

impl Listener {
    async fn acknowledge(&mut self) -> Result<()> {
        if std::mem::take(&mut self.unacknowledged) > 0 { self.settler.acknowledge().await } else { Ok(()) }
    }
}

pub(super) struct Multiplexed {
    pub(super) sender: http2::SendRequest<Full<Bytes>>,
    pub(super) url: hyper::Uri,
    pub(super) bodies: Cycle<IntoIter<Bytes>>,
}

#[async_trait(?Send)]
impl Publisher for Multiplexed {
    async fn publish(&mut self, _: &mut u64) -> Result<u64> {
        let response = self
            .sender
            .send_request(
                hyper::Request::post(self.url.clone()).body(Full::new(self.bodies.next().unwrap_or_default()))?,
            )
            .await?;
        ensure!(response.status() == 200, "{}", response.status());
        Ok(response.collect().await.map(|_| 1)?)
    }
}
