//! A consumer's calls on one queue.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use bytes::Bytes;
use reqwest::RequestBuilder;
use serde_json::json;
use sortyard_model::{Name, Span};

use crate::{
    api::{Api, Page, Problem, Unreachable},
    client::post_to_queue,
    terminal::{self, counted},
};

const LONG_POLL: Span = Span::from_secs(20);
/// How long a gateway that has answered before may be away, as it is while it restarts.
const PATIENCE: Duration = Duration::from_secs(300);
const RETRY_PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Inbox {
    api: Api,
    queue: Name,
    lease: Span,
    has_answered: Arc<AtomicBool>,
}

impl Inbox {
    pub fn new(api: Api, queue: Name, lease: Span) -> Self {
        Self { api, queue, lease, has_answered: Arc::default() }
    }

    /// Takes the messages that are ready, and acks earlier ones in the same request.
    pub async fn take(&self, max: u64, ack: &[String]) -> Result<Vec<String>> {
        self.receive(max, Span::default(), ack).await
    }

    /// Waits until there is a message. The gateway gives back what a dropped call had taken.
    pub async fn wait(&self, max: u64) -> Result<Vec<String>> {
        loop {
            let messages = self.receive(max, LONG_POLL, &[]).await?;
            if !messages.is_empty() {
                return Ok(messages);
            }
        }
    }

    async fn receive(&self, max: u64, wait: Span, ack: &[String]) -> Result<Vec<String>> {
        let request = self.post("receive").query(&[("max", max)]).query(&[("wait", wait), ("lease", self.lease)]);
        let Page { messages, stale, .. } = Page::read(&self.patiently(request.json(&json!({ "ack": ack }))).await?)?;
        warn_of_stale(stale.len());
        Ok(messages)
    }

    /// `action` is `ack`, `nack`, `reject` or `release`.
    pub async fn settle(&self, action: &str, receipts: &[String], error: Option<&str>) -> Result<()> {
        if receipts.is_empty() {
            return Ok(());
        }
        let mut body = json!({ "receipts": receipts });
        if let Some(error) = error {
            body["error"] = error.into();
        }
        let Err(error) = self.patiently(self.post(action).json(&body)).await else { return Ok(()) };
        match error.downcast_ref::<Problem>() {
            Some(Problem { stale, .. }) if !stale.is_empty() => warn_of_stale(stale.len()),
            _ => return Err(error),
        }
        Ok(())
    }

    /// Does `work`, and keeps the leases alive for as long as it takes.
    pub async fn holding<T>(&self, receipts: &[String], work: impl Future<Output = T>) -> T {
        let extend = async {
            loop {
                tokio::time::sleep(self.lease.0 / 3).await;
                let request = self.post("extend").json(&json!({ "receipts": receipts, "lease": self.lease }));
                // A lease that is lost shows when the message is settled.
                _ = self.patiently(request).await;
            }
        };
        tokio::select! { outcome = work => outcome, never = extend => never }
    }

    fn post(&self, action: &str) -> RequestBuilder {
        post_to_queue(&self.api, &self.queue, action)
    }

    /// Every call here is safe to repeat.
    async fn patiently(&self, request: RequestBuilder) -> Result<Bytes> {
        let mut failing_since = None;
        loop {
            let error = match self.api.bytes(request.try_clone().expect("the body is in memory")).await {
                Ok(answer) => {
                    self.has_answered.store(true, Relaxed);
                    return Ok(answer);
                }
                Err(error) => error,
            };
            let passing = match error.downcast_ref::<Problem>() {
                Some(problem) => problem.retry_after.is_some(),
                None => error.is::<Unreachable>(),
            };
            if !passing || !self.has_answered.load(Relaxed) {
                return Err(error);
            }
            let since = failing_since.get_or_insert_with(|| {
                terminal::note(format_args!("{error:#} Trying again for {}.", Span(PATIENCE)));
                Instant::now()
            });
            if since.elapsed() > PATIENCE {
                return Err(error);
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }
}

fn warn_of_stale(count: usize) {
    if count > 0 {
        let leases = counted(count as u64, "lease");
        terminal::note(format_args!("{leases} had already ended, so the messages may be delivered again."));
    }
}
