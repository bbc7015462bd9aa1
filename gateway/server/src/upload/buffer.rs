use bytes::Bytes;
use sortyard_model::{Code, Error, Reservation, Result, Size};

const BLOCK: usize = 256 << 10;

/// Grows with what has arrived, never with what was only announced. Its blocks are of one size, so the
/// allocator can give what one upload has freed to the next.
pub(super) struct Buffer {
    pub length: usize,
    most: Size,
    full: Vec<Vec<u8>>,
    last: Vec<u8>,
}

impl Buffer {
    pub fn new(most: Size) -> Self {
        Self { length: 0, most, full: Vec::new(), last: Vec::new() }
    }

    pub fn push(&mut self, mut chunk: &[u8], reservation: &mut Reservation) -> Result<()> {
        if self.length + chunk.len() > self.most.bytes() {
            return Err(too_large(self.most));
        }
        while !chunk.is_empty() {
            if self.last.len() == BLOCK {
                self.full.push(std::mem::take(&mut self.last));
            }
            let piece;
            (piece, chunk) = chunk.split_at(chunk.len().min(BLOCK - self.last.len()));
            self.length += piece.len();
            if self.last.len() + piece.len() > self.last.capacity() {
                let capacity = (2 * self.length).min(BLOCK).min(self.most.bytes() - self.full.len() * BLOCK);
                reservation.grow(capacity - self.last.capacity())?;
                self.last.reserve_exact(capacity - self.last.len());
            }
            self.last.extend_from_slice(piece);
        }
        Ok(())
    }

    pub fn finish(mut self) -> Bytes {
        if self.full.is_empty() {
            return self.last.into();
        }
        self.full.push(self.last);
        self.full.concat().into()
    }
}

pub(super) fn too_large(limit: Size) -> Error {
    Code::TooLarge.because(format!("the body is larger than the limit of {limit}"))
}
