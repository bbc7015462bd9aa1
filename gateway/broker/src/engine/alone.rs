//! A publisher that has the journal to itself writes and syncs on its own thread. Waking the journal's thread, and
//! being woken by it, can take as long as a fast disk does.

use std::sync::atomic::Ordering::Relaxed;

use sortyard_model::cpu;

use super::{Engine, Locked, threads::abort_on_panic};
use crate::ledger::Ledger;

/// So many in a row do not find the journal idle by chance.
const LONE_COMMITS: u8 = 5;

impl Engine {
    /// Each commit asks this before it records anything.
    pub(super) fn is_alone(&self, ledger: &Ledger) -> bool {
        let before = self.lone_commits.load(Relaxed);
        let count = if ledger.group.is_idle() && !self.writer.is_locked() { LONE_COMMITS.min(before + 1) } else { 0 };
        // Under load it stays 0, and so in every core's cache.
        if count != before {
            self.lone_commits.store(count, Relaxed);
        }
        count == LONE_COMMITS && cpu::can_step_aside()
    }
}

impl Locked<'_> {
    pub(super) fn flush_here(mut self) {
        let engine = self.engine;
        self.flushes_itself = true;
        drop(self);
        // A failure reaches the group's callers, and wakes the journal's thread to mend it.
        _ = abort_on_panic(|| cpu::step_aside(|| engine.flush()));
    }
}
