//! Housekeeping: checkpoints, the freeing of segments, and the forgetting of dedup keys.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
};

use super::{Engine, space::Measured};
use crate::{
    clock::Moment,
    disk::{self, FileName},
    journal::Position,
    ledger::Ledger,
    state::State,
};

const MOST_SPARES: usize = 3;
/// A checkpoint is due when the journal after it is this many times its size, which bounds both the
/// writing that checkpoints cost and the reading that a restart does.
const TAIL_PER_CHECKPOINT: u64 = 4;
/// A small one waits for this many times its size, but for no more segments than a restart reads in a moment.
const TAIL_PER_SMALL_CHECKPOINT: u64 = 32;
const QUICK_SEGMENTS: u64 = 16;

pub struct Chores {
    /// Recovery needs the journal from here on.
    pub(super) checkpoint: Position,
    checkpoint_is_damaged: bool,
    last_sweep: Moment,
    /// Segments with damage, which compaction leaves for `repair`.
    pub(super) unmovable: BTreeSet<u32>,
    /// For segments whose payloads queues may share: what the queues summed to, and what was really live then.
    pub(super) surveyed: BTreeMap<u32, (u64, u64)>,
    pub(super) last_survey: Moment,
}

/// About how large one copy of a checkpoint would be now.
pub(super) fn checkpoint_bytes(state: &State) -> u64 {
    let shelves = state.queues.values().map(|queue| {
        400 + queue.shelf.len() * 16
            + queue.shelf.detailed.len() * 24
            + queue.sums.held_keys.len() * 30
            + queue.sums.error_bytes as usize
            + queue.settings().bindings.len() * 64
    });
    (shelves.sum::<usize>() + state.dedup.len() * 30) as u64
}

impl Chores {
    pub fn new(checkpoint: Position, checkpoint_is_damaged: bool) -> Self {
        Self {
            checkpoint,
            checkpoint_is_damaged,
            last_sweep: 0,
            unmovable: BTreeSet::new(),
            surveyed: BTreeMap::new(),
            last_survey: 0,
        }
    }

    /// A sweep may read all the keys, so more of them are swept less often.
    pub fn next_sweep(&self, ledger: &Ledger) -> Option<Moment> {
        let keys = &ledger.state.dedup;
        keys.earliest_end().map(|end| end.max(self.last_sweep + 1_000 + keys.len() as u64 / 1_000))
    }

    fn tail_bytes(&self, ledger: &Ledger) -> u64 {
        let finished: u64 = ledger.segment_ends.range(self.checkpoint.segment..).map(|(_, &end)| u64::from(end)).sum();
        (finished + u64::from(ledger.group.start.offset)).saturating_sub(self.checkpoint.offset.into())
    }
}

impl Engine {
    /// One round. Says whether space is short.
    pub fn do_chores(&self) -> io::Result<bool> {
        let mut chores = self.chores.lock();
        let deleted = std::mem::take(&mut self.ledger.lock().state.deleted);
        drop(deleted);
        self.sweep_keys(&mut chores);
        let measured = self.measure_space()?;
        let is_short = measured.room < 2 * u64::from(self.tuning.segment_bytes);
        // Freeing comes first, and does not depend on the steps that need space.
        self.free_segments(&chores, &measured, is_short)?;
        self.remove_unused_modules(&measured.files)?;
        let has_checkpointed =
            self.is_checkpoint_due(&chores, &measured, is_short) && self.checkpoint(&mut chores).map(|()| true)?;
        if self.compact(&mut chores, &measured, is_short)? || has_checkpointed {
            self.free_segments(&chores, &self.measure_space()?, is_short)?;
        }
        self.sync_seal()?;
        self.keep_reserve(&self.measure_space()?)?;
        Ok(is_short)
    }

    pub fn sync_seal(&self) -> io::Result<()> {
        self.durably(|_| ()).map_err(io::Error::other)?;
        let seal = self.writer.lock().moved_seal();
        seal.map_or(Ok(()), |seal| seal.sync())
    }

    pub fn checkpoint_now(&self) -> io::Result<()> {
        self.checkpoint(&mut self.chores.lock())
    }

