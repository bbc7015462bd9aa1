//! Copies the few live messages out of sparse segments, so that one parked message or one long delay
//! does not keep a whole segment.

use std::{collections::BTreeSet, io};

use itertools::Itertools;

use super::{Engine, chores::Chores, space::Measured};
use crate::{
    journal::{
        fetch::{Fetch, Part},
        payload::Place,
    },
    ledger::Prepared,
    state::{
        QueueId,
        entry::{Entry, Seq},
    },
};

/// So much is copied in one commit.
const STEP_BYTES: usize = 1 << 20;
const STEP_ENTRIES: usize = 1024;
const SURVEY_MILLIS: u64 = 5_000;
const SURVEY_SEGMENTS: usize = 4;

/// One payload, and the entries that share it.
type Shared<'a> = &'a [(Place, QueueId, Seq)];

impl Engine {
    /// Says whether it has copied anything.
    pub(super) fn compact(&self, chores: &mut Chores, measured: &Measured, is_short: bool) -> io::Result<bool> {
        self.survey_shared(chores, is_short)?;
        let victims = self.choose_victims(chores, measured, is_short);
        if !victims.is_empty() {
            chores.unmovable.extend(self.evacuate(&victims)?);
        }
        Ok(!victims.is_empty())
    }

    /// Each queue counts a payload that several share, so a segment can look fuller than it is. Finding out takes a
    /// scan, so it is done now and then, for a few segments of which no one queue needs much.
    fn survey_shared(&self, chores: &mut Chores, is_short: bool) -> io::Result<()> {
        let ledger = self.lock_anyway();
        if !is_short && ledger.now.moment < chores.last_survey + SURVEY_MILLIS {
            return Ok(());
        }
        chores.last_survey = ledger.now.moment;
        let live = ledger.state.live_bytes();
        chores.surveyed.retain(|number, (sum, _)| live.get(number).is_some_and(|now| now * 2 > *sum));
        let is_half =
            |number: &u32, bytes: u64| ledger.segment_ends.get(number).is_some_and(|&size| bytes * 2 >= size.into());
        let shares = ledger.state.queues.values().flat_map(|queue| &queue.sums.live);
        let dense: BTreeSet<_> =
            shares.filter(|(number, bytes)| is_half(number, **bytes)).map(|(number, _)| number).collect();
        let doubtful = live
            .range(..chores.checkpoint.segment)
            .filter(|(number, sum)| is_half(number, **sum) && !dense.contains(number));
        let doubtful: BTreeSet<_> = doubtful
            .map(|(&number, _)| number)
            .filter(|it| !chores.surveyed.contains_key(it))
            .take(SURVEY_SEGMENTS)
            .collect();
        drop(ledger);
        if !doubtful.is_empty() {
            let places = self.entries_in(&doubtful, |place, _, _| place)?;
            for (number, places) in &places.into_iter().chunk_by(|place| place.position.segment) {
                chores.surveyed.insert(number, (live[&number], places.map(|place| place.extent() as u64).sum()));
            }
        }
        Ok(())
    }

    /// What `describe` makes of the entries whose payloads are in these segments: sorted, and each once.
    fn entries_in<T: Ord>(
        &self,
        segments: &BTreeSet<u32>,
        describe: impl Fn(Place, QueueId, Seq) -> T,
    ) -> io::Result<BTreeSet<T>> {
        let shelves = self.durably(|ledger| {
            let users = ledger
                .state
                .queues
                .iter()
                .filter(|(_, queue)| segments.iter().any(|it| queue.sums.live.contains_key(it)));
            users.map(|(&id, queue)| (id, queue.shelf.clone())).collect_vec()
        });
        let mut entries = BTreeSet::new();
        for (id, shelf) in shelves.map_err(io::Error::other)? {
            let inside = shelf.iter().filter(|(_, entry)| segments.contains(&entry.place.position.segment));
            entries.extend(inside.map(|(seq, entry)| describe(entry.place, id, seq)));
        }
        Ok(entries)
    }

