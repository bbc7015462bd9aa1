//! Segments and checkpoints, written past the page cache. Filling that cache costs more CPU than all else that is
//! done for a message, and a backlog would push out of it what other programs need.

use std::{fs, io, num::NonZeroU64, os::unix::fs::FileExt};

use parking_lot::Mutex;
use rustix::fs::{Advice, fadvise};

use super::DiskFile;

/// Direct reads and writes are whole blocks, at an address that is a multiple of this too.
const BLOCK: usize = 4096;
/// The most that is written in one call.
const STRIDE: usize = 1 << 20;
/// A file that gets no longer writes needs no larger buffer.
const SHORT_STRIDE: usize = 192 << 10;
/// Shorter reads go through the page cache, whose reading ahead makes up for their size.
const LONG_READ: usize = 32 << 10;
/// Priorities and order keys scatter a backlog's reads, but the messages around one are wanted soon after it.
const NEIGHBOURHOOD: u64 = 64 << 10;

#[repr(align(4096))]
struct Blocks([u8; STRIDE]);

static ZEROS: Blocks = Blocks([0; STRIDE]);

pub struct DirectFile {
    cached: fs::File,
    direct: fs::File,
    staging: Mutex<Staging>,
}

#[derive(Default)]
struct Staging {
    bytes: Vec<u8>,
    /// Where the last write ended. The block that it ended in is at the start of the buffer.
    end: Option<u64>,
}

/// `length` bytes of the buffer that start on a block boundary. A buffer that is large enough keeps its content.
fn aligned(buffer: &mut Vec<u8>, length: usize) -> &mut [u8] {
    if buffer.len() < length + BLOCK {
        *buffer = vec![0; length + BLOCK];
    }
    let start = buffer.as_ptr().align_offset(BLOCK);
    &mut buffer[start..][..length]
}

impl DirectFile {
    /// Both are the same file.
    pub fn new(cached: fs::File, direct: fs::File) -> Self {
        Self { cached, direct, staging: Mutex::default() }
    }

    /// A short count ends the file, so there is no reading on from an offset that is not aligned.
    fn read_blocks(&self, blocks: &mut [u8], offset: u64) -> io::Result<usize> {
        Ok(rustix::io::retry_on_intr(|| rustix::io::pread(&self.direct, &mut *blocks, offset))?)
    }
}

impl DiskFile for DirectFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        if buffer.len() < LONG_READ {
            return DiskFile::read_at(&self.cached, buffer, offset);
        }
        let (mut bounce, mut filled) = (Vec::new(), 0);
        for piece in buffer.chunks_mut(STRIDE) {
            let skip = (offset as usize + filled) % BLOCK;
            let blocks = aligned(&mut bounce, (skip + piece.len()).next_multiple_of(BLOCK));
            let count =
                self.read_blocks(blocks, offset + filled as u64 - skip as u64)?.saturating_sub(skip).min(piece.len());
            piece[..count].copy_from_slice(&blocks[skip..][..count]);
            filled += count;
            if count < piece.len() {
                break;
            }
        }
        Ok(filled)
    }

    fn read_cached_at(&self, buffer: &mut [u8], offset: u64) -> Option<usize> {
        let count = (buffer.len() < LONG_READ).then(|| self.cached.read_cached_at(buffer, offset))?;
        if count.is_none() {
            // The kernel reads ahead only of reads that follow each other. Advice that fails costs only speed.
            let _ = fadvise(
                &self.cached,
                offset - offset % NEIGHBOURHOOD,
                NonZeroU64::new(NEIGHBOURHOOD),
                Advice::WillNeed,
            );
        }
        count
    }

    /// What follows the bytes within their last block becomes zeros.
    fn write_at(&self, pieces: &[&[u8]], offset: u64) -> io::Result<()> {
        let Staging { bytes, end } = &mut *self.staging.lock();
        let mut filled = offset as usize % BLOCK;
        let wanted = filled + pieces.iter().map(|piece| piece.len()).sum::<usize>();
        let stride = if wanted <= SHORT_STRIDE { SHORT_STRIDE } else { STRIDE };
        // A buffer that has to grow loses the block that it held.
        let held = end.take().filter(|_| bytes.len() >= stride + BLOCK);
        let blocks = aligned(bytes, stride);
        let mut start = offset - filled as u64;
        if held != Some(offset) && filled > 0 {
            let count = self.read_blocks(&mut blocks[..BLOCK], start)?;
            blocks[count..BLOCK].fill(0);
        }
        for mut piece in pieces.iter().copied() {
            while !piece.is_empty() {
                filled += io::Read::read(&mut piece, &mut blocks[filled..])?;
                if filled == stride {
                    self.direct.write_all_at(blocks, start)?;
                    (start, filled) = (start + stride as u64, 0);
                }
            }
        }
        blocks[filled..filled.next_multiple_of(BLOCK)].fill(0);
        self.direct.write_all_at(&blocks[..filled.next_multiple_of(BLOCK)], start)?;
        blocks.copy_within(filled - filled % BLOCK..filled, 0);
        *end = Some(start + filled as u64);
        Ok(())
    }

    /// A last block that has been begun is whole already. The staged one stays, so nothing has to be read again.
    fn add_zeros(&self, from: u64, count: usize) -> io::Result<()> {
        let [start, end] = [from, from + count as u64].map(|offset| offset.next_multiple_of(BLOCK as u64));
        let piece = |offset: u64| self.direct.write_all_at(&ZEROS.0[..STRIDE.min((end - offset) as usize)], offset);
        (start..end).step_by(STRIDE).try_for_each(piece)
    }

    fn sync(&self) -> io::Result<()> {
        self.direct.sync_data()
    }

    fn length(&self) -> io::Result<u64> {
        self.cached.length()
    }

    fn resize(&self, length: u64) -> io::Result<()> {
        self.staging.lock().end = None;
        self.cached.resize(length)
    }
}

#[cfg(test)]
mod tests {
    use crate::disk::{Directory, Disk, FileName};

    #[test]
    fn what_is_appended_in_any_sizes_reads_back_in_any_sizes() {
        let (folder, name, mut random) =
            (tempfile::tempdir().unwrap(), FileName::Segment(1), fastrand::Rng::with_seed(0));
        let disk = Directory::create(folder.path()).unwrap();
        disk.create(&name).unwrap();
        let (mut file, reader, mut all) =
            (disk.open_direct(&name).unwrap(), disk.open_direct(&name).unwrap(), Vec::new());
        for round in 0..120 {
            let mut bytes =
                vec![0; random.usize(1..[100, 10_000, 4096 * 2, 3 << 20][round % 3 + usize::from(round % 30 == 2)])];
            random.fill(&mut bytes);
            let (front, back) = bytes.split_at(random.usize(..bytes.len()));
            file.write_at(&[front, back], all.len() as u64).unwrap();
            all.extend(bytes);
            match round % 7 {
                0 => file = disk.open_direct(&name).unwrap(),
                1 => file.add_zeros(all.len() as u64, 9_000).unwrap(),
                _ => {}
            }
            for length in [random.usize(1..5_000), random.usize(1..3 << 20)] {
                let start = all.len().saturating_sub(length);
                let mut read = vec![1; all.len() - start];
                assert_eq!(reader.read_at(&mut read, start as u64).unwrap(), read.len());
                assert!(read == all[start..], "round {round}");
            }
        }
        assert_eq!(reader.read_at(&mut vec![0; 100_000], reader.length().unwrap() - 10).unwrap(), 10);
    }
}
