//! Reads a segment's frames in order, and tells damage from the torn end that a crash leaves.

use std::{io, ops::Range};

use super::{
    checksum,
    frame::{self, FrameHeader, HEADER_BYTES},
    payload,
};
use crate::{
    disk::{DiskFile, FileName},
    fault::Fault,
};

const WINDOW_BYTES: usize = 1 << 20;

pub enum Found<'a> {
    /// With `intact` false, a payload is damaged but the records are good.
    Frame { header: FrameHeader, records: &'a [u8], intact: bool },
    /// Synced bytes in which no records can be read.
    Gap(Range<u32>),
}

impl Found<'_> {
    pub fn fault(&self, segment: u32) -> Option<Fault> {
        let problem = match self {
            Self::Frame { intact: true, .. } => return None,
            Self::Frame { header, .. } => {
                format!("a message in the commit at byte {} does not match its checksum", header.offset)
            }
            Self::Gap(range) => format!(
                "bytes {} to {} were synced, and are cut off or do not match their checksums",
                range.start, range.end
            ),
        };
        Some(Fault::new(FileName::Segment(segment), problem))
    }
}

pub struct Scan<'a> {
    window: Window<'a>,
    salt: u64,
    /// After the last frame that was read.
    pub offset: u32,
    /// `None` where the frame before is not known.
    pub chain: Option<u32>,
    /// How much of the segment is known to have been synced.
    pub synced: u32,
    /// Frames from here on do not count.
    limit: u32,
    /// What a crash left unfinished, once the end has been reached.
    pub torn: Range<u32>,
}

impl<'a> Scan<'a> {
    pub fn new(
        file: &'a dyn DiskFile,
        salt: u64,
        offset: u32,
        chain: Option<u32>,
        synced: u32,
        limit: u32,
    ) -> io::Result<Self> {
        let window = Window { file, length: file.length()?, start: 0, bytes: Vec::new() };
        Ok(Self { window, salt, offset, chain, synced, limit, torn: 0..0 })
    }

    pub fn next(&mut self) -> io::Result<Option<Found<'_>>> {
        let start = self.offset;
        if start >= self.limit {
            return Ok(None);
        }
        let found = FrameHeader::decode(self.window.get(start, HEADER_BYTES)?, start, self.salt);
        let found = found.filter(|(header, _)| self.chain.is_none_or(|chain| chain == header.previous));
        let (records_good, intact) = match found {
            Some((header, _)) => self.check(&header)?,
            None => (false, false),
        };
        let next = if intact { None } else { self.look_ahead(found.map(|(header, _)| header.end()))? };
        if !intact && self.synced <= start {
            return Ok(None);
        }
        if let (Some((header, sum)), true) = (found, records_good) {
            (self.offset, self.chain, self.synced) = (header.end(), Some(sum), self.synced.max(header.synced));
            let records = self.window.get(header.end() - header.record_bytes, header.record_bytes)?;
            return Ok(Some(Found::Frame { header, records, intact }));
        }
        (self.offset, self.chain) = (next.unwrap_or(self.synced).min(self.synced), None);
        Ok(Some(Found::Gap(start..self.offset)))
    }

    /// Whether the records are good, and whether the payloads are too.
    fn check(&mut self, header: &FrameHeader) -> io::Result<(bool, bool)> {
        let content = self.window.get(header.offset + HEADER_BYTES, header.payload_bytes + header.record_bytes)?;
        let Some((payloads, records)) = content.split_at_checked(header.payload_bytes as usize) else {
            return Ok((false, false));
        };
        let records_good = records.len() == header.record_bytes as usize && checksum(records, 0) == header.record_sum;
        let good = payload::walk(payloads).take_while(|payload| payload.body().is_some());
        let walked = good.fold((0, 0), |(bytes, sum), it| (bytes + it.length(), frame::fold(sum, it.sum())));
        Ok((records_good, records_good && walked == (payloads.len(), header.payload_sum)))
    }

    /// Finds the next header. Later frames may also show that this one had been synced.
    fn look_ahead(&mut self, own_end: Option<u32>) -> io::Result<Option<u32>> {
        let mut next = None;
        self.torn = self.offset..own_end.unwrap_or(self.offset);
        let mut base = self.offset + 1;
        while base < self.limit && (next.is_none() || self.synced <= self.offset) {
            let bytes = self.window.get(base, WINDOW_BYTES as u32)?;
            let Some(step) = bytes.len().checked_sub(HEADER_BYTES as usize - 1).filter(|&step| step > 0) else { break };
            let headers =
                bytes.windows(HEADER_BYTES as usize).zip(base..self.limit).filter(|(bytes, at)| bytes[0] == *at as u8);
            for (header, _) in headers.filter_map(|(bytes, at)| FrameHeader::decode(bytes, at, self.salt)) {
                next.get_or_insert(header.offset);
                self.synced = self.synced.max(header.synced);
            }
            base = base.saturating_add(step as u32);
        }
        Ok(next)
    }
}

struct Window<'a> {
    file: &'a dyn DiskFile,
    length: u64,
    start: u64,
    bytes: Vec<u8>,
}

impl Window<'_> {
    /// Fewer bytes than asked for if the file ends first.
    fn get(&mut self, offset: u32, count: u32) -> io::Result<&[u8]> {
        let start = u64::from(offset).min(self.length);
        let end = (start + u64::from(count)).min(self.length);
        if start < self.start || end > self.start + self.bytes.len() as u64 {
            self.bytes.resize((end - start).max(WINDOW_BYTES as u64).min(self.length - start) as usize, 0);
            if self.file.read_at(&mut self.bytes, start)? < self.bytes.len() {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            self.start = start;
        }
        Ok(&self.bytes[(start - self.start) as usize..(end - self.start) as usize])
    }
}
