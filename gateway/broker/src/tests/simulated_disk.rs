//! A disk that keeps only the promises of POSIX: what is not synced may be lost, torn at any sector, or kept.

use std::{collections::BTreeMap, io, sync::Arc};

use parking_lot::{Mutex, MutexGuard};

use crate::disk::{Disk, DiskFile, File, FileName};

const SECTOR: usize = 512;

#[derive(Clone)]
pub struct SimulatedDisk(Arc<Mutex<Volume>>);

#[derive(Clone)]
pub struct Volume {
    random: fastrand::Rng,
    inodes: Vec<Inode>,
    names: BTreeMap<FileName, usize>,
    durable_names: BTreeMap<FileName, usize>,
    /// Each takes away one name, gives one, or both at once.
    name_changes: Vec<(Option<FileName>, Option<FileName>, usize)>,
    /// The process dies at this many changes from now.
    pub dies_in: Option<u32>,
    /// One change in this many fails.
    pub fails_one_in: Option<u32>,
    pub capacity: u64,
    pub sabotage: Option<Sabotage>,
}

/// A kind of sync that silently does nothing, as if the broker had left it out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sabotage {
    Journal,
    Drafts,
    Names,
}

#[derive(Clone, Default)]
struct Inode {
    cached: Vec<u8>,
    durable: Vec<u8>,
    dirty: Vec<(usize, Vec<u8>)>,
}

struct Handle(SimulatedDisk, usize);

fn write_into(bytes: &mut Vec<u8>, offset: usize, data: &[u8]) {
    bytes.resize(bytes.len().max(offset + data.len()), 0);
    bytes[offset..][..data.len()].copy_from_slice(data);
}

impl Inode {
    /// Either way the pages count as clean afterwards, as they do in Linux after a failed sync.
    fn write_back(&mut self, mut survives: impl FnMut() -> bool) {
        for (offset, data) in self.dirty.drain(..) {
            let (first, rest) = data.split_at(data.len().min(SECTOR - offset % SECTOR));
            let mut at = offset;
            for sector in [first].into_iter().chain(rest.chunks(SECTOR)) {
                if survives() {
                    write_into(&mut self.durable, at, sector);
                }
                at += sector.len();
            }
        }
    }
}

impl SimulatedDisk {
    pub fn new(seed: u64) -> Self {
        let (inodes, names, durable_names, name_changes, dies_in, fails_one_in, sabotage) = Default::default();
        let (random, capacity) = (fastrand::Rng::with_seed(seed), 1 << 40);
        Self(Arc::new(Mutex::new(Volume {
            random,
            inodes,
            names,
            durable_names,
            name_changes,
            dies_in,
            fails_one_in,
            capacity,
            sabotage,
        })))
    }

    pub fn volume(&self) -> MutexGuard<'_, Volume> {
        self.0.lock()
    }

    pub fn copy(&self) -> Self {
        Self(Arc::new(Mutex::new(self.volume().clone())))
    }
}

impl Volume {
    pub fn is_dead(&self) -> bool {
        self.dies_in == Some(0)
    }

    pub fn cut_power(&mut self) {
        let odds = [0.0, 0.5, 0.9, 1.0][self.random.usize(..4)];
        for (old, new, inode) in self.name_changes.drain(..) {
            if self.random.bool() {
                self.durable_names.retain(|name, &mut linked| Some(name) != old.as_ref() || linked != inode);
                self.durable_names.extend(new.map(|name| (name, inode)));
            }
        }
        self.names = self.durable_names.clone();
        for inode in &mut self.inodes {
            let (before, after) = (inode.durable.len(), inode.cached.len());
            inode.write_back(|| self.random.f64() < odds);
            match self.random.u8(..4) {
                0 => inode.durable.resize(before, 0),
                1 => inode.durable.resize(after, 0),
                _ => {}
            }
            inode.cached.clone_from(&inode.durable);
        }
    }

    pub fn used(&self) -> u64 {
        self.names.values().map(|&inode| self.inodes[inode].cached.len() as u64).sum()
    }

    /// Changes a file behind the broker's back.
    pub fn damage(&mut self, name: &FileName, edit: impl FnOnce(&mut Vec<u8>)) {
        let inode = &mut self.inodes[self.names[name]];
        edit(&mut inode.cached);
        inode.durable.clone_from(&inode.cached);
    }

    fn attempt(&mut self) -> io::Result<()> {
        self.dies_in = self.dies_in.map(|left| left.saturating_sub(1));
        if self.is_dead() {
            return Err(io::Error::other("the process is gone"));
        }
        if self.fails_one_in.is_some_and(|odds| self.random.u32(..odds) == 0) {
            return Err(if self.random.bool() {
                io::ErrorKind::StorageFull.into()
            } else {
                io::Error::other("the device failed")
            });
        }
        Ok(())
    }

