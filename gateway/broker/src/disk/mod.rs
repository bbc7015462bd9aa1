//! The one way to the data directory, so that tests can lose, tear and reorder what was not synced.

#[cfg(target_os = "linux")]
mod direct;
mod directory;
mod names;

use std::{io, sync::Arc};

pub use directory::Directory;
pub use names::FileName;
use sortyard_model::{Code, Error};

pub type File = Arc<dyn DiskFile>;

pub trait Disk: Send + Sync {
    /// Empties the file if it exists.
    fn create(&self, name: &FileName) -> io::Result<File>;

    fn open(&self, name: &FileName) -> io::Result<File>;

    /// Past the page cache, for appending and for reading what is wanted once. A write may turn what follows it into zeros, up to a block.
    fn open_direct(&self, name: &FileName) -> io::Result<File> {
        self.open(name)
    }

    /// The broker's files, sorted, with their lengths.
    fn list(&self) -> io::Result<Vec<(FileName, u64)>>;

    fn rename(&self, from: &FileName, to: &FileName) -> io::Result<()>;

    fn remove(&self, name: &FileName) -> io::Result<()>;

    /// Makes creations, renames and removals durable.
    fn sync_names(&self) -> io::Result<()>;

    fn available(&self) -> io::Result<u64>;
}

pub trait DiskFile: Send + Sync {
    /// Fills the buffer unless the file ends first, and says how much it read.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;

    /// Like `read_at`, or `None` if that would have to wait for the device.
    fn read_cached_at(&self, buffer: &mut [u8], offset: u64) -> Option<usize>;

    fn write_at(&self, pieces: &[&[u8]], offset: u64) -> io::Result<()>;

    /// Lengthens a file of length `from`, with bytes that are really written.
    fn add_zeros(&self, from: u64, count: usize) -> io::Result<()> {
        self.write_at(&[&vec![0; count]], from)
    }

    fn sync(&self) -> io::Result<()>;

    fn length(&self) -> io::Result<u64>;

    /// Cuts the file, or claims space for it, to this length.
    fn resize(&self, length: u64) -> io::Result<()>;
}

/// Writes a file under a draft name and gives it its own once it is whole and synced.
pub fn install(
    disk: &dyn Disk,
    name: &FileName,
    write: impl FnOnce(&dyn DiskFile) -> io::Result<()>,
) -> io::Result<()> {
    let draft = name.draft();
    let file = disk.create(&draft)?;
    let outcome = write(&*file).and_then(|()| file.sync()).and_then(|()| disk.rename(&draft, name));
    if outcome.is_err() {
        // Space matters most when writes fail. A draft that stays is removed at the next start.
        let _ = disk.remove(&draft);
    }
    outcome.and_then(|()| disk.sync_names())
}

/// Reads or writes a file from its start.
pub struct Cursor<'a> {
    file: &'a dyn DiskFile,
    pub offset: u64,
}

impl<'a> Cursor<'a> {
    pub fn new(file: &'a dyn DiskFile) -> Self {
        Self { file, offset: 0 }
    }
}

impl io::Read for Cursor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}

impl io::Write for Cursor<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write_at(&[bytes], self.offset)?;
        self.offset += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge)
}

pub fn disk_full() -> Error {
    Code::DiskFull
        .because("the data directory has no room for this; consume or purge messages, free space, or raise `max_disk`")
}

pub fn storage_error(error: io::Error) -> Error {
    if is_full(&error) { disk_full() } else { Code::BackendUnavailable.because(format!("storage failed: {error}")) }
}