    fn is_checkpoint_due(&self, chores: &Chores, measured: &Measured, is_short: bool) -> bool {
        let ledger = self.ledger.lock();
        let (size, tail, segment) =
            (checkpoint_bytes(&ledger.state), chores.tail_bytes(&ledger), u64::from(self.tuning.segment_bytes));
        let has_shrunk = measured
            .files
            .iter()
            .any(|(name, old)| matches!(name, FileName::Checkpoint(_)) && *old > 4 * size + segment);
        let would_free =
            is_short && ledger.durable.segment > chores.checkpoint.segment && tail >= size && 2 * size < measured.free;
        let quick_tail = (TAIL_PER_SMALL_CHECKPOINT * size).clamp(2 * segment, QUICK_SEGMENTS * segment);
        chores.checkpoint_is_damaged
            || would_free
            || (tail > 0 && has_shrunk)
            || tail >= (TAIL_PER_CHECKPOINT * size).max(quick_tail)
    }

    fn checkpoint(&self, chores: &mut Chores) -> io::Result<()> {
        let (snapshot, size) = self.snapshot(|ledger| checkpoint_bytes(&ledger.state)).map_err(io::Error::other)?;
        let position = snapshot.head.tip.position;
        // The second copy has the space of the old first one. The quarter is because the size is an estimate.
        let old = self.disk.open(&FileName::CHECKPOINTS[0]).and_then(|file| file.length()).unwrap_or(0);
        self.lend_space(size + size.saturating_sub(old) + size / 4)?;
        snapshot.install(&*self.disk, size).inspect_err(|error| {
            if disk::is_full(error) {
                self.yield_space(&mut self.writer.lock(), size);
            }
        })?;
        (chores.checkpoint, chores.checkpoint_is_damaged) = (position, false);
        self.metrics.checkpoints.inc();
        Ok(())
    }

    /// A segment goes once the checkpoint is past it, the end of its last message is durable, and its last reader is done.
    fn free_segments(&self, chores: &Chores, measured: &Measured, is_short: bool) -> io::Result<()> {
        let segment = u64::from(self.tuning.segment_bytes);
        let live = self.ledger.lock().state.live_bytes();
        let mut unused: Vec<_> = measured
            .files
            .iter()
            .filter_map(|(name, length)| match *name {
                FileName::Segment(number) if number < chores.checkpoint.segment && !live.contains_key(&number) => {
                    Some((number, *length))
                }
                _ => None,
            })
            .collect();
        if is_short {
            let spares = std::mem::take(&mut self.writer.lock().spares);
            spares.into_iter().try_for_each(|number| self.disk.remove(&FileName::Spare(number)))?;
        }
        if unused.is_empty() {
            return Ok(());
        }
        self.durably(|ledger| {
            unused.retain(|(number, _)| ledger.pins.release(*number));
            for (number, _) in &unused {
                ledger.segment_ends.remove(number);
            }
        })
        .map_err(io::Error::other)?;
        let wanted = if is_short { 0 } else { MOST_SPARES.saturating_sub(self.writer.lock().spares.len()) };
        let mut spares = Vec::new();
        for (number, length) in unused {
            if spares.len() < wanted && (segment..2 * segment).contains(&length) {
                self.disk.rename(&FileName::Segment(number), &FileName::Spare(number))?;
                spares.push(number);
            } else {
                self.disk.remove(&FileName::Segment(number))?;
            }
        }
        self.disk.sync_names()?;
        self.writer.lock().spares.extend(spares);
        Ok(())
    }

    fn sweep_keys(&self, chores: &mut Chores) {
        let ledger = self.lock_anyway();
        let now = ledger.now.moment;
        if chores.next_sweep(&ledger).is_none_or(|due| now < due) {
            return;
        }
        drop(ledger);
        chores.last_sweep = now;
        let mut next = Some(usize::MAX);
        while let Some(before) = next {
            let mut ledger = self.ledger.lock();
            next = ledger.state.dedup.sweep(before, now);
            parking_lot::MutexGuard::unlock_fair(ledger);
        }
    }
}
