//! Plugins' modules, each in a file of its own.

use std::io;

use bytes::Bytes;
use sortyard_model::{Error, Result};

use super::Engine;
use crate::{
    disk::{self, Disk, FileName, storage_error},
    journal::blocks,
    replay::triage,
};

/// A module that no change has referred to after this long never will be.
const UPLOAD_MILLIS: u64 = 600_000;

pub fn read_module(disk: &dyn Disk, name: &FileName) -> io::Result<Bytes> {
    blocks::read_single(&*disk.open(name)?)
}

fn file_name(sha256: &str) -> Result<FileName> {
    FileName::parse(&FileName::Module(sha256.into()).to_string())
        .ok_or_else(|| Error::invalid("a module's hash is in hex"))
}

impl Engine {
    pub fn put_module(&self, sha256: &str, wasm: &Bytes) -> Result<()> {
        let (name, _alone) = (file_name(sha256)?, self.module_files.lock());
        let mut ledger = self.lock()?;
        let (now, is_referred) = (ledger.now.moment, ledger.state.topology.modules().contains(sha256));
        ledger.uploads.insert(sha256.into(), now);
        let room = ledger.check_room(wasm.len());
        drop(ledger);
        // A config file's plugins are put at each start, which has to work on a full disk too.
        if is_referred && read_module(&*self.disk, &name).is_ok_and(|stored| stored == wasm) {
            return Ok(());
        }
        room?;
        disk::install(&*self.disk, &name, |file| file.write_at(&[&blocks::single(wasm)], 0)).map_err(storage_error)
    }

    pub fn module(&self, sha256: &str) -> Result<Bytes> {
        let name = file_name(sha256)?;
        Ok(triage(&name, read_module(&*self.disk, &name)).map_err(storage_error)??)
    }

    pub(super) fn remove_unused_modules(&self, files: &[(FileName, u64)]) -> io::Result<()> {
        let Some(_alone) = self.module_files.try_lock() else { return Ok(()) };
        let mut ledger = self.lock_anyway();
        let (now, referred) = (ledger.now.moment, ledger.state.topology.modules());
        ledger.uploads.retain(|_, since| now < *since + UPLOAD_MILLIS);
        let is_unused = |name: &&FileName| matches!(name, FileName::Module(hash) if !referred.contains(hash) && !ledger.uploads.contains_key(hash));
        let unused: Vec<_> = files.iter().map(|(name, _)| name).filter(is_unused).collect();
        drop(ledger);
        if !unused.is_empty() {
            self.durably(|_| ()).map_err(io::Error::other)?;
        }
        unused.into_iter().try_for_each(|name| self.disk.remove(name))
    }
}
