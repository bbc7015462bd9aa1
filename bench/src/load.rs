//! The load generator: one thread, which drives any system's connections in the same ways.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::LazyLock,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use async_trait::async_trait;
use hdrhistogram::Histogram;
use tokio::{
    runtime::{Builder, Runtime},
    sync::{Mutex, Notify, mpsc},
    task::{JoinSet, LocalSet},
};

use crate::{payload, report::Figures, systems::System, usage::Usage};

pub const RATE: &str = "messages/s";
pub const CPU: &str = "µs CPU each";
pub const P99: &str = "ms p99";
pub const MEMORY: &str = "MB";
/// Publishers wait while consumers are this far behind.
const KEEPING_UP: u64 = 20_000;

/// What is published, and how.
#[derive(Clone)]
pub struct Work {
    pub bodies: Rc<Vec<String>>,
    /// Messages in one request, or in one pipelined write.
    pub batch: usize,
    pub connections: usize,
    /// Where they have to keep up with the publishers.
    pub consumers: usize,
}

impl Work {
    pub fn new(bodies: Vec<String>, batch: usize, connections: usize) -> Self {
        Self { bodies: Rc::new(bodies), batch, connections, consumers: 8 }
    }

    /// The usual: 1 KiB each.
    pub fn singles(connections: usize) -> Self {
        Self::new(payload::order(1024), 1, connections)
    }

    pub fn batches() -> Self {
        Self::new(payload::order(1024), 100, 16)
    }

    /// For each kind of body: its name, and work with single messages and in batches.
    pub fn sizes() -> [(&'static str, Self, Self); 5] {
        let kinds = [
            ("100 B", payload::order(100), 100, 64),
            ("1 KiB", payload::order(1024), 100, 64),
            ("GitHub payloads", payload::github(), 20, 64),
            ("64 KiB", payload::order(64 << 10), 10, 64),
            ("4 MiB", payload::order(4 << 20), 2, 8),
        ];
        kinds.map(|(name, bodies, batch, in_flight)| {
            (name, Self::new(bodies.clone(), 1, in_flight), Self::new(bodies, batch, in_flight / 4))
        })
    }

    /// A backlog that takes about as long to drain whatever its bodies are.
    pub fn backlog(&self) -> u64 {
        let mean = self.bodies.iter().map(String::len).sum::<usize>() / self.bodies.len();
        (400_000_000 / mean as u64).min(300_000)
    }

    /// Enough batches to use each body.
    pub fn groups(&self) -> impl Iterator<Item = Vec<&str>> {
        let body = |nth: usize| self.bodies[nth % self.bodies.len()].as_str();
        (0..self.bodies.len().div_ceil(self.batch))
            .map(move |group| (0..self.batch).map(|nth| body(group * self.batch + nth)).collect())
    }
}

#[async_trait(?Send)]
pub trait Publisher {
    /// Sends one request, and gives the messages acknowledged meanwhile. `stamp` numbers them.
    async fn publish(&mut self, stamp: &mut u64) -> Result<u64>;

    /// Waits for what is still unacknowledged.
    async fn finish(&mut self) -> Result<u64> {
        Ok(0)
    }
}

#[async_trait(?Send)]
pub trait Consumer {
    /// Acknowledges the last batch, waits a moment for the next, and gives its count and the bytes that hold it.
    async fn consume(&mut self) -> Result<(u64, &[u8])>;
}

pub type Publishers = Vec<Box<dyn Publisher>>;
pub type Consumers = Vec<Box<dyn Consumer>>;

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> =
        LazyLock::new(|| Builder::new_current_thread().enable_all().build().expect("a runtime"));
    LocalSet::new().block_on(&RUNTIME, work)
}

#[derive(Default)]
pub struct Counts {
    pub published: Cell<u64>,
    pub consumed: Cell<u64>,
    publishing: Cell<usize>,
    progress: Notify,
    /// When the last message was counted.
    ended: Cell<Option<Instant>>,
    /// From the start of a request to its answer, in microseconds.
    pub latency: RefCell<Option<Histogram<u64>>>,
}

