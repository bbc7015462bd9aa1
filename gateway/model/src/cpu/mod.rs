//! Where and how soon a thread runs. It is only for speed, so a refusal is ignored, and only Linux is asked.
//!
//! A busy request thread keeps to one processor. While all of them are busy, one that wakes also lets whatever runs
//! there finish its turn, so that work comes in larger pieces. Under a light load either would make a request wait
//! behind another program while a processor is free.

#[cfg(target_os = "linux")]
mod linux;
mod per_thread;

use std::{
    cell::Cell,
    num::NonZero,
    sync::{
        LazyLock,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    thread::available_parallelism,
    time::{Duration, Instant},
};

#[cfg(target_os = "linux")]
use linux as system;
pub use per_thread::PerThread;
pub(crate) use per_thread::count_as;
use rustix::time::{ClockId, clock_gettime};
pub use system::run_in_bursts;
use tokio::runtime::{Handle, RuntimeFlavor};

#[cfg(not(target_os = "linux"))]
mod system {
    pub fn keep_to(_: usize, _: usize, _: bool) {}

    pub fn release() {}

    pub fn run_in_bursts(_: std::time::Duration) {}
}

/// A thread is busy if it ran for a quarter of this.
const WINDOW: Duration = Duration::from_millis(20);
/// So that a slow sync does not end it.
const STAYS_BUSY: Duration = Duration::from_millis(100);

static COUNT: LazyLock<usize> = LazyLock::new(|| available_parallelism().map_or(1, NonZero::get));
static IS_ANY_BUSY: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Load {
    Light,
    Busy,
    AllBusy,
}

thread_local! {
    static LOAD: Cell<Load> = const { Cell::new(Load::Light) };
    static WINDOW_START: Cell<Reading> = Cell::default();
}

/// The processors that the process may use.
pub fn count() -> usize {
    *COUNT
}

/// Whether the next thread in line for a processor is likely to be a request's.
pub fn is_any_busy() -> bool {
    IS_ANY_BUSY.load(Relaxed)
}

/// Also for a new thread, which inherits from the one that started it.
pub fn release() {
    LOAD.set(Load::Light);
    system::release();
}

pub fn can_step_aside() -> bool {
    Handle::try_current().is_ok_and(|runtime| runtime.runtime_flavor() == RuntimeFlavor::MultiThread)
}

/// Blocks in `work`, while another thread takes over this one's other tasks. Ask [`can_step_aside`] first.
pub fn step_aside<T>(work: impl FnOnce() -> T) -> T {
    if LOAD.get() != Load::Light {
        release();
    }
    tokio::task::block_in_place(work)
}

/// The CPU time that this thread has used.
pub fn time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}

#[derive(Clone, Copy, Default)]
struct Reading {
    wall: Duration,
    cpu: Duration,
}

/// The request threads.
pub struct Crew {
    started: Instant,
    /// Until when each counts as busy, in milliseconds.
    busy_until: Box<[AtomicU64]>,
}

impl Crew {
    pub fn new(count: usize) -> Self {
        // A thread that keeps to one processor would count only that.
        LazyLock::force(&COUNT);
        Self { started: Instant::now(), busy_until: (0..count).map(|_| AtomicU64::new(0)).collect() }
    }

    /// The `nth` calls this whenever it runs out of work.
    pub fn adapt(&self, nth: usize) {
        count_as(nth);
        let wall = self.started.elapsed();
        if wall < WINDOW_START.get().wall + WINDOW {
            return;
        }
        let now = Reading { wall, cpu: time() };
        let (load, is_any_busy) = self.note(nth, WINDOW_START.replace(now), now);
        IS_ANY_BUSY.store(is_any_busy, Relaxed);
        if LOAD.replace(load) == load {
            return;
        }
        match load {
            Load::Light => system::release(),
            _ => system::keep_to(nth, self.busy_until.len(), load == Load::AllBusy),
        }
    }

    /// Also says whether any is busy.
    fn note(&self, nth: usize, start: Reading, end: Reading) -> (Load, bool) {
        if (end.cpu - start.cpu) * 4 >= end.wall - start.wall {
            self.busy_until[nth].store((end.wall + STAYS_BUSY).as_millis() as u64, Relaxed);
        }
        let is_busy = |until: &AtomicU64| until.load(Relaxed) > end.wall.as_millis() as u64;
        match self.busy_until.iter().filter(|until| is_busy(until)).count() {
            busy if busy == self.busy_until.len() => (Load::AllBusy, true),
            _ if is_busy(&self.busy_until[nth]) => (Load::Busy, true),
            busy => (Load::Light, busy > 0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_is_busy_for_a_while_after_a_busy_window() {
        let crew = Crew::new(2);
        for (nth, start, used, expected) in [
            (0, 0, 20, (Load::Busy, true)),
            (1, 0, 4, (Load::Light, true)),
            (1, 20, 5, (Load::AllBusy, true)),
            (0, 20, 1, (Load::AllBusy, true)),
            (0, 200, 20, (Load::Busy, true)),
            (0, 400, 1, (Load::Light, false)),
        ] {
            let [wall, cpu] = [start, used].map(Duration::from_millis);
            let end = Reading { wall: wall + WINDOW, cpu };
            assert_eq!(crew.note(nth, Reading { wall, cpu: Duration::ZERO }, end), expected, "at {start} ms");
        }
    }
}
