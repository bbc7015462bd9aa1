//! One group commit on disk: a header, the messages' payloads, then the records.

use sortyard_model::{HashKey, Timestamp};

use super::{checksum, word};
use crate::clock::Now;

pub const HEADER_BYTES: u32 = 48;

#[derive(Clone, Copy, Debug)]
pub struct FrameHeader {
    /// Its own place in the segment.
    pub offset: u32,
    /// The checksum of the header before it, so that a frame left from before a crash never passes as new.
    pub previous: u32,
    /// How much of this segment had been synced when it was written.
    pub synced: u32,
    pub payload_bytes: u32,
    pub payload_sum: u32,
    pub record_bytes: u32,
    pub record_sum: u32,
    pub time: Now,
}

/// Seeds header checksums, so that neither a reused file's old frames nor a message's body can pass as a frame.
pub fn salt(key: HashKey, segment: u32) -> u64 {
    key.hash(&[b"segment", &segment.to_le_bytes()]) as u64
}

impl FrameHeader {
    pub fn end(&self) -> u32 {
        self.offset + HEADER_BYTES + self.payload_bytes + self.record_bytes
    }

    /// The bytes, and their checksum.
    pub fn encode(&self, salt: u64) -> (Vec<u8>, u32) {
        let Self { offset, previous, synced, payload_bytes, payload_sum, record_bytes, record_sum, time } = *self;
        let mut bytes = Vec::with_capacity(HEADER_BYTES as usize);
        bytes.extend(
            [offset, previous, synced, payload_bytes, payload_sum, record_bytes, record_sum]
                .map(u32::to_le_bytes)
                .as_flattened(),
        );
        bytes.extend([time.moment, time.wall.0].map(u64::to_le_bytes).as_flattened());
        let sum = checksum(&bytes, salt);
        bytes.extend(sum.to_le_bytes());
        (bytes, sum)
    }

    /// The header that these bytes hold if they were found at `offset`, and its checksum.
    pub fn decode(bytes: &[u8], offset: u32, salt: u64) -> Option<(Self, u32)> {
        let bytes = bytes.get(..HEADER_BYTES as usize).filter(|bytes| word(bytes, 0) == offset)?;
        let [_, previous, synced, payload_bytes, payload_sum, record_bytes, record_sum] =
            std::array::from_fn(|at| word(bytes, at));
        let long = |at: usize| u64::from(word(bytes, at)) | u64::from(word(bytes, at + 1)) << 32;
        let time = Now { moment: long(7), wall: Timestamp(long(9)) };
        let sum = word(bytes, 11);
        offset.checked_add(HEADER_BYTES)?.checked_add(payload_bytes)?.checked_add(record_bytes)?;
        let header = Self { offset, previous, synced, payload_bytes, payload_sum, record_bytes, record_sum, time };
        (checksum(&bytes[..44], salt) == sum).then_some((header, sum))
    }
}

/// A frame's `payload_sum` folds the checksums that its payloads already have, so no body is hashed twice.
pub fn fold(sum: u32, payload_sum: u32) -> u32 {
    sum.wrapping_mul(0x9E37_79B1).wrapping_add(payload_sum)
}