impl Counts {
    fn add(&self, counter: &Cell<u64>, count: u64) {
        if count > 0 {
            counter.set(counter.get() + count);
            self.ended.set(Some(Instant::now()));
        }
    }

    fn record(&self, time: Duration) {
        let mut latency = self.latency.borrow_mut();
        let latency = latency.get_or_insert_with(|| Histogram::new(3).expect("three digits are valid"));
        latency.record(time.as_micros() as u64).expect("the histogram grows");
    }

    pub fn millis_at(&self, quantile: f64) -> f64 {
        self.latency.borrow().as_ref().map_or(0.0, |latency| latency.value_at_quantile(quantile) as f64 / 1e3)
    }
}

/// Publishes as fast as answers come while `go_on` says so. Consumers go on until they have `backlog` more than was published.
pub fn flat_out(
    publishers: Publishers,
    consumers: Consumers,
    backlog: u64,
    go_on: impl Fn(&Counts) -> bool + Clone + 'static,
) -> Result<(Rc<Counts>, Duration)> {
    let (counts, started, is_consumed) = (Rc::new(Counts::default()), Instant::now(), !consumers.is_empty());
    counts.publishing.set(publishers.len());
    block_on(async {
        let mut tasks = JoinSet::new();
        for mut publisher in publishers {
            let (counts, go_on) = (counts.clone(), go_on.clone());
            let mut stamp = fastrand::u64(..1 << 47);
            tasks.spawn_local(async move {
                while go_on(&counts) {
                    while is_consumed && counts.published.get() > counts.consumed.get() + KEEPING_UP {
                        counts.progress.notified().await;
                    }
                    let sent = Instant::now();
                    counts.add(&counts.published, publisher.publish(&mut stamp).await?);
                    counts.record(sent.elapsed());
                }
                counts.add(&counts.published, publisher.finish().await?);
                counts.publishing.update(|count| count - 1);
                Ok(())
            });
        }
        for consumer in consumers {
            tasks.spawn_local(consume_all(consumer, counts.clone(), backlog, None));
        }
        join(tasks).await
    })?;
    let elapsed = counts.ended.get().map_or(Duration::ZERO, |ended| ended - started);
    Ok((counts, elapsed))
}

/// With `epoch`, stamps are times, in microseconds from it.
async fn consume_all(
    mut consumer: Box<dyn Consumer>,
    counts: Rc<Counts>,
    backlog: u64,
    epoch: Option<Instant>,
) -> Result<()> {
    let mut last_seen = Instant::now();
    loop {
        let is_done = counts.publishing.get() == 0 && counts.consumed.get() >= backlog + counts.published.get();
        // One more call acknowledges the last batch.
        let (count, bytes) = consumer.consume().await?;
        if is_done {
            return Ok(());
        }
        counts.add(&counts.consumed, count);
        counts.progress.notify_waiters();
        for epoch in epoch.iter().filter(|_| count > 0) {
            payload::stamps(bytes)
                .for_each(|due| counts.record(epoch.elapsed().saturating_sub(Duration::from_micros(due))));
        }
        last_seen = if count > 0 { Instant::now() } else { last_seen };
        ensure!(last_seen.elapsed() < Duration::from_secs(60), "messages that were acknowledged never came");
    }
}

async fn join(mut tasks: JoinSet<Result<()>>) -> Result<()> {
    while let Some(outcome) = tasks.join_next().await {
        outcome??;
    }
    Ok(())
}

pub fn for_span(span: Duration) -> impl Fn(&Counts) -> bool + Clone {
    let end = Instant::now() + span;
    move |_| Instant::now() < end
}

