//! Makes a data directory ready to be written to: a new one, or one as a crash or a failed sync left it.

use std::{io, ops::Range, sync::Arc};

use sortyard_model::{Error, HashKey, Topology};

use crate::{
    checkpoint::{Head, Snapshot},
    clock::Now,
    disk::{self, Disk, DiskFile, FileName},
    journal::{Position, Tip, blocks, frame::HEADER_BYTES, seal},
    replay::{self, Replayed},
    state::State,
};

/// A creation that a crash cut short is begun again.
pub fn create_if_new(disk: &dyn Disk, key: HashKey, now: Now) -> io::Result<()> {
    for (name, _) in disk.list()? {
        let is_used = match name {
            FileName::Seal | FileName::Segment(_) => true,
            FileName::Checkpoint(_) => {
                !replay::read_checkpoint_head(disk, &name).is_ok_and(|head| head.tip == Tip::default())
            }
            _ => false,
        };
        if is_used {
            return Ok(());
        }
    }
    let state = State::new(Arc::new(Topology::new(key)), 0);
    Snapshot::of(&state, Head { time: now, ..Head::default() }).install(disk, 0)?;
    seal::create(disk, Position::default())
}

/// Refuses damage. All that it returns is durable.
pub fn recover(disk: &dyn Disk, trusted: Option<Position>) -> io::Result<Replayed> {
    // What is about to be relied on may so far have its name only in memory.
    disk.sync_names()?;
    let replayed = Replayed::read(disk, trusted)?;
    if let Some(fault) = replayed.faults.first() {
        return Err(io::Error::new(io::ErrorKind::InvalidData, Error::from(fault.clone())));
    }
    for fault in &replayed.spare_faults {
        tracing::warn!(%fault, "a copy of the checkpoint is damaged; it is written again from the other");
    }
    if trusted.is_none() {
        replayed
            .files
            .keys()
            .filter(|name| matches!(name, FileName::Draft(_)))
            .try_for_each(|name| disk.remove(name))?;
    }
    let name = FileName::Segment(replayed.head.tip.position.segment);
    if !replayed.torn.is_empty() {
        let aside = FileName::Aside(Box::new(name.clone()), replayed.head.time.wall.0);
        let kept = disk.open(&name).and_then(|file| read_range(&*file, &replayed.torn));
        let kept =
            kept.and_then(|bytes| disk::install(disk, &aside, |file| file.write_at(&[&blocks::single(&bytes)], 0)));
        let bytes = replayed.torn.len();
        tracing::warn!(file = %aside, bytes, kept = kept.is_ok(), "set aside a last commit that was unfinished and never acknowledged");
    }
    let end = replayed.head.tip.position.offset;
    let has_leftovers = replayed.files.get(&name).is_some_and(|&length| length > end.into());
    if has_leftovers || !replayed.unproven.is_empty() {
        let file = disk.open(&name)?;
        // After a failed sync these pages read well and count as clean, yet are not on the disk.
        file.write_at(&[&read_range(&*file, &replayed.unproven)?], replayed.unproven.start.into())?;
        if has_leftovers {
            // What follows was never acknowledged, and no later crash may bring it back. After a failed sync the disk
            // may hold a whole frame here even if none can be read.
            file.write_at(&[&[0; HEADER_BYTES as usize]], end.into())?;
        }
        file.sync()?;
    }
    Ok(replayed)
}

/// Less if the file ends first.
pub fn read_range(file: &dyn DiskFile, range: &Range<u32>) -> io::Result<bytes::Bytes> {
    let mut bytes = vec![0; u64::from(range.end).min(file.length()?).saturating_sub(range.start.into()) as usize];
    file.read_at(&mut bytes, range.start.into())?;
    Ok(bytes.into())
}
