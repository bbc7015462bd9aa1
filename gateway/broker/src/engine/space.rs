//! How much room publishers have, and the reserve with which consumers go on once they have none.

use std::io;

use super::Engine;
use crate::{
    disk::{File, FileName},
    journal::{blocks, writer::Writer},
    state::{State, events::MOST_UNDECIDED, queue::Queue},
};

const LEAST_RESERVE: u64 = 1 << 20;

pub struct Measured {
    pub files: Vec<(FileName, u64)>,
    /// By how much publishers may still make the files grow.
    pub room: u64,
    reserve_held: u64,
    /// What the reserve file should have, and can have.
    reserve_target: u64,
    /// What housekeeping may add, reserve included.
    pub free: u64,
}

/// When a backlog expires, its plain messages become full entries, in the journal and in each checkpoint, before any
/// of them can be parked.
fn expiry_bytes(state: &State) -> u64 {
    let expiring = state.queues.values().filter(|queue| queue.ttl().is_some());
    let to_come = |queue: &Queue| queue.shelf.line.len().min(MOST_UNDECIDED.saturating_sub(queue.index.undecided()));
    expiring.map(|queue| 128 * to_come(queue) as u64).sum()
}

impl Engine {
    pub fn measure_space(&self) -> io::Result<Measured> {
        let (appended, end, checkpoint_bytes, expiry_bytes) = {
            let ledger = self.ledger.lock();
            (
                ledger.space.appended,
                ledger.group.start,
                super::chores::checkpoint_bytes(&ledger.state),
                expiry_bytes(&ledger.state),
            )
        };
        let files = self.disk.list()?;
        let bytes_of = |wanted: &dyn Fn(&FileName) -> bool| {
            files.iter().filter(|(name, _)| wanted(name)).map(|(_, length)| length).sum::<u64>()
        };
        let (total, reserve_held) = (bytes_of(&|_| true), bytes_of(&|name| *name == FileName::Reserve));
        let yielding = reserve_held + bytes_of(&|name| matches!(name, FileName::Spare(_)));
        let needed = total - yielding;
        let allowed = self.tuning.max_disk.map_or(u64::MAX, |most| most.saturating_sub(needed));
        let free = (self.disk.available()? + yielding).min(allowed);
        let segment = u64::from(self.tuning.segment_bytes);
        // Zeros that were written ahead, or the rest of a spare: the journal fills these without growing.
        let last_segment = bytes_of(&|name| *name == FileName::Segment(end.segment));
        let ahead = last_segment.min(segment).saturating_sub(end.offset.into());
        // Enough to settle a segment's worth of small messages one by one, and to write a checkpoint's draft.
        let working = ((needed - ahead) / 8).clamp(LEAST_RESERVE.min(segment), 2 * segment) + 2 * checkpoint_bytes;
        let reserve = working + expiry_bytes;
        // Under a limit the reserve counts twice: as its file, and as what consumers write before that file goes.
        let room = free.min(allowed.saturating_sub(reserve)).saturating_sub(reserve);
        // No checkpoint can use what is ahead, so it is no part of the reserve.
        let ahead = if room > 0 { ahead } else { 0 };

        let mut ledger = self.ledger.lock();
        (ledger.space.ceiling, ledger.space.slack) = (appended.saturating_add(room + ahead), working / 2);
        ledger.space.ceiling_for_decisions =
            appended.saturating_add((free + ahead).saturating_sub(working / 2 + expiry_bytes));
        self.metrics.dedup_keys.set(ledger.state.dedup.len() as i64);
        drop(ledger);
        self.metrics.used_bytes.set(total as i64);
        self.metrics.available_bytes.set((room + ahead) as i64);
        let reserve_target = match room {
            0 if allowed <= 2 * reserve => 0,
            0 => reserve_held,
            _ => reserve - reserve % self.reserve_step(),
        };
        Ok(Measured { files, room, reserve_held, reserve_target, free })
    }

    /// The reserve file is resized in steps, since each is a write to the file system's own journal.
    fn reserve_step(&self) -> u64 {
        u64::from(self.tuning.segment_bytes / 32)
    }

    /// A file holds the reserve, so that other programs cannot take it when they fill the disk.
    pub(super) fn keep_reserve(&self, measured: &Measured) -> io::Result<()> {
        let Measured { reserve_held: held, reserve_target: target, room, .. } = *measured;
        // What the file holds too much is on top of what a limit allows, and lacking from the last of a disk's room.
        let is_tight = self.tuning.max_disk.is_some() || room < held + 2 * u64::from(self.tuning.segment_bytes);
        let surplus = if is_tight { target.min(self.reserve_step()) } else { target };
        if !(target..=target + surplus).contains(&held) {
            let file =
                if held > 0 { self.disk.open(&FileName::Reserve)? } else { self.disk.create(&FileName::Reserve)? };
            file.write_at(&[&blocks::preamble(blocks::FORMAT_VERSION)], 0)?;
            file.resize(target)?;
        }
        Ok(())
    }

    /// Gives up what the disk lacks of `bytes`, for a checkpoint. Publishers keep their room.
    pub(super) fn lend_space(&self, bytes: u64) -> io::Result<()> {
        let lacking = bytes.saturating_sub(self.disk.available()?);
        if lacking > 0 {
            self.give_up(&mut self.writer.lock(), lacking);
        }
        Ok(())
    }

    /// The disk is full, so publishers are refused until space is measured again. False if nothing was left to give up.
    pub(super) fn yield_space(&self, writer: &mut Writer, bytes: u64) -> bool {
        let mut ledger = self.ledger.lock();
        (ledger.space.ceiling, ledger.space.ceiling_for_decisions) = (0, 0);
        drop(ledger);
        self.give_up(writer, bytes)
    }

    /// Frees about `bytes` of what is only held, and no more, since another program may take whatever is not used at
    /// once. Spares go before the reserve.
    fn give_up(&self, writer: &mut Writer, bytes: u64) -> bool {
        if let Some(spare) = writer.spares.pop() {
            // The write that follows tells whether this helped.
            let _ = self.disk.remove(&FileName::Spare(spare));
            let rest = bytes.saturating_sub(self.tuning.segment_bytes.into());
            if rest > 0 {
                self.give_up(writer, rest);
            }
            return true;
        }
        let shrink = |file: File| {
            let held = file.length()?;
            file.resize(held.saturating_sub(bytes + self.reserve_step() / 16)).map(|()| held > 0)
        };
        self.disk.open(&FileName::Reserve).and_then(shrink).unwrap_or(false)
    }
}
