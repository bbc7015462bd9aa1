//! A segment's header, and the handle that keeps its file.

use std::{
    io,
    sync::{Arc, OnceLock},
};

use serde::{Deserialize, Serialize};

use super::blocks;
use crate::disk::{Disk, DiskFile, File, FileName};

/// Frames start here, after the header.
pub const FIRST_OFFSET: u32 = 64;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SegmentHeader {
    pub number: u32,
    /// Where the segment before it ends. All of that was synced before this one was made.
    pub previous_end: u32,
}

impl SegmentHeader {
    pub fn write(&self, file: &dyn DiskFile) -> io::Result<()> {
        let mut bytes = blocks::single(self);
        bytes.resize(FIRST_OFFSET as usize, 0);
        file.write_at(&[&bytes], 0)
    }

    pub fn read(file: &dyn DiskFile, number: u32) -> io::Result<Self> {
        let header: Self = blocks::read_single(file)?;
        if header.number == number { Ok(header) } else { Err(blocks::damaged("its header names another segment")) }
    }
}

/// Whoever holds one keeps the segment from being freed. The file is opened on first use.
pub struct Segment {
    pub number: u32,
    disk: Arc<dyn Disk>,
    file: OnceLock<File>,
}

impl Segment {
    pub fn new(disk: Arc<dyn Disk>, number: u32) -> Self {
        Self { number, disk, file: OnceLock::new() }
    }

    pub fn file(&self) -> io::Result<&File> {
        match self.file.get() {
            Some(file) => Ok(file),
            None => self.disk.open_direct(&FileName::Segment(self.number)).map(|file| self.file.get_or_init(|| file)),
        }
    }
}