    fn grow(&self, inode: usize, length: usize) -> io::Result<()> {
        match length.saturating_sub(self.inodes[inode].cached.len()) as u64 {
            more if more > 0 && self.used() + more > self.capacity => Err(io::ErrorKind::StorageFull.into()),
            _ => Ok(()),
        }
    }

    fn relink(&mut self, old: &FileName, new: Option<&FileName>) -> io::Result<()> {
        self.attempt()?;
        let inode = self.names.remove(old).ok_or(io::ErrorKind::NotFound)?;
        self.names.extend(new.map(|name| (name.clone(), inode)));
        self.name_changes.push((Some(old.clone()), new.cloned(), inode));
        Ok(())
    }
}

impl Disk for SimulatedDisk {
    fn create(&self, name: &FileName) -> io::Result<File> {
        let mut volume = self.volume();
        volume.attempt()?;
        let inode = volume.inodes.len();
        volume.inodes.push(Inode::default());
        volume.names.insert(name.clone(), inode);
        volume.name_changes.push((None, Some(name.clone()), inode));
        Ok(Arc::new(Handle(self.clone(), inode)))
    }

    fn open(&self, name: &FileName) -> io::Result<File> {
        Ok(Arc::new(Handle(self.clone(), *self.volume().names.get(name).ok_or(io::ErrorKind::NotFound)?)))
    }

    fn list(&self) -> io::Result<Vec<(FileName, u64)>> {
        let volume = self.volume();
        Ok(volume.names.iter().map(|(name, &inode)| (name.clone(), volume.inodes[inode].cached.len() as u64)).collect())
    }

    fn rename(&self, from: &FileName, to: &FileName) -> io::Result<()> {
        self.volume().relink(from, Some(to))
    }

    fn remove(&self, name: &FileName) -> io::Result<()> {
        self.volume().relink(name, None)
    }

    fn sync_names(&self) -> io::Result<()> {
        let mut volume = self.volume();
        volume.attempt()?;
        if volume.sabotage != Some(Sabotage::Names) {
            volume.durable_names = volume.names.clone();
            volume.name_changes.clear();
        }
        Ok(())
    }

    fn available(&self) -> io::Result<u64> {
        let volume = self.volume();
        Ok(volume.capacity.saturating_sub(volume.used()))
    }
}

impl DiskFile for Handle {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        io::Read::read(&mut self.0.volume().inodes[self.1].cached.get(offset as usize..).unwrap_or_default(), buffer)
    }

    fn read_cached_at(&self, buffer: &mut [u8], offset: u64) -> Option<usize> {
        self.read_at(buffer, offset).ok()
    }

    fn write_at(&self, pieces: &[&[u8]], offset: u64) -> io::Result<()> {
        let (mut volume, mut data, offset) = (self.0.volume(), pieces.concat(), offset as usize);
        if volume.is_dead() {
            return volume.attempt();
        }
        volume.grow(self.1, offset + data.len())?;
        let outcome = volume.attempt();
        if outcome.is_err() {
            let end = volume.random.usize(..=offset + data.len()) / SECTOR * SECTOR;
            data.truncate(end.saturating_sub(offset));
        }
        if !data.is_empty() {
            write_into(&mut volume.inodes[self.1].cached, offset, &data);
            volume.inodes[self.1].dirty.push((offset, data));
        }
        outcome
    }

    fn sync(&self) -> io::Result<()> {
        let mut volume = self.0.volume();
        let outcome = volume.attempt();
        let skipped = match volume.names.iter().find(|(_, inode)| **inode == self.1) {
            Some((FileName::Segment(_), _)) => volume.sabotage == Some(Sabotage::Journal),
            Some((FileName::Draft(_), _)) => volume.sabotage == Some(Sabotage::Drafts),
            _ => false,
        };
        if !skipped && !volume.is_dead() {
            let Volume { inodes, random, .. } = &mut *volume;
            let inode = &mut inodes[self.1];
            inode.write_back(|| outcome.is_ok() || random.bool());
            inode.durable.resize(inode.cached.len(), 0);
        }
        outcome
    }

    fn length(&self) -> io::Result<u64> {
        Ok(self.0.volume().inodes[self.1].cached.len() as u64)
    }

    fn resize(&self, length: u64) -> io::Result<()> {
        let mut volume = self.0.volume();
        volume.attempt()?;
        volume.grow(self.1, length as usize)?;
        volume.inodes[self.1].cached.resize(length as usize, 0);
        Ok(())
    }
}
