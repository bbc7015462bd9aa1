//! Keeps segments from being freed while payloads are read from them, away from the lock.

use std::{collections::BTreeMap, sync::Arc};

use sortyard_model::{MAX_ANSWER_BYTES, Reservation, Result};

use super::recent::Recent;
use crate::{
    disk::Disk,
    journal::{fetch::Fetch, payload::Place, segment::Segment},
};

/// Beyond this many, the files that nobody is reading are closed.
const MOST_OPEN: usize = 64;

#[derive(Clone)]
pub struct Pins {
    disk: Arc<dyn Disk>,
    segments: BTreeMap<u32, Arc<Segment>>,
    pub recent: Recent,
}

impl Pins {
    pub fn new(disk: Arc<dyn Disk>) -> Self {
        Self { disk, segments: BTreeMap::new(), recent: Recent::default() }
    }

    pub fn pin(&mut self, number: u32) -> Arc<Segment> {
        if self.segments.len() >= MOST_OPEN && !self.segments.contains_key(&number) {
            self.segments.retain(|_, segment| Arc::strong_count(segment) > 1);
        }
        self.segments.entry(number).or_insert_with(|| Arc::new(Segment::new(self.disk.clone(), number))).clone()
    }

    pub fn add(&mut self, fetch: &mut Fetch, place: Place) {
        if !fetch.segments.iter().rev().any(|segment| segment.number == place.position.segment) {
            fetch.segments.push(self.pin(place.position.segment));
        }
        match self.recent.take_read_ahead(&place) {
            Some(message) => drop(fetch.read_ahead.insert(place.position, message)),
            None => self.recall(fetch, place),
        }
        fetch.places.push(place);
    }

    /// Lets the fetch use what is in memory of this payload.
    pub fn recall(&self, fetch: &mut Fetch, place: Place) {
        if fetch.remembered(&place).is_none()
            && let Some((start, bytes, weight)) = self.recent.find(&place)
        {
            fetch.in_memory.insert(start, bytes);
            fetch.kept_bytes += weight;
        }
    }

    /// Forgets a segment that no entry needs, unless somebody is still reading it.
    pub fn release(&mut self, number: u32) -> bool {
        let unused = self.segments.get(&number).is_none_or(|segment| Arc::strong_count(segment) == 1);
        if unused {
            self.segments.remove(&number);
        }
        unused
    }
}

/// Gathers payloads for one answer, for as long as they fit in it and in the budget.
pub struct Fetcher {
    pub fetch: Fetch,
    pub reservation: Reservation,
}

impl Fetcher {
    pub fn new(reservation: Reservation) -> Self {
        Self { fetch: Fetch::default(), reservation }
    }

    /// False once the answer is full; an error if there is no memory even for the first.
    pub fn try_add(&mut self, pins: &mut Pins, place: Place) -> Result<bool> {
        if self.reservation.bytes() >= MAX_ANSWER_BYTES {
            return Ok(false);
        }
        match self.reservation.grow(place.extent()) {
            Ok(()) => pins.add(&mut self.fetch, place),
            Err(error) if self.fetch.places.is_empty() => return Err(error),
            Err(_) => return Ok(false),
        }
        Ok(true)
    }
}
