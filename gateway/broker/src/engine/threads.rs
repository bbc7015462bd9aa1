//! The broker's three threads, however many queues it has. Each sleeps until it has work.

use std::{
    io,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, atomic::Ordering::Relaxed},
    thread::{self, JoinHandle},
    time::Duration,
};

use sortyard_model::cpu;

use super::Engine;
use crate::journal::group::Group;

/// A sync costs as much CPU as several requests. So when this many shared the last one, and the next group is
/// still small, it is given a moment to grow. A lone client never waits for that.
const BUSY_WAITERS: usize = 4;
const SMALL_GROUP_WAITERS: usize = 24;
const SMALL_GROUP_BYTES: u32 = 256 << 10;
const GATHER: Duration = Duration::from_micros(50);
/// Shorter than the usual, so that a sync which has ended does not wait for the turn of a request's thread to end.
/// It is also what [`gather`] gives up by yielding: less makes groups smaller, and more lets a client on the same
/// machine stay on the journal's processor while another idles.
const JOURNAL_TURN: Duration = Duration::from_micros(250);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
const CHORES_PAUSE: Duration = Duration::from_secs(1);

pub fn start(engine: &Arc<Engine>) -> io::Result<Vec<JoinHandle<()>>> {
    let jobs = [("journal", commit as fn(&Engine)), ("timers", keep_time), ("chores", keep_house)];
    let spawn = |(name, job): (&str, fn(&Engine))| {
        let engine = engine.clone();
        thread::Builder::new().name(name.into()).spawn(move || abort_on_panic(|| job(&engine)))
    };
    jobs.into_iter().map(spawn).collect()
}

/// For work that the broker cannot go on without. A restart loses nothing.
pub(super) fn abort_on_panic<T>(work: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| std::process::abort())
}

/// Refuses further calls, and leaves all that has been recorded synced and sealed.
pub fn stop(engine: &Engine, threads: Vec<JoinHandle<()>>) {
    let ledger = engine.ledger.lock();
    engine.closing.store(true, Relaxed);
    ledger.wake_all_consumers();
    for due in [&engine.commit_due, &engine.alarm_moved, &engine.chores_due] {
        due.notify_all();
    }
    drop(ledger);
    engine.cases_waiting.notify_waiters();
    threads.into_iter().for_each(|thread| thread.join().expect("a panic aborts"));
    engine.lock_anyway().mark();
    if let Err(cause) = engine.sync_seal() {
        tracing::error!(%cause, "the journal could not be sealed; the next start recovers it");
    }
}

pub fn random_seed() -> u64 {
    u64::from_le_bytes(sortyard_model::random_bytes())
}

fn commit(engine: &Engine) {
    cpu::run_in_bursts(JOURNAL_TURN);
    let mut last_waiters = 0;
    loop {
        if last_waiters >= BUSY_WAITERS {
            gather(engine);
        }
        let mut ledger = engine.ledger.lock();
        engine
            .commit_due
            .wait_while(&mut ledger, |it| it.group.is_idle() && it.failure.is_none() && !engine.closing.load(Relaxed));
        last_waiters = ledger.group.awaiting_sync.len();
        drop(ledger);
        if engine.closing.load(Relaxed) {
            return;
        }
        if engine.flush().is_err() {
            // The pause keeps a disk that stays broken from being read in a tight loop.
            if let Err(cause) = engine.reload(random_seed()) {
                tracing::error!(%cause, "the state could not be read again; trying once more");
            }
            thread::sleep(RETRY_PAUSE);
        }
    }
}

/// Letting a busy request thread go first lasts just as long as it has work, where a sleep would leave processors
/// idle. Under a light load another program might be next, and keep the processor for milliseconds.
fn gather(engine: &Engine) {
    let is_small = |group: &Group| group.awaiting_sync.len() < SMALL_GROUP_WAITERS && group.bytes() < SMALL_GROUP_BYTES;
    if is_small(&engine.ledger.lock().group) {
        if cpu::is_any_busy() { thread::yield_now() } else { thread::sleep(GATHER) }
    }
}

fn keep_time(engine: &Engine) {
    loop {
        while engine.tick() {}
        let mut ledger = engine.ledger.lock();
        if engine.closing.load(Relaxed) {
            return;
        }
        match ledger.next_alarm().filter(|_| ledger.failure.is_none()) {
            Some(alarm) => {
                let wait = Duration::from_millis(alarm.saturating_sub(engine.clock.now().moment));
                engine.alarm_moved.wait_for(&mut ledger, wait.min(Duration::from_secs(86_400)));
            }
            None => engine.alarm_moved.wait(&mut ledger),
        }
    }
}

fn keep_house(engine: &Engine) {
    loop {
        let (appended, segment) = {
            let ledger = engine.ledger.lock();
            (ledger.space.appended, ledger.durable.segment)
        };
        let is_troubled = engine.do_chores().unwrap_or_else(|cause| {
            tracing::warn!(%cause, "housekeeping failed; it is tried again");
            true
        });
        let chores = engine.chores.lock();
        let mut ledger = engine.ledger.lock();
        let sweep =
            chores.next_sweep(&ledger).map(|due| Duration::from_millis(due.saturating_sub(engine.clock.now().moment)));
        drop(chores);
        if ledger.space.appended == appended && !is_troubled && !engine.closing.load(Relaxed) {
            engine.chores_asleep.store(true, Relaxed);
            let timed_out = engine.chores_due.wait_for(&mut ledger, sweep.unwrap_or(Duration::MAX)).timed_out();
            engine.chores_asleep.store(false, Relaxed);
            if timed_out {
                continue;
            }
        }
        if ledger.durable.segment == segment && !engine.closing.load(Relaxed) {
            engine.chores_due.wait_for(&mut ledger, if is_troubled { RETRY_PAUSE } else { CHORES_PAUSE });
        }
        if engine.closing.load(Relaxed) {
            return;
        }
    }
}
