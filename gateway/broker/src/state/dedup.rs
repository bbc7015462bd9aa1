//! Dedup keys that last for a window.

use std::num::NonZeroU64;

use hashbrown::HashTable;
use serde::{Deserialize, Serialize};
use triomphe::Arc;

use crate::clock::Moment;

/// Enough that growing one holds up nobody.
const SHARDS: usize = 1024;
const PAGE: usize = 2048;
/// Pages that are swept to make room for a key. The rest wait for housekeeping.
const MOST_SWEEPS: usize = 4;
/// The index has 32 bits for a key's position.
pub const MOST_KEYS: usize = u32::MAX as usize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Remembered {
    key: [u8; 16],
    fingerprint: [u8; 8],
    until: Moment,
}

impl Remembered {
    pub fn new(key: u128, fingerprint: Option<NonZeroU64>, until: Moment) -> Self {
        Self { key: key.to_le_bytes(), fingerprint: fingerprint.map_or(0, NonZeroU64::get).to_le_bytes(), until }
    }

    fn key(&self) -> u128 {
        u128::from_le_bytes(self.key)
    }
}

/// Keys come at random, so a lookup misses the cache. The keys themselves are only appended, and only a repeat reads one.
pub struct DedupKeys {
    /// All but the last are full.
    pages: Vec<Page>,
    index: Vec<HashTable<Slot>>,
    len: usize,
    /// No key ends before this.
    earliest: Moment,
}

struct Page {
    keys: Arc<Vec<Remembered>>,
    earliest: Moment,
}

/// It has enough of its key for the index to grow without reading any.
#[derive(Clone, Copy)]
struct Slot {
    part: u32,
    position: u32,
}

impl Slot {
    /// A key is a keyed hash already. Gives its shard too.
    fn of(key: u128, position: usize) -> (usize, Self) {
        (key as usize % SHARDS, Self { part: (key >> 64) as u32, position: position as u32 })
    }

    /// The table reads both ends of it.
    fn hash(&self) -> u64 {
        u64::from(self.part) << 32 | u64::from(self.part)
    }
}

/// The keys at one moment. It shares their memory.
#[derive(Clone)]
pub struct StillKeys(Vec<Arc<Vec<Remembered>>>);

impl StillKeys {
    pub fn into_pages(self, now: Moment) -> impl Iterator<Item = Vec<Remembered>> {
        self.0.into_iter().map(Arc::unwrap_or_clone).map(move |mut keys| {
            keys.retain(|key| now < key.until);
            keys
        })
    }
}

impl Default for DedupKeys {
    fn default() -> Self {
        Self { pages: Vec::new(), index: vec![HashTable::new(); SHARDS], len: 0, earliest: Moment::MAX }
    }
}

impl DedupKeys {
    /// Counts keys that have ended but have not been swept.
    pub fn len(&self) -> usize {
        self.len
    }

    /// The fingerprint of the message that used this key, if it is still remembered.
    pub fn get(&self, key: u128, now: Moment) -> Option<Option<NonZeroU64>> {
        let Remembered { fingerprint, until, .. } = *self.at(self.find(key)?);
        (now < until).then(|| NonZeroU64::new(u64::from_le_bytes(fingerprint)))
    }

    /// Looks these up in a loop that is short enough for the processor to wait for their memory side by side.
    pub fn warm(&self, keys: impl Iterator<Item = u128>) {
        std::hint::black_box(keys.filter_map(|key| self.find(key)).count());
    }

    pub fn insert(&mut self, new: Remembered) {
        self.earliest = self.earliest.min(new.until);
        if let Some(position) = self.find(new.key()) {
            return self.replace(position, new);
        }
        if self.len.is_multiple_of(PAGE) {
            self.pages.push(Page { keys: Arc::new(Vec::with_capacity(PAGE)), earliest: new.until });
        }
        let page = &mut self.pages[self.len / PAGE];
        page.earliest = page.earliest.min(new.until);
        Arc::make_mut(&mut page.keys).push(new);
        let (shard, slot) = Slot::of(new.key(), self.len);
        self.index[shard].insert_unique(slot.hash(), slot, Slot::hash);
        self.len += 1;
    }

    pub fn earliest_end(&self) -> Option<Moment> {
        (self.len > 0).then_some(self.earliest)
    }

    /// Forgets the ended keys of one page, the last before `before` that may have any. Gives its number, to go on from.
    pub fn sweep(&mut self, before: usize, now: Moment) -> Option<usize> {
        if now < self.earliest {
            return None;
        }
        let Some(number) = self.pages[..before.min(self.pages.len())].iter().rposition(|page| page.earliest <= now)
        else {
            self.earliest = self.pages.iter().map(|page| page.earliest).min().unwrap_or(Moment::MAX);
            return None;
        };
        for position in (number * PAGE..self.len.min((number + 1) * PAGE)).rev() {
            if self.at(position).until <= now {
                self.remove(position);
            }
        }
        if let Some(page) = self.pages.get_mut(number) {
            page.earliest = page.keys.iter().map(|key| key.until).min().expect("no page is empty");
        }
        Some(number)
    }

    /// Whether there are fewer keys than this, if need be after a little sweeping.
    pub fn sweep_below(&mut self, count: usize, now: Moment) -> bool {
        let mut before = usize::MAX;
        for _ in 0..MOST_SWEEPS {
            if self.len < count {
                break;
            }
            let Some(swept) = self.sweep(before, now) else { break };
            before = swept;
        }
        self.len < count
    }

    pub fn still(&self) -> StillKeys {
        StillKeys(self.pages.iter().map(|page| page.keys.clone()).collect())
    }

    fn at(&self, position: usize) -> &Remembered {
        &self.pages[position / PAGE].keys[position % PAGE]
    }

    fn find(&self, key: u128) -> Option<usize> {
        let (shard, wanted) = Slot::of(key, 0);
        let is_it = |slot: &Slot| slot.part == wanted.part && self.at(slot.position as usize).key() == key;
        self.index[shard].find(wanted.hash(), is_it).map(|slot| slot.position as usize)
    }

    fn replace(&mut self, position: usize, new: Remembered) {
        let page = &mut self.pages[position / PAGE];
        page.earliest = page.earliest.min(new.until);
        Arc::make_mut(&mut page.keys)[position % PAGE] = new;
    }

    /// The last key takes its place.
    fn remove(&mut self, position: usize) {
        self.len -= 1;
        let last = *self.at(self.len);
        let (shard, gone) = Slot::of(self.at(position).key(), position);
        let table = &mut self.index[shard];
        table.find_entry(gone.hash(), |it| it.position == gone.position).ok().expect("each key has a slot").remove();
        if table.len() * 4 < table.capacity() {
            table.shrink_to_fit(Slot::hash);
        }
        if position < self.len {
            let (shard, moved) = Slot::of(last.key(), self.len);
            let slot = self.index[shard].find_mut(moved.hash(), |it| it.position == moved.position);
            slot.expect("each key has a slot").position = gone.position;
            self.replace(position, last);
        }
        match self.len % PAGE {
            0 => self.pages.truncate(self.len / PAGE),
            rest => Arc::make_mut(&mut self.pages[self.len / PAGE].keys).truncate(rest),
        }
    }
}
