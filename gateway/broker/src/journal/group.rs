//! What has arrived since the last write, and who waits for it.

use std::ops::Range;

use bytes::Bytes;
use serde::Serialize;

use super::{
    Position,
    frame::{self, HEADER_BYTES},
    payload::{Encoded, Place},
    segment::FIRST_OFFSET,
    waiters::Waiters,
};

/// Becomes one frame. Its place is fixed when it is opened, so payloads know theirs before they are written.
#[derive(Default)]
pub struct Group {
    pub start: Position,
    pub runs: Vec<Run>,
    pub payload_bytes: u32,
    pub payload_sum: u32,
    pub records: Vec<u8>,
    pub awaiting_write: Waiters,
    pub awaiting_sync: Waiters,
    /// Whether to sync even if nobody waits for it.
    pub must_sync: bool,
}

/// Payloads that follow each other, both in the journal and in the buffer that they were encoded into.
#[derive(Clone)]
pub struct Run {
    pub start: Position,
    pub buffer: Bytes,
    pub range: Range<usize>,
    /// Acks that are to come for them.
    pub awaited: usize,
}

impl Run {
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.range.clone()]
    }
}

impl Group {
    /// The group that follows a journal which ends at `end`.
    pub fn after(end: Position, segment_bytes: u32) -> Self {
        let start = match end.offset {
            offset if offset == 0 || offset >= segment_bytes => {
                Position { segment: end.segment + 1, offset: FIRST_OFFSET }
            }
            _ => end,
        };
        Self { start, ..Self::default() }
    }

    /// `buffer` is what the payload was encoded into, and `awaited` is the number of queues that are about to deliver it.
    pub fn add_payload(&mut self, buffer: &Bytes, payload: &Encoded, awaited: usize) -> Place {
        let position = Position { offset: self.start.offset + HEADER_BYTES + self.payload_bytes, ..self.start };
        match self.runs.last_mut() {
            Some(last) if last.buffer.as_ptr() == buffer.as_ptr() && last.range.end == payload.range.start => {
                (last.range.end, last.awaited) = (payload.range.end, last.awaited + awaited);
            }
            _ => self.runs.push(Run { start: position, buffer: buffer.clone(), range: payload.range.clone(), awaited }),
        }
        self.payload_bytes += payload.range.len() as u32;
        self.payload_sum = frame::fold(self.payload_sum, payload.sum);
        Place { position, ..payload.place }
    }

    pub fn add_record(&mut self, record: &impl Serialize) {
        super::append(record, &mut self.records);
    }

    pub fn payloads(&self) -> impl Iterator<Item = &[u8]> {
        self.runs.iter().map(Run::bytes)
    }

    /// Of the frame; 0 if there is nothing to write.
    pub fn bytes(&self) -> u32 {
        match self.payload_bytes + self.records.len() as u32 {
            0 => 0,
            content => HEADER_BYTES + content,
        }
    }

    pub fn end(&self) -> Position {
        Position { offset: self.start.offset + self.bytes(), ..self.start }
    }

    /// One with payloads always does, so whoever has waited for the next group's write may hand them out.
    pub fn needs_sync(&self) -> bool {
        self.must_sync || self.payload_bytes > 0 || self.awaiting_sync.len() > 0
    }

    pub fn is_idle(&self) -> bool {
        self.bytes() == 0 && !self.needs_sync() && self.awaiting_write.len() == 0
    }

    pub fn fail(&mut self, error: &sortyard_model::Error) {
        self.awaiting_write.answer(&Err(error.clone()));
        self.awaiting_sync.answer(&Err(error.clone()));
    }
}