    /// The oldest segment of a backlog that is being consumed is sparse too, but empties by itself. So nothing
    /// is copied until the waste outweighs what is live, or space is short.
    fn choose_victims(&self, chores: &Chores, measured: &Measured, is_short: bool) -> BTreeSet<u32> {
        let segment = u64::from(self.tuning.segment_bytes);
        let ledger = self.ledger.lock();
        let mut live = ledger.state.live_bytes();
        for (number, (_, most)) in &chores.surveyed {
            live.entry(*number).and_modify(|sum| *sum = (*sum).min(*most));
        }
        let sizes = live.range(..chores.checkpoint.segment).filter(|(number, _)| !chores.unmovable.contains(number));
        let sizes =
            sizes.filter_map(|(&number, &live)| Some((live, number, u64::from(*ledger.segment_ends.get(&number)?))));
        let sparse = sizes.filter(|(live, _, size)| live * 2 < *size).collect_vec();
        drop(ledger);
        let waste: u64 = sparse.iter().map(|(live, _, size)| size - live).sum();
        if !is_short && waste < (live.values().sum::<u64>() / 2).max(2 * segment) {
            return BTreeSet::new();
        }
        let mut allowance = (2 * segment).min(measured.free / 2);
        let affordable =
            |&(live, ..): &(u64, u32, u64)| allowance.checked_sub(live).map(|rest| allowance = rest).is_some();
        sparse.into_iter().sorted().take_while(affordable).map(|(_, number, _)| number).collect()
    }

    /// Moves every readable payload out of these segments, and gives those that have an unreadable one.
    pub fn evacuate(&self, segments: &BTreeSet<u32>) -> io::Result<BTreeSet<u32>> {
        let entries = Vec::from_iter(self.entries_in(segments, |place, id, seq| (place, id, seq))?);
        let mut payloads = entries.chunk_by(|a, b| a.0 == b.0).peekable();
        let mut stuck = BTreeSet::new();
        while payloads.peek().is_some() {
            let (mut bytes, mut count) = (0, 0);
            let fits = |shared: &Shared<'_>| {
                (bytes, count) = (bytes + shared[0].0.extent(), count + shared.len());
                bytes < STEP_BYTES && count < STEP_ENTRIES
            };
            self.relocate(payloads.by_ref().take_while_inclusive(fits).collect(), &mut stuck)
                .map_err(io::Error::other)?;
        }
        Ok(stuck)
    }

    /// The copies are durable before any entry points to them, so no message points at a copy that could be lost.
    /// In between nothing may free their segment or read the state again. Both take the `chores` lock, which
    /// compaction holds; a repair runs no threads.
    fn relocate(&self, step: Vec<Shared<'_>>, stuck: &mut BTreeSet<u32>) -> sortyard_model::Result<()> {
        let mut fetch = Fetch::default();
        let mut ledger = self.lock()?;
        step.iter().for_each(|shared| ledger.pins.add(&mut fetch, shared[0].0));
        drop(ledger);
        let mut readable = Vec::new();
        for (shared, message) in step.into_iter().zip(fetch.read(Part::Whole)) {
            match message {
                Ok(message) => readable.push((shared, message)),
                Err(unreadable) if stuck.insert(shared[0].0.position.segment) => drop(self.report(unreadable)),
                Err(_) => {}
            }
        }
        let topology = self.settings.load_full();
        let prepared = Prepared::new(&topology, readable.iter().map(|(_, message)| (message, &[][..])))?;
        let mut ledger = self.lock()?;
        let places =
            prepared.payloads.iter().map(|it| ledger.group.add_payload(&prepared.buffer, &it.encoded, 0)).collect_vec();
        drop(ledger);
        self.durably(|_| ())?;

        let mut ledger = self.lock()?;
        for ((shared, _), place) in readable.into_iter().zip(places) {
            for &(old, id, seq) in shared {
                if let Some(entry) =
                    ledger.state.queues.get(&id).and_then(|queue| queue.shelf.get(seq)).filter(|it| it.place == old)
                {
                    ledger.put(id, seq, Entry { place, ..entry });
                }
            }
        }
        ledger.make_way();
        self.metrics.compacted_bytes.inc_by(prepared.buffer.len() as u64);
        Ok(())
    }
}
