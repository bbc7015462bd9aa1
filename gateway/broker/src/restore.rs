//! Makes a data directory from what [`Engine::backup`](crate::engine::Engine::backup) wrote.

use std::{
    io::{self, Read},
    path::Path,
    sync::Arc,
};

use crate::{
    audit::{Audit, Findings},
    disk::{self, Cursor, Directory, Disk, FileName},
    journal::seal,
};

/// Unpacks a backup into a new or empty directory, and verifies it.
pub fn restore(archive: impl Read, dir: &Path) -> io::Result<Findings> {
    restore_on(archive, Arc::new(Directory::create(dir)?))
}

pub(crate) fn restore_on(archive: impl Read, disk: Arc<dyn Disk>) -> io::Result<Findings> {
    if !disk.list()?.is_empty() {
        return Err(io::Error::new(
            io::ErrorKind::AlreadyExists,
            "it already holds a gateway's data; name a new directory",
        ));
    }
    let outcome = unpack(archive, &*disk).and_then(|()| Audit::of(&disk));
    if outcome.is_err() {
        disk.list()?.iter().try_for_each(|(name, _)| disk.remove(name))?;
    }
    outcome.map(|audit| audit.findings)
}

fn unpack(archive: impl Read, disk: &dyn Disk) -> io::Result<()> {
    let not_a_backup =
        |cause: &dyn std::fmt::Display| io::Error::other(format!("this is not a whole sortyard backup: {cause}"));
    let mut is_whole = false;
    for entry in tar::Archive::new(archive).entries()? {
        let entry = entry.map_err(|_| not_a_backup(&"it is cut short, or is not a tar archive"))?;
        let path = entry.path()?.to_string_lossy().into_owned();
        let name = FileName::parse(&path).ok_or_else(|| not_a_backup(&format_args!("it holds {path:?}")))?;
        let mut entry = io::BufReader::with_capacity(1 << 20, entry);
        disk::install(disk, &name, |file| io::copy(&mut entry, &mut Cursor::new(file)).map(drop))?;
        is_whole = name == FileName::Seal && seal::read(disk).is_ok();
    }
    if is_whole { Ok(()) } else { Err(not_a_backup(&"it is cut short")) }
}
