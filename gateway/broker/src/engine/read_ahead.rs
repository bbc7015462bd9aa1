//! Priorities and order keys scatter a backlog's reads, and a lone consumer would wait for each. So its next batch
//! is read while it works on this one. Several consumers overlap each other's reads anyway.

use sortyard_model::Name;

use super::Engine;
use crate::journal::fetch::{Fetch, Part};

const MOST_BYTES: usize = 1 << 20;

impl Engine {
    /// For a queue from which `count` messages have just been leased. This blocks.
    pub fn read_ahead(&self, queue: &Name, count: usize) {
        let Some(fetch) = self.next_of_lone_consumer(queue, count) else { return };
        // Damage is left for the receive to report.
        let read = fetch.places.iter().zip(fetch.read(Part::Whole));
        let messages = read.filter_map(|(place, message)| Some((place.position, message.ok()?))).collect();
        self.ledger.lock().pins.recent.add_read_ahead(messages);
    }

    fn next_of_lone_consumer(&self, queue: &Name, count: usize) -> Option<Fetch> {
        let mut ledger = self.lock().ok()?;
        let ledger = &mut *ledger;
        let queue = ledger.state.queue(ledger.state.id_of(queue).ok()?);
        let (mut fetch, mut bytes) = (Fetch::default(), 0);
        let next = (queue.index.leases.len() <= count).then(|| queue.deliverable(ledger.now.moment).take(count))?;
        for place in next.map(|(_, entry)| entry.place).filter(|place| place.position < ledger.durable) {
            bytes += place.extent();
            if bytes > MOST_BYTES {
                break;
            }
            ledger.pins.add(&mut fetch, place);
        }
        Some(fetch)
    }
}
