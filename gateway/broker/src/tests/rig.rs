//! An engine on a simulated disk and clock, and short ways to call it.

use std::{
    collections::BTreeSet,
    io,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use futures_util::FutureExt;
use sortyard_model::*;

use super::simulated_disk::SimulatedDisk;
use crate::{Tuning, clock::TimeSource, engine::Engine, ledger::Listing};

pub struct ManualTime {
    pub steady: AtomicU64,
    pub wall: AtomicU64,
}

impl ManualTime {
    pub fn pass(&self, millis: u64) {
        self.steady.fetch_add(millis, Relaxed);
        self.wall.fetch_add(millis, Relaxed);
    }
}

impl TimeSource for ManualTime {
    fn steady(&self) -> u64 {
        self.steady.load(Relaxed)
    }

    fn wall(&self) -> Timestamp {
        Timestamp(self.wall.load(Relaxed))
    }
}

#[derive(Clone)]
pub struct Rig {
    pub disk: SimulatedDisk,
    pub time: Arc<ManualTime>,
    pub tuning: Tuning,
    pub random: fastrand::Rng,
}

impl Rig {
    pub fn new(seed: u64, segment_bytes: u32) -> Self {
        let time = Arc::new(ManualTime { steady: AtomicU64::new(0), wall: AtomicU64::new(1_600_000_000_000) });
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            disk: SimulatedDisk::new(random.u64(..)),
            time,
            tuning: Tuning { segment_bytes, ..Tuning::default() },
            random,
        }
    }

    pub fn open(&mut self) -> io::Result<Arc<Engine>> {
        let (disk, key) = (Arc::new(self.disk.clone()), HashKey(self.random.u128(..).to_le_bytes()));
        Engine::open(disk, self.time.clone(), self.tuning.clone(), key, self.random.u64(..)).map(Arc::new)
    }
}

/// Runs a call to its end, doing the journal thread's work.
pub fn finish<T>(engine: &Engine, call: impl Future<Output = T>) -> T {
    let mut call = pin!(call);
    for _ in 0..3 {
        if let Some(outcome) = call.as_mut().now_or_never() {
            return outcome;
        }
        let _ = engine.flush();
    }
    panic!("the call waits for something other than the journal");
}

pub fn name(text: &str) -> Name {
    text.parse().unwrap()
}

pub fn put_queues(engine: &Engine, names: &[&str]) {
    let changes: Vec<_> = names.iter().map(|it| Change::PutQueue(name(it), Box::default())).collect();
    let revision = engine.topology.borrow().revision;
    assert!(finish(engine, engine.change(revision, &changes)).unwrap());
}

/// The body follows from the id, so any reader can check it.
pub fn body_of(number: u32, bytes: usize) -> Bytes {
    let mut body = vec![0; bytes];
    fastrand::Rng::with_seed(number.into()).fill(&mut body);
    body.into()
}

pub fn publish(number: u32, bytes: usize, queues: &[&str]) -> Publish {
    let message = Message { id: number.to_string().into(), body: body_of(number, bytes), ..Message::default() };
    Publish { message, queues: queues.iter().map(|it| name(it)).collect(), ..Publish::default() }
}

pub fn commit(engine: &Engine, publishes: Vec<Publish>) -> Result<Committed> {
    finish(engine, engine.commit(Transaction { publishes, ..Transaction::default() }))
}

pub async fn lease(engine: &Engine, queue: &str, max: usize) -> Result<Vec<Delivery>> {
    let request =
        LeaseRequest { max, wait: Span::default(), lease: Span::from_secs(3600), budget: &Budget::new(Size::mib(64)) };
    let (leased, _) = engine.lease(&name(queue), request).await?;
    Ok(leased.deliveries)
}

pub fn settlement(queue: &str, deliveries: &[Delivery], action: Action) -> Transaction {
    let receipts = deliveries.iter().map(|delivery| delivery.receipt.clone()).collect();
    Transaction { settlement: Some(Settlement { queue: name(queue), receipts, action }), ..Transaction::default() }
}

/// Receives and acknowledges, and says how many there were.
pub fn consume(engine: &Engine, queue: &str, max: usize) -> usize {
    let deliveries = finish(engine, lease(engine, queue, max)).unwrap();
    assert!(finish(engine, engine.commit(settlement(queue, &deliveries, Action::Ack))).unwrap().stale.is_empty());
    deliveries.len()
}

/// The number that is its id, once its body has been checked.
pub fn number_of(message: &Message) -> u32 {
    let number = message.id.parse().unwrap();
    assert!(message.body == body_of(number, message.body.len()), "message {number} has another's body");
    number
}

pub fn list(engine: &Engine, queue: &Name, state: State, limit: usize) -> Result<Vec<Stored>> {
    let (budget, mut all, mut cursor) = (Budget::new(Size::mib(64)), Vec::new(), None);
    loop {
        let page = finish(engine, engine.list(queue, Listing::InState(state), limit, cursor.as_deref(), &budget))?;
        all.extend(page.messages);
        cursor = page.cursor;
        if cursor.is_none() {
            return Ok(all);
        }
    }
}

/// Each message's queue and number, and whether it is parked.
pub type Contents = BTreeSet<(String, u32, bool)>;

pub fn contents(engine: &Engine) -> Result<Contents> {
    let mut contents = Contents::new();
    let topology = engine.topology.borrow().clone();
    for queue in topology.queues.keys() {
        // A message whose time has come must not change its state between two listings.
        while engine.tick() {}
        for state in [State::Ready, State::Delayed, State::Leased, State::Dead] {
            for stored in list(engine, queue, state, 50)? {
                let number = number_of(&stored.message);
                assert!(
                    contents.insert((queue.to_string(), number, state == State::Dead)),
                    "{number} is in {queue} twice"
                );
            }
        }
    }
    Ok(contents)
}
