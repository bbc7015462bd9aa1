use std::{
    fs::File,
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use crate::terminal::output_error;

/// Standard output, or a file that only its owner can read and that gets its name only once it is whole.
pub enum Output {
    Standard(io::Stdout),
    File(BufWriter<NamedTempFile>, PathBuf),
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

impl Output {
    pub fn open(path: &Path) -> Result<Self> {
        if super::is_standard(path) {
            return Ok(Self::Standard(io::stdout()));
        }
        anyhow::ensure!(!path.exists(), "{} already exists; name a new file, or - for standard output", path.display());
        let draft =
            NamedTempFile::new_in(folder_of(path)).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self::File(BufWriter::with_capacity(1 << 20, draft), path.into()))
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        match self {
            Self::Standard(out) => out.write_all(bytes).map_err(output_error),
            Self::File(out, path) => out.write_all(bytes).with_context(|| format!("cannot write {}", path.display())),
        }
    }

    pub fn finish(self) -> Result<()> {
        match self {
            Self::Standard(mut out) => out.flush().map_err(output_error),
            Self::File(out, path) => keep(out, &path).with_context(|| format!("cannot write {}", path.display())),
        }
    }
}

fn keep(out: BufWriter<NamedTempFile>, path: &Path) -> io::Result<()> {
    let draft = out.into_inner()?;
    draft.as_file().sync_all()?;
    draft.persist_noclobber(path)?;
    File::open(folder_of(path))?.sync_all()
}