/// The rate, with the server's CPU time and memory.
fn measured(system: &dyn System, run: impl FnOnce() -> Result<(u64, Duration)>) -> Result<Figures> {
    let before = system.usage();
    let (count, elapsed) = run()?;
    let after = system.usage();
    let each = |seconds: fn(Usage) -> f64| (seconds(after) - seconds(before)) * 1e6 / count as f64;
    Ok(vec![
        (count as f64 / elapsed.as_secs_f64(), RATE),
        (each(|usage| usage.cpu_seconds), CPU),
        (each(|usage| usage.kernel_seconds), "of them in the kernel"),
        (after.megabytes, MEMORY),
    ])
}

/// Into a growing backlog, all of which has to be there afterwards.
pub fn publish(system: &dyn System, work: &Work, span: Duration) -> Result<Figures> {
    let (publishers, before, mut published) = (system.publishers(work)?, system.stored()?, 0);
    let figures = measured(system, || {
        let (counts, elapsed) = flat_out(publishers, Vec::new(), 0, for_span(span))?;
        published = counts.published.get();
        Ok((published, elapsed))
    })?;
    system.check_stored(before.unwrap_or(0) + published)?;
    Ok(figures)
}

/// At least `count`; says how many it was.
pub fn fill(system: &dyn System, work: &Work, count: u64) -> Result<u64> {
    Ok(flat_out(system.publishers(work)?, Vec::new(), 0, move |counts| counts.published.get() < count)?
        .0
        .published
        .get())
}

/// Receives and acknowledges at least `count` of what is waiting.
pub fn consume(system: &dyn System, batch: usize, count: u64) -> Result<Figures> {
    let consumers = system.consumers(batch, 4)?;
    measured(system, || {
        flat_out(Vec::new(), consumers, count, |_| false).map(|(counts, elapsed)| (counts.consumed.get(), elapsed))
    })
}

pub fn drain(system: &dyn System, work: &Work, count: u64) -> Result<Figures> {
    let figures = consume(system, work.batch, fill(system, work, count)?)?;
    system.check_stored(0).map(|()| figures)
}

/// With consumers that keep up.
pub fn pass_through(system: &dyn System, work: &Work, span: Duration) -> Result<Figures> {
    let (publishers, consumers) = (system.publishers(work)?, system.consumers(work.batch, work.consumers)?);
    let run =
        || flat_out(publishers, consumers, 0, for_span(span)).map(|(counts, elapsed)| (counts.consumed.get(), elapsed));
    let figures = measured(system, run)?;
    system.check_stored(0).map(|()| figures)
}

/// From when each message was due to be published until it is received, so that stalls are counted.
pub fn latency(system: &dyn System, per_second: u32, span: Duration) -> Result<Figures> {
    let (publishers, consumers) = (system.paced_publishers()?, system.consumers(100, 4)?);
    let (counts, epoch) = (Rc::new(Counts::default()), Instant::now());
    counts.publishing.set(publishers.len());
    let (ticks, due_times) = mpsc::unbounded_channel();
    // A thread of its own, since the runtime's timers are a millisecond apart.
    std::thread::spawn(move || {
        for due in (1..).map(|nth| Duration::from_secs(1) / per_second * nth).take_while(|due| *due < span) {
            std::thread::sleep(due.saturating_sub(epoch.elapsed()));
            _ = ticks.send(due.as_micros() as u64);
        }
    });
    let due_times = Rc::new(Mutex::new(due_times));
    block_on(async {
        let mut tasks = JoinSet::new();
        for mut publisher in publishers {
            let (counts, due_times) = (counts.clone(), due_times.clone());
            tasks.spawn_local(async move {
                while let Some(mut due) = async { due_times.lock().await.recv().await }.await {
                    counts.add(&counts.published, publisher.publish(&mut due).await?);
                }
                counts.add(&counts.published, publisher.finish().await?);
                counts.publishing.update(|count| count - 1);
                Ok(())
            });
        }
        consumers.into_iter().for_each(|it| _ = tasks.spawn_local(consume_all(it, counts.clone(), 0, Some(epoch))));
        join(tasks).await
    })?;
    Ok(vec![(counts.millis_at(0.99), P99), (counts.millis_at(0.5), "ms p50"), (counts.millis_at(1.0), "ms at most")])
}
