//! The broker without its threads. Each kind of background work is a call here, so a test can run them
//! in an order of its own.

mod alone;
mod backup;
mod bulk;
mod calls;
mod chores;
mod compaction;
mod flush;
mod metrics;
mod modules;
mod read_ahead;
mod space;
pub mod threads;

use std::{
    io,
    ops::{Deref, DerefMut},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU8, Ordering::Relaxed},
    },
};

use arc_swap::ArcSwap;
use chores::Chores;
pub use metrics::Metrics;
pub use modules::read_module;
use parking_lot::{Condvar, Mutex, MutexGuard};
use sortyard_model::{Budget, Code, Error, HashKey, Result, Size, Topology};
use tokio::sync::{Notify, watch};

use crate::{
    Tuning,
    clock::{Clock, Now, TimeSource},
    disk::{Disk, FileName},
    journal::writer::Writer,
    ledger::{Ledger, Pins},
    recovery,
    replay::Replayed,
};

/// Bounds the bodies that are out for an exhausted or dead-letter decision.
const CASE_MEMORY: Size = Size::mib(32);

/// Locks are taken in the order of these fields: `chores`, `module_files`, `writer`, `ledger`.
pub struct Engine {
    chores: Mutex<Chores>,
    module_files: Mutex<()>,
    writer: Mutex<Writer>,
    ledger: Mutex<Ledger>,
    disk: Arc<dyn Disk>,
    clock: Clock,
    tuning: Tuning,
    metrics: Metrics,
    /// Only what is durable is told here.
    pub topology: watch::Sender<Arc<Topology>>,
    /// The same, for commits to read without a lock.
    settings: ArcSwap<Topology>,
    closing: AtomicBool,
    /// These three go with `ledger`.
    commit_due: Condvar,
    alarm_moved: Condvar,
    chores_due: Condvar,
    /// The chores thread waits with no timeout, so the next commit has to wake it.
    chores_asleep: AtomicBool,
    /// The latest commits that all found the journal idle.
    lone_commits: AtomicU8,
    cases_waiting: Notify,
    case_budget: Budget,
}

impl Engine {
    /// `seed` must be fresh each time.
    pub fn open(
        disk: Arc<dyn Disk>,
        time: Arc<dyn TimeSource>,
        tuning: Tuning,
        key: HashKey,
        seed: u64,
    ) -> io::Result<Self> {
        recovery::create_if_new(&*disk, key, Now { moment: 0, wall: time.wall() })?;
        let replayed = recovery::recover(&*disk, None)?;
        let engine = Self::resume(disk, time, tuning, replayed, seed)?;
        engine.measure_space()?;
        Ok(engine)
    }

    /// All that `replayed` holds has been synced.
    pub fn resume(
        disk: Arc<dyn Disk>,
        time: Arc<dyn TimeSource>,
        tuning: Tuning,
        replayed: Replayed,
        seed: u64,
    ) -> io::Result<Self> {
        let clock = Clock::resume(time, replayed.head.time);
        let topology = watch::Sender::new(replayed.state.topology.clone());
        let settings = ArcSwap::new(replayed.state.topology.clone());
        let (chores, writer, ledger) = parts(&disk, &tuning, replayed, Pins::new(disk.clone()), seed)?;
        let engine = Self {
            chores: Mutex::new(chores),
            module_files: Mutex::new(()),
            writer: Mutex::new(writer),
            ledger: Mutex::new(ledger),
            disk,
            clock,
            tuning,
            metrics: Metrics::new(),
            topology,
            settings,
            closing: AtomicBool::new(false),
            commit_due: Condvar::new(),
            alarm_moved: Condvar::new(),
            chores_due: Condvar::new(),
            chores_asleep: AtomicBool::new(false),
            lone_commits: AtomicU8::new(0),
            cases_waiting: Notify::new(),
            case_budget: Budget::new(CASE_MEMORY),
        };
        // Sets the alarms.
        drop(engine.lock_anyway());
        Ok(engine)
    }

    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    /// For a client's call.
    pub fn lock(&self) -> Result<Locked<'_>> {
        let ledger = self.lock_anyway();
        if self.closing.load(Relaxed) {
            return Err(Error::stopping());
        }
        ledger.failure.clone().map_or(Ok(ledger), Err)
    }

    fn lock_anyway(&self) -> Locked<'_> {
        let mut ledger = self.ledger.lock();
        ledger.now = self.clock.now();
        Locked { engine: self, ledger, flushes_itself: false }
    }

    /// One step of the timers; false if nothing was due.
    pub fn tick(&self) -> bool {
        self.lock().is_ok_and(|mut ledger| {
            let rang = ledger.ring_alarm();
            ledger.make_way();
            rang
        })
    }
}

fn parts(
    disk: &Arc<dyn Disk>,
    tuning: &Tuning,
    replayed: Replayed,
    pins: Pins,
    seed: u64,
) -> io::Result<(Chores, Writer, Ledger)> {
    let Replayed { state, head, checkpoint, files, spare_faults, .. } = replayed;
    let spares =
        files.keys().filter_map(|name| if let FileName::Spare(number) = name { Some(*number) } else { None }).collect();
    let writer = Writer::resume(disk.clone(), state.topology.hash_key, tuning.segment_bytes, head.tip, spares)?;
    let ledger = Ledger::new(state, head.tip.position, head.segment_ends, pins, tuning, seed);
    Ok((Chores::new(checkpoint, !spare_faults.is_empty()), writer, ledger))
}

/// The ledger, with the time just read. Releasing it wakes whoever has been given work.
pub struct Locked<'a> {
    engine: &'a Engine,
    ledger: MutexGuard<'a, Ledger>,
    flushes_itself: bool,
}

impl Locked<'_> {
    /// Between the steps of a long job: whoever waits for the lock gets it first.
    pub fn make_way(mut self) {
        self.signal();
        MutexGuard::bump(&mut self.ledger);
    }

    fn signal(&mut self) {
        let signals = self.ledger.follow_up();
        if signals.timers {
            self.engine.alarm_moved.notify_one();
        }
        if signals.cases {
            self.engine.cases_waiting.notify_one();
        }
        if !(self.flushes_itself || self.ledger.group.is_idle()) || self.ledger.failure.is_some() {
            self.engine.commit_due.notify_one();
        }
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return self.signal();
        }
        // A call that stopped halfway may have left half a transaction, which must never reach the disk.
        self.ledger.failure =
            Some(Code::BackendUnavailable.because("the broker is reading its state again after a fault"));
        self.engine.commit_due.notify_one();
    }
}

impl Deref for Locked<'_> {
    type Target = Ledger;

    fn deref(&self) -> &Ledger {
        &self.ledger
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut Ledger {
        &mut self.ledger
    }
}
