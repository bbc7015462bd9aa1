//! `sortyard publish`

pub mod envelope;
pub mod input;

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use envelope::Envelope;
use futures_util::{StreamExt, stream::FuturesOrdered};
use input::{Input, Origin};
use reqwest::RequestBuilder;
use serde::Deserialize;
use sortyard_model::Span;
use sortyard_pipeline::{Published, Status};
use tokio::task::JoinHandle;

use super::{Common, Entry};
use crate::{
    api::{Api, Problem},
    terminal::{self, Unit, counted},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  sortyard publish -q jobs 'resize 1.png' 'resize 2.png'
  sortyard publish -e orders --key order.created --file order.json
  sortyard publish -e events --lines --id import-7 < events.ndjson")]
pub struct Args {
    #[command(flatten)]
    entry: Entry,
    #[command(flatten)]
    input: Input,
    /// The most messages in one request
    #[arg(long, default_value_t = 5_000, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    batch: u32,
    /// Requests in flight. With more than 1, batches may be stored out of order
    #[arg(long, default_value_t = 1, conflicts_with = "order_key", value_parser = clap::value_parser!(u8).range(1..))]
    in_flight: u8,
    /// Keep trying a batch for this long while the queue is full or the gateway is busy
    #[arg(long, value_name = "DURATION", default_value = "0s")]
    retry: Span,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    envelope: Envelope,
}

#[derive(Deserialize)]
struct Answer {
    results: Vec<Published>,
}

pub async fn run(Args { entry, input, batch, in_flight, retry, common, envelope }: Args) -> Result<()> {
    let (api, single) = (common.api()?, input.is_one_message());
    let bar = terminal::progress("Published", Unit::Messages, input.count());
    let mut batches = input.start(batch as usize)?;
    let mut requests = FuturesOrdered::<JoinHandle<Result<Vec<Published>>>>::new();
    let (mut sent, mut tally) = (0, Tally::default());
    // The next batch is made ready while the gateway works on the last.
    let (mut reading, mut ready, mut failure, mut bad_input) = (true, None, None, None);
    // After a failure nothing more is sent, but what is in flight is still counted.
    loop {
        let may_send = failure.is_none() && requests.len() < in_flight.into();
        tokio::select! {
            biased;
            Some(answer) = requests.next() => {
                let counted = answer?.and_then(|results| {
                    bar.inc(results.len() as u64);
                    if common.json {
                        bar.suspend(|| results.iter().try_for_each(terminal::print_json))?;
                    }
                    tally.add(results);
                    Ok(())
                });
                failure = failure.or(counted.err());
            }
            Some((request, origins)) = async { ready.take() }, if may_send && ready.is_some() => {
                requests.push_back(tokio::spawn(send(api.clone(), request, origins, retry)));
            }
            bodies = batches.next(), if reading && failure.is_none() && ready.is_none() => {
                let batch = bodies.and_then(|bodies| {
                    if !bodies.is_empty() {
                        let request = envelope.batch(&api, &entry, &bodies, (!single).then_some(sent + 1))?;
                        sent += bodies.len() as u64;
                        ready = Some((request, bodies.into_iter().filter(|_| !single).map(|body| body.origin).collect()));
                    }
                    Ok(())
                });
                (reading, bad_input) = (ready.is_some(), batch.err());
            }
            else => break,
        }
    }
    // A request that failed came earlier in the input, so it says where to go on.
    let failure = failure.or(bad_input);
    drop(bar);
    if !common.json && (failure.is_none() || tally.total() > 0) {
        terminal::print(tally.summary())?;
    }
    failure.map_or(Ok(()), Err)
}

async fn send(api: Api, request: RequestBuilder, origins: Vec<Origin>, retry: Span) -> Result<Vec<Published>> {
    let started = Instant::now();
    loop {
        let error = match api.json(request.try_clone().expect("the body is in memory")).await {
            Ok(Answer { results }) => return Ok(results),
            Err(error) => error,
        };
        match error.downcast_ref::<Problem>().and_then(|problem| problem.retry_after).map(Duration::from_secs) {
            // Without an answer from the back end the batch may be stored, and sending it again could double it.
            Some(wait) if started.elapsed() + wait <= retry.0 && !Problem::is(&error, "backend_unavailable") => {
                tokio::time::sleep(wait).await;
            }
            _ => return Err(locate(error, &origins)),
        }
    }
}

/// Says which message was at fault, and where to take up the input again. An only message needs no origin.
fn locate(error: anyhow::Error, origins: &[Origin]) -> anyhow::Error {
    let refusal = error.downcast_ref::<Problem>().filter(|problem| problem.code != "backend_unavailable");
    let culprit = refusal.and_then(|problem| origins.get(problem.index?));
    let cause = culprit.map_or_else(|| format!("{error:#}"), |origin| format!("{origin}: {error}"));
    match (origins, refusal) {
        ([], _) => anyhow!(cause),
        ([_], _) if culprit.is_some() => anyhow!(cause),
        (_, Some(_)) => anyhow!("{cause}\nThe batch that starts at {} was not stored.", origins[0]),
        (_, None) => anyhow!("{cause}\nThe batch that starts at {} was not confirmed.", origins[0]),
    }
}

#[derive(Default)]
struct Tally {
    queued: u64,
    duplicate: u64,
    dropped: u64,
    last: Option<Published>,
}

impl Tally {
    fn add(&mut self, mut results: Vec<Published>) {
        for result in &results {
            *match result.status {
                Status::Queued => &mut self.queued,
                Status::Duplicate => &mut self.duplicate,
                Status::Dropped => &mut self.dropped,
            } += 1;
        }
        self.last = results.pop();
    }

    fn total(&self) -> u64 {
        self.queued + self.duplicate + self.dropped
    }

    fn summary(&self) -> String {
        if let (Some(only), 1) = (&self.last, self.total()) {
            return outcome(only);
        }
        let duplicates = (self.duplicate > 0).then(|| format!(", skipped {}", counted(self.duplicate, "duplicate")));
        let dropped = (self.dropped > 0).then(|| format!(", dropped {}", counted(self.dropped, "message")));
        let rest: String = duplicates.into_iter().chain(dropped).collect();
        format!("Queued {}{rest}.", counted(self.queued, "message"))
    }
}

fn outcome(Published { id, status, queues }: &Published) -> String {
    match status {
        Status::Queued => format!("Queued {id:?} in {}.", queues.join(", ")),
        Status::Duplicate => format!("Skipped {id:?}: it is a duplicate."),
        Status::Dropped => format!("Dropped {id:?}: a plugin or the `unroutable` setting says so."),
    }
}
