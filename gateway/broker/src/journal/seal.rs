//! A small file that says how far the journal has been synced. Without it, a damaged last commit would
//! look like one that a crash tore, and a missing last segment like one that was never made.

use std::io;

use super::{Position, blocks};
use crate::disk::{self, Disk, DiskFile, FileName};

/// It is written over in place, within one sector, which a disk writes whole or not at all.
pub fn write(file: &dyn DiskFile, synced: Position) -> io::Result<()> {
    file.write_at(&[&bytes(synced)], 0)
}

/// Always of the same length, so that the file's size never changes.
pub fn bytes(synced: Position) -> Vec<u8> {
    blocks::single(&[synced.segment, synced.offset].map(u32::to_le_bytes))
}

pub fn create(disk: &dyn Disk, synced: Position) -> io::Result<()> {
    disk::install(disk, &FileName::Seal, |file| write(file, synced))
}

pub fn read(disk: &dyn Disk) -> io::Result<Position> {
    let [segment, offset] = blocks::read_single::<[[u8; 4]; 2]>(&*disk.open(&FileName::Seal)?)?.map(u32::from_le_bytes);
    Ok(Position { segment, offset })
}
