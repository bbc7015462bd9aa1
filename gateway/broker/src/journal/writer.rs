//! Writes and syncs frames, and moves on to new segments.

use std::{io, sync::Arc};

use sortyard_model::HashKey;

use super::{
    Position, Tip, checksum,
    frame::{self, FrameHeader},
    group::Group,
    seal,
    segment::{FIRST_OFFSET, SegmentHeader},
};
use crate::{
    clock::Now,
    disk::{self, Disk, File, FileName},
};

const MOST_ZEROS: usize = 1 << 20;

pub struct Writer {
    disk: Arc<dyn Disk>,
    key: HashKey,
    segment_bytes: u32,
    current: Option<Current>,
    seal: File,
    pub tip: Tip,
    pub synced: Position,
    seal_synced: Position,
    /// Freed segments, whose bytes are already there to be written over.
    pub spares: Vec<u32>,
}

struct Current {
    file: File,
    length: u64,
    salt: u64,
}

impl Writer {
    /// All up to `tip` has been synced.
    pub fn resume(
        disk: Arc<dyn Disk>,
        key: HashKey,
        segment_bytes: u32,
        tip: Tip,
        spares: Vec<u32>,
    ) -> io::Result<Self> {
        let Position { segment, offset } = tip.position;
        let current = (offset > 0)
            .then(|| Current::new(disk.open_direct(&FileName::Segment(segment))?, key, segment))
            .transpose()?;
        let seal = disk.open(&FileName::Seal)?;
        Ok(Self {
            disk,
            key,
            segment_bytes,
            current,
            seal,
            tip,
            synced: tip.position,
            seal_synced: Position::default(),
            spares,
        })
    }

    /// If it fails for want of space, it may be called again with the same group.
    pub fn write(&mut self, group: &Group, time: Now) -> io::Result<()> {
        if group.start.segment != self.tip.position.segment {
            self.begin_segment(group.start.segment)?;
        }
        let current = self.current.as_mut().expect("a segment has been begun");
        let header = FrameHeader {
            offset: group.start.offset,
            previous: self.tip.chain,
            synced: self.synced.offset,
            payload_bytes: group.payload_bytes,
            payload_sum: group.payload_sum,
            record_bytes: group.records.len() as u32,
            record_sum: checksum(&group.records, 0),
            time,
        };
        let (header_bytes, chain) = header.encode(current.salt);
        let pieces: Vec<_> =
            [&header_bytes[..]].into_iter().chain(group.payloads()).chain([&group.records[..]]).collect();
        current.file.write_at(&pieces, header.offset.into())?;
        current.length = current.length.max(header.end().into());
        self.tip = Tip { position: group.end(), chain };
        Ok(())
    }

    /// A sync that does not grow the file leaves the file system's own journal out of it, and takes about half as
    /// long. So while frames are small, zeros are written ahead for them: fewer for tiny ones, since the next calls
    /// wait meanwhile. They keep well within the `room` that publishers have, and so out of the reserve.
    pub fn grow_ahead(&mut self, frame_bytes: u32, room: u64) {
        let (end, frame_bytes) = (u64::from(self.tip.position.offset), frame_bytes as usize);
        if let Some(current) = self.current.as_mut().filter(|it| it.length < end + 2 * frame_bytes as u64) {
            let room = u64::from(self.segment_bytes).saturating_sub(current.length).min(room / 2) as usize;
            let zeros = (64 * frame_bytes).clamp(MOST_ZEROS / 4, MOST_ZEROS).min(room);
            // They are only for speed, so a failure is nobody's.
            if (1..zeros / 8).contains(&frame_bytes) && current.file.add_zeros(current.length, zeros).is_ok() {
                current.length += zeros as u64;
            }
        }
    }

    /// After a failure the kernel may call unwritten pages clean, so this writer must not be used again.
    pub fn sync(&mut self) -> io::Result<()> {
        if let Some(current) = self.current.as_ref().filter(|_| self.synced < self.tip.position) {
            current.file.sync()?;
            self.synced = self.tip.position;
            // A seal that lags proves less, and is never wrong.
            let _ = seal::write(&*self.seal, self.synced);
        }
        Ok(())
    }

    /// The seal, if it has moved since this was last asked, for the caller to sync without holding up commits.
    pub fn moved_seal(&mut self) -> Option<File> {
        (std::mem::replace(&mut self.seal_synced, self.synced) != self.synced).then(|| self.seal.clone())
    }

    /// The caller has synced the segment before it.
    fn begin_segment(&mut self, number: u32) -> io::Result<()> {
        assert_eq!(self.synced, self.tip.position, "a segment is synced before the next is begun");
        let (name, header) =
            (FileName::Segment(number), SegmentHeader { number, previous_end: self.tip.position.offset });
        match self.spares.pop().map(FileName::Spare) {
            Some(spare) => {
                let file = self.disk.open(&spare)?;
                header.write(&*file)?;
                file.sync()?;
                self.disk.rename(&spare, &name)?;
                self.disk.sync_names()?;
            }
            None => disk::install(&*self.disk, &name, |file| header.write(file))?,
        }
        self.current = Some(Current::new(self.disk.open_direct(&name)?, self.key, number)?);
        self.tip.position = Position { segment: number, offset: FIRST_OFFSET };
        self.synced = self.tip.position;
        Ok(())
    }
}

impl Current {
    fn new(file: File, key: HashKey, number: u32) -> io::Result<Self> {
        Ok(Self { length: file.length()?, file, salt: frame::salt(key, number) })
    }
}
