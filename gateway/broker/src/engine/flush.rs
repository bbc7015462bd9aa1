//! Group commit: whatever has arrived during one sync goes into the next.

use std::{
    io,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use sortyard_model::{Error, Result, Topology};

use super::{Engine, parts};
use crate::{
    checkpoint::{Head, Snapshot},
    clock::Now,
    disk::{self, storage_error},
    journal::{Tip, group::Group, writer::Writer},
    ledger::Ledger,
    recovery,
};

impl Engine {
    /// Writes what has arrived, and syncs it if somebody needs that.
    pub fn flush(&self) -> Result<()> {
        self.flush_with(false, |_| ()).map(drop)
    }

    /// Gives what `look` saw, once all that it could see is durable.
    pub fn durably<T>(&self, look: impl FnOnce(&mut Ledger) -> T) -> Result<T> {
        self.flush_with(true, look).map(|(seen, _)| seen)
    }

    /// The state at the end of a durable frame, and what `also` saw at the same time.
    pub fn snapshot<T>(&self, also: impl FnOnce(&mut Ledger) -> T) -> Result<(Snapshot, T)> {
        let ((mut snapshot, seen), tip) = self.flush_with(true, |ledger| {
            let head = Head { tip: Tip::default(), time: ledger.now, segment_ends: ledger.segment_ends.clone() };
            (Snapshot::of(&ledger.state, head), also(ledger))
        })?;
        snapshot.head.tip = tip;
        Ok((snapshot, seen))
    }

    /// `look` must record nothing.
    fn flush_with<T>(&self, sync: bool, look: impl FnOnce(&mut Ledger) -> T) -> Result<(T, Tip)> {
        let mut writer = self.writer.lock();
        let mut ledger = self.lock_anyway();
        ledger.failure.clone().map_or(Ok(()), Err)?;
        let (mut group, revised) = ledger.take_group();
        let (seen, now, room) = (look(&mut ledger), ledger.now, ledger.room());
        drop(ledger);

        group.must_sync |= sync;
        let segment = writer.tip.position.segment;
        if let Err(cause) = self.write(&mut writer, &mut group, now) {
            tracing::error!(%cause, "a write or sync failed; nothing since the last good sync is acknowledged");
            let error = storage_error(cause);
            self.halt(&error);
            group.fail(&error);
            return Err(error);
        }
        self.announce(&writer, revised, writer.tip.position.segment != segment);
        // Before the answers, so that the journal is not the last to hold a caller's payloads.
        group.runs.clear();
        group.awaiting_sync.answer(&Ok(()));
        // Only now, while the callers have their answers to be busy with.
        writer.grow_ahead(group.bytes(), room);
        Ok((seen, writer.tip))
    }

    fn write(&self, writer: &mut Writer, group: &mut Group, now: Now) -> io::Result<()> {
        if group.bytes() > 0 {
            if group.start.segment != writer.tip.position.segment {
                writer.sync()?;
            }
            while let Err(error) = writer.write(group, now) {
                if !(disk::is_full(&error) && self.yield_space(writer, group.bytes().into())) {
                    return Err(error);
                }
            }
        }
        group.awaiting_write.answer(&Ok(()));
        if group.needs_sync() && writer.synced < writer.tip.position {
            let timer = self.metrics.sync_seconds.start_timer();
            writer.sync()?;
            timer.observe_duration();
        }
        Ok(())
    }

    /// Tells the others what has become durable.
    fn announce(&self, writer: &Writer, revised: Option<Arc<Topology>>, in_new_segment: bool) {
        let mut ledger = self.ledger.lock();
        ledger.durable = writer.synced;
        if in_new_segment || self.chores_asleep.load(Relaxed) {
            self.chores_due.notify_one();
        }
        drop(ledger);
        if let Some(topology) = revised {
            self.tell(topology);
        }
    }

    fn tell(&self, topology: Arc<Topology>) {
        self.settings.store(topology.clone());
        self.topology.send_replace(topology);
    }

    fn halt(&self, error: &Error) {
        self.metrics.failures.inc();
        let mut ledger = self.lock_anyway();
        ledger.failure = Some(error.clone());
        ledger.group.fail(error);
        ledger.wake_all_consumers();
    }

    /// After a failure, reads the state again as of the last good sync, just as a restart would.
    pub fn reload(&self, seed: u64) -> io::Result<()> {
        let (mut chores, mut writer) = (self.chores.lock(), self.writer.lock());
        let Some(error) = self.ledger.lock().failure.clone() else { return Ok(()) };
        self.ledger.lock().group.fail(&error);
        let replayed = recovery::recover(&*self.disk, Some(writer.synced))?;
        let topology = replayed.state.topology.clone();
        let mut pins = self.ledger.lock().pins.clone();
        // What was never synced is written over.
        pins.recent = Default::default();
        let (new_chores, new_writer, mut fresh) = parts(&self.disk, &self.tuning, replayed, pins, seed)?;
        (*chores, *writer) = (new_chores, new_writer);

        let mut ledger = self.lock_anyway();
        (fresh.generation, fresh.now) = (ledger.generation + 1, ledger.now);
        (fresh.uploads, fresh.space) = (std::mem::take(&mut ledger.uploads), std::mem::take(&mut ledger.space));
        ledger.wake_all_consumers();
        let old = std::mem::replace(&mut *ledger, fresh);
        self.tell(topology);
        drop(ledger);
        drop(old);
        self.cases_waiting.notify_one();
        Ok(())
    }
}
