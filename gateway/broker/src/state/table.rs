//! Entries by sequence number. Neighbours share a page, so the leases of one batch cost a step in the tree between them.

use std::ops::Index;

use imbl::OrdMap;
use triomphe::Arc;

use super::entry::{Entry, Seq};

const PAGE: Seq = u64::BITS as Seq;

/// A copy shares the pages.
#[derive(Clone, Default)]
pub struct Table {
    /// None is empty.
    pages: OrdMap<Seq, Arc<Page>>,
    len: usize,
}

#[derive(Clone)]
struct Page {
    /// A bit for each sequence number that has a slot.
    present: u64,
    /// An entry that is taken out leaves a gap, so that neither this nor putting it back moves its neighbours.
    slots: Vec<Option<Entry>>,
    filled: usize,
}

fn bit(seq: Seq) -> u64 {
    1 << (seq % PAGE)
}

impl Page {
    /// Where the slot is, or else where it would go.
    fn find(&self, seq: Seq) -> Result<usize, usize> {
        let before = (self.present & (bit(seq) - 1)).count_ones() as usize;
        if self.present & bit(seq) == 0 { Err(before) } else { Ok(before) }
    }

    /// Each slot's sequence number, counted from the start of the page.
    fn offsets(&self) -> impl Iterator<Item = Seq> + use<> {
        let present = self.present;
        (0..PAGE).filter(move |&offset| present & bit(offset) != 0)
    }

    fn close_gaps(&mut self) {
        let kept = self.offsets().zip(&self.slots).filter(|(_, slot)| slot.is_some());
        self.present = kept.map(|(offset, _)| bit(offset)).sum();
        self.slots.retain(Option::is_some);
        self.slots.shrink_to_fit();
    }
}

impl Table {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn get(&self, seq: Seq) -> Option<&Entry> {
        let page = self.pages.get(&(seq / PAGE))?;
        page.slots[page.find(seq).ok()?].as_ref()
    }

    /// Its sequence number must not be there yet.
    pub fn insert(&mut self, seq: Seq, entry: Entry) {
        self.len += 1;
        let Some(page) = self.pages.get_mut(&(seq / PAGE)).map(Arc::make_mut) else {
            self.pages.insert(seq / PAGE, Arc::new(Page { present: bit(seq), slots: vec![Some(entry)], filled: 1 }));
            return;
        };
        match page.find(seq) {
            Ok(index) => assert!(page.slots[index].replace(entry).is_none(), "the entry before it was taken out"),
            Err(index) => page.slots.insert(index, Some(entry)),
        }
        page.present |= bit(seq);
        page.filled += 1;
    }

    pub fn remove(&mut self, seq: Seq) -> Option<Entry> {
        let page = self.pages.get_mut(&(seq / PAGE))?;
        let index = page.find(seq).ok()?;
        let page = Arc::make_mut(page);
        let entry = page.slots[index].take()?;
        page.filled -= 1;
        if page.filled == 0 {
            self.pages.remove(&(seq / PAGE));
        } else if page.filled * 4 <= page.slots.capacity() {
            page.close_gaps();
        }
        self.len -= 1;
        Some(entry)
    }

    pub fn iter_from(&self, from: Seq) -> impl Iterator<Item = (Seq, Entry)> {
        let pages = self.pages.range(from / PAGE..).flat_map(|(&number, page)| {
            page.offsets()
                .zip(&page.slots)
                .filter_map(move |(offset, slot)| Some((number * PAGE + offset, slot.as_ref()?)))
        });
        pages.skip_while(move |&(seq, _)| seq < from).map(|(seq, entry)| (seq, entry.clone()))
    }
}

impl Index<Seq> for Table {
    type Output = Entry;

    fn index(&self, seq: Seq) -> &Entry {
        self.get(seq).expect("an index names only entries that are there")
    }
}
