//! The CPU deadline and the memory cap.

use std::time::Duration;

use sortyard_model::{Size, Span, cpu};
use wasmtime::{ResourceLimiter, Store, UpdateDeadline};

use super::State;
use crate::{
    failure::FailureKind,
    ticker::{Ticker, Ticking},
};

/// A call that uses this much CPU time after its first tick is no longer one for a request's thread.
const HOGGING: Duration = Duration::from_millis(3);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
pub(super) const HANDLES: usize = 1_000;

pub(super) fn impose(store: &mut Store<State>) {
    store.limiter(|state| &mut state.memory);
    store.set_max_component_handles(HANDLES);
    // Without this, a list that names one string many times would be larger in the host than in the plugin.
    store.set_hostcall_fuel(store.data().setup.memory.bytes());
    store.epoch_deadline_callback(|mut store| {
        let state = store.data_mut();
        state.deadline.on_tick(&state.setup.ticker)
    });
}

pub(super) fn begin(store: &mut Store<State>, budget: Span) {
    store.data_mut().deadline.budget = budget;
    store.set_epoch_deadline(1);
    store.data().setup.ticker.tick_once();
}

/// Ticks come by the wall clock, which a busy machine would count against the plugin. So what is charged is
/// the thread's CPU time, from the first tick on: most calls end before it and never read that costly clock.
#[derive(Default)]
pub(super) struct Deadline {
    budget: Span,
    first_tick: Option<(Duration, Ticking)>,
    /// The CPU time at which the call was last found to be hogging its thread.
    hogging: Option<Duration>,
}

impl Deadline {
    fn on_tick(&mut self, ticker: &Ticker) -> wasmtime::Result<UpdateDeadline> {
        let now = cpu::time();
        let used = now - self.first_tick.get_or_insert_with(|| (now, ticker.keep_ticking())).0;
        if used >= self.budget.0 {
            self.hogging = Some(used);
            return Err(FailureKind::Timeout
                .because(format!("it used more than its {} of CPU time", self.budget))
                .into());
        }
        if used >= self.hogging.map_or(HOGGING, |before| before * 2) {
            self.hogging = Some(used);
            hand_over_other_tasks((used / 4).min(LONGEST_PAUSE));
        }
        Ok(UpdateDeadline::Continue(1))
    }

    /// Says whether the call was hogging its thread.
    pub fn finish(&mut self) -> bool {
        self.first_tick = None;
        self.hogging.take().is_some()
    }
}

/// A running call cannot move to another thread, but the rest of a worker's tasks can. Tokio gives them to a
/// new thread while this one blocks, and does not take them back from it. On a busy machine that thread may
/// not start within the pause, so this is tried again with longer ones.
fn hand_over_other_tasks(pause: Duration) {
    if cpu::can_step_aside() {
        cpu::step_aside(|| std::thread::sleep(pause));
    }
}

/// One allowance for all the memories and tables of an instance.
pub(super) struct MemoryCap {
    cap: Size,
    used: usize,
    used_at_start: usize,
}

impl MemoryCap {
    pub fn new(cap: Size) -> Self {
        Self { cap, used: 0, used_at_start: 0 }
    }

    pub fn note_started(&mut self) {
        self.used_at_start = self.used;
    }

    /// Memory never shrinks, and JavaScript's grows with every call. An instance that has used half of its
    /// room is replaced, so that no message fails for what earlier ones left behind.
    pub fn is_worn(&self) -> bool {
        self.used - self.used_at_start > (self.cap.bytes() - self.used_at_start) / 2
    }

    /// Traps at the cap. If growth were only refused, the cause would be lost in the plugin's own abort.
    fn grow(&mut self, current: usize, desired: usize, maximum: Option<usize>, unit: usize) -> wasmtime::Result<bool> {
        if maximum.is_some_and(|maximum| desired > maximum) {
            return Ok(false);
        }
        self.used = self.used.saturating_add((desired - current).saturating_mul(unit));
        if self.used > self.cap.bytes() {
            return Err(FailureKind::Memory.because(format!("it needs more than its {} of memory", self.cap)).into());
        }
        Ok(true)
    }
}

impl ResourceLimiter for MemoryCap {
    fn memory_growing(&mut self, current: usize, desired: usize, maximum: Option<usize>) -> wasmtime::Result<bool> {
        self.grow(current, desired, maximum, 1)
    }

    fn table_growing(&mut self, current: usize, desired: usize, maximum: Option<usize>) -> wasmtime::Result<bool> {
        self.grow(current, desired, maximum, size_of::<usize>())
    }

    /// Python makes a core instance of each native library.
    fn instances(&self) -> usize {
        256
    }

    fn tables(&self) -> usize {
        32
    }

    /// Each one reserves 4 GiB of address space.
    fn memories(&self) -> usize {
        4
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memories_and_tables_share_the_cap() {
        let mut cap = MemoryCap::new(Size::kib(128));
        assert!(cap.memory_growing(0, 64 << 10, None).unwrap());
        assert!(!cap.table_growing(0, 9, Some(8)).unwrap());
        assert!(cap.table_growing(0, (64 << 10) / size_of::<usize>(), None).unwrap());
        assert!(cap.table_growing(0, 1, None).is_err());
    }
}
