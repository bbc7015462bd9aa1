//! The payloads that were written last, until they are acknowledged, so that consumers who keep up need nothing from
//! the disk; and the messages that were read ahead.

use std::collections::VecDeque;

use bytes::Bytes;
use foldhash::HashMap;
use sortyard_model::Message;

use crate::{
    clock::Moment,
    journal::{
        Position,
        fetch::offset_in,
        group::{Group, Run},
        payload::Place,
    },
};

const MOST_BYTES: usize = 32 << 20;
const MOST_READ_AHEAD_BATCHES: usize = 4;
/// Longer than a poll waits by default.
const CONSUMER_MILLIS: Moment = 70_000;

#[derive(Clone, Default)]
pub struct Recent {
    /// In the journal's order. Those that are done with are empty.
    runs: VecDeque<Run>,
    bytes: usize,
    /// Nothing is kept while nobody consumes.
    wanted_until: Moment,
    read_ahead: VecDeque<HashMap<Position, Message>>,
}

/// The memory that a run keeps.
fn weight(run: &Run) -> usize {
    run.buffer.len() + 256
}

impl Recent {
    pub fn note_consumer(&mut self, now: Moment) {
        self.wanted_until = now + CONSUMER_MILLIS;
    }

    pub fn add(&mut self, group: &Group, now: Moment) {
        let most = if now < self.wanted_until { MOST_BYTES } else { 0 };
        for run in group.runs.iter().filter(|run| run.awaited > 0 && run.buffer.len() <= most / 4) {
            self.bytes += weight(run);
            self.runs.push_back(run.clone());
        }
        while let Some(run) = self.runs.pop_front_if(|run| self.bytes > most || run.awaited == 0) {
            self.bytes -= weight(&run);
        }
    }

    /// The next publish can then use the memory while it is still in the processor's cache.
    pub fn note_acks(&mut self, places: impl Iterator<Item = Place>) {
        let mut found = None;
        for place in places {
            found = found.filter(|&index| self.holds(index, &place)).or_else(|| self.index_of(&place));
            let Some(run) = found.map(|index| &mut self.runs[index]) else { continue };
            run.awaited -= 1;
            if run.awaited == 0 {
                self.bytes -= std::mem::take(&mut run.buffer).len();
                run.range = 0..0;
            }
        }
    }

    pub fn add_read_ahead(&mut self, batch: HashMap<Position, Message>) {
        self.read_ahead.retain(|batch| !batch.is_empty());
        self.read_ahead.truncate(MOST_READ_AHEAD_BATCHES - 1);
        self.read_ahead.push_front(batch);
    }

    pub fn take_read_ahead(&mut self, place: &Place) -> Option<Message> {
        self.read_ahead.iter_mut().find_map(|batch| batch.remove(&place.position))
    }

    /// The run that holds this payload, where it starts, and the memory that it keeps.
    pub fn find(&self, place: &Place) -> Option<(Position, Bytes, usize)> {
        let run = &self.runs[self.index_of(place)?];
        Some((run.start, run.buffer.slice(run.range.clone()), weight(run)))
    }

    fn index_of(&self, place: &Place) -> Option<usize> {
        self.runs.front().filter(|run| run.start <= place.position)?;
        Some(self.runs.partition_point(|run| run.start <= place.position) - 1).filter(|&index| self.holds(index, place))
    }

    fn holds(&self, index: usize, place: &Place) -> bool {
        offset_in(self.runs[index].start, self.runs[index].bytes(), place).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::journal::payload::encode;

    #[test]
    fn a_run_is_kept_until_its_last_ack() {
        let (mut recent, mut group) = (Recent::default(), Group::after(Position::default(), 1 << 20));
        let [first, second] = [(); 2].map(|()| {
            let mut buffer = Vec::new();
            let payloads = [(); 2].map(|()| encode(&Message::default(), &mut buffer));
            let buffer = Bytes::from(buffer);
            payloads.map(|payload| group.add_payload(&buffer, &payload, 2))
        });
        recent.note_consumer(0);
        recent.add(&group, 0);
        let kept = |recent: &Recent| [first[0], second[1]].map(|place| recent.find(&place).is_some());

        recent.note_acks([second[0], first[0], second[1], second[0]].into_iter());
        assert_eq!(kept(&recent), [true, true]);
        // A replay brings more acks than were awaited.
        recent.note_acks([second[1], second[1]].into_iter());
        assert_eq!(kept(&recent), [true, false]);
        recent.note_acks([first[1], first[0], first[1]].into_iter());
        recent.add(&Group::default(), 0);
        assert_eq!((recent.runs.len(), recent.bytes), (0, 0));
    }
}
