//! Reads payloads out of segments, or out of the stretches of them that are still in memory.

use std::{collections::BTreeMap, io, sync::Arc};

use bytes::Bytes;
use foldhash::HashMap;
use sortyard_model::Message;

use super::{
    Position,
    payload::{self, Payload, Place},
    segment::Segment,
};
use crate::{
    disk::{File, FileName},
    fault::Fault,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Whole,
    WithoutBody,
}

/// Payloads to read, with their segments held.
#[derive(Default)]
pub struct Fetch {
    pub places: Vec<Place>,
    pub segments: Vec<Arc<Segment>>,
    /// Stretches of the journal that are still in memory, and where they start.
    pub in_memory: BTreeMap<Position, Bytes>,
    /// Of the buffers that those are part of.
    pub kept_bytes: usize,
    pub read_ahead: HashMap<Position, Message>,
}

/// Where a payload is in a stretch of the journal, if it is in it.
pub fn offset_in(start: Position, bytes: &[u8], place: &Place) -> Option<usize> {
    let offset = place.position.offset.checked_sub(start.offset)? as usize;
    (place.position.segment == start.segment && offset < bytes.len()).then_some(offset)
}

/// Damage, or a failure of the read that says nothing about the data.
#[derive(Debug)]
pub enum Unreadable {
    Damaged(Fault),
    Failed(String),
}

pub type Fetched = Vec<Result<Message, Unreadable>>;

impl Fetch {
    const MANY_PIECES: usize = 8;

    /// The stretch that holds this payload, and its offset there.
    pub fn remembered(&self, place: &Place) -> Option<(&Bytes, usize)> {
        let (start, bytes) = self.in_memory.range(..=place.position).next_back()?;
        offset_in(*start, bytes, place).map(|offset| (bytes, offset))
    }

    /// Whether the disk has to give them in many pieces.
    pub fn is_scattered(&self) -> bool {
        let apart =
            |pair: &&[Place]| !is_near(&pair[0], pair[0].extent(), &pair[1]) && self.remembered(&pair[1]).is_none();
        self.places.windows(2).filter(apart).nth(Self::MANY_PIECES).is_some()
    }

    pub fn read(&self, part: Part) -> Fetched {
        self.read_with(part, |file, buffer, offset| Some(file.read_at(buffer, offset)))
            .expect("a blocking read never declines")
    }

    /// `None` if it would have to wait for the device.
    pub fn read_cached(&self) -> Option<Fetched> {
        self.read_with(Part::Whole, |file, buffer, offset| file.read_cached_at(buffer, offset).map(Ok))
    }

    fn read_with(
        &self,
        part: Part,
        read: impl Fn(&File, &mut [u8], u64) -> Option<io::Result<usize>>,
    ) -> Option<Fetched> {
        let start = |place: &Place| place.position.offset as usize;
        let end = |place: &Place| start(place) + if part == Part::Whole { place.extent() } else { place.head_extent() };
        let adjacent = |a: &Place, b: &Place| is_near(a, end(a) - start(a), b);
        // Bodies are copied where a few would keep whole batches in memory.
        let wanted: usize = self.places.iter().map(|place| end(place) - start(place)).sum();
        let shares = self.kept_bytes <= 2 * wanted;
        let mut messages = Vec::with_capacity(self.places.len());
        let on_disk =
            |place: &Place| !self.read_ahead.contains_key(&place.position) && self.remembered(place).is_none();
        for run in self.places.chunk_by(|a, b| on_disk(a) && adjacent(a, b) && on_disk(b)) {
            if let Some(message) = self.read_ahead.get(&run[0].position) {
                messages.push(Ok(message.clone()));
                continue;
            }
            if let Some((stretch, offset)) = self.remembered(&run[0]) {
                let keep = |body| if shares { stretch.slice_ref(body) } else { Bytes::copy_from_slice(body) };
                messages.push(decode(Payload::unchecked(&stretch[offset..]), &run[0], part, |it| {
                    it.unchecked_body().map(keep)
                }));
                continue;
            }
            let base = start(&run[0]);
            let mut buffer = vec![0; run.iter().map(end).max().unwrap_or(base) - base];
            let segment = self.segments.iter().find(|segment| segment.number == run[0].position.segment);
            let count = match segment.expect("each place's segment is held").file() {
                Ok(file) => match read(file, &mut buffer, base as u64) {
                    Some(count) => count,
                    // A miss sets the kernel reading, so going on has all that is missing read side by side.
                    None => continue,
                },
                Err(error) => Err(error),
            };
            match count {
                Ok(count) => {
                    let buffer = Bytes::from(buffer).slice(..count);
                    let from = |place: &Place| buffer.get(start(place) - base..).unwrap_or_default();
                    let body = |payload: &Payload<'_>| payload.body().map(|body| buffer.slice_ref(body));
                    messages.extend(run.iter().map(|place| decode(Payload::starting(from(place)), place, part, body)));
                }
                Err(error) => messages.extend(run.iter().map(|place| Err(unreadable(place, &error)))),
            }
        }
        (messages.len() == self.places.len()).then_some(messages)
    }
}

/// Whether `next` follows these bytes of `place` closely enough for one call to read both.
fn is_near(place: &Place, bytes: usize, next: &Place) -> bool {
    const GAP: usize = 1024;
    let distance = next.position.offset.checked_sub(place.position.offset);
    place.position.segment == next.position.segment && distance.is_some_and(|distance| distance as usize <= bytes + GAP)
}

fn decode<'a>(
    payload: Option<Payload<'a>>,
    place: &Place,
    part: Part,
    body: impl FnOnce(&Payload<'a>) -> Option<Bytes>,
) -> Result<Message, Unreadable> {
    let message = payload.and_then(|payload| {
        let body = if part == Part::Whole { body(&payload)? } else { Bytes::new() };
        Some(Message { body, ..payload.without_body()? })
    });
    // The tag tells a payload from an intact older one that a lost write left in its place.
    message.filter(|message| payload::id_tag(&message.id) == place.id_tag).ok_or_else(|| {
        let problem =
            format!("the message at byte {} is cut short or does not match its checksum", place.position.offset);
        Unreadable::Damaged(Fault::new(FileName::Segment(place.position.segment), problem))
    })
}

fn unreadable(place: &Place, error: &io::Error) -> Unreadable {
    let file = FileName::Segment(place.position.segment);
    match error.kind() {
        io::ErrorKind::NotFound => Unreadable::Damaged(Fault::missing(file)),
        _ => Unreadable::Failed(format!("cannot read {file}: {error}")),
    }
}
