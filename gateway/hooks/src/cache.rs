//! Where compiled plugins are kept when there is no data directory.

use std::{
    env,
    fs::{self, DirBuilder, Permissions},
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

const OWNER_ONLY: u32 = 0o700;
const OTHERS_WRITE: u32 = 0o022;
const STICKY: u32 = 0o1000;

/// `None`, with a warning, if there is no folder that is this user's alone: what it holds is run as native code.
pub fn user_cache() -> Option<PathBuf> {
    let private = |base: PathBuf| {
        let folder = base.join("sortyard/compiled");
        make_private(&folder).with_context(|| format!("cannot use {}", folder.display()))
    };
    let warn = |error: &_| tracing::warn!("plugins will be compiled at each start: {error:#}");
    base().and_then(private).inspect_err(warn).ok()
}

fn base() -> Result<PathBuf> {
    let absolute = |variable| env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    let home = || absolute("HOME").filter(|home| home.is_dir()).map(|home| home.join(".cache"));
    absolute("XDG_CACHE_HOME").or_else(home).context("there is no home folder; set XDG_CACHE_HOME to an absolute path")
}

/// Gives the path without links, so that the folders which were checked are the ones that are used.
fn make_private(folder: &Path) -> Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(OWNER_ONLY).create(folder)?;
    let (folder, user) = (folder.canonicalize()?, rustix::process::geteuid().as_raw());
    for path in folder.ancestors() {
        let (metadata, is_above) = (path.metadata()?, path != folder);
        ensure!(metadata.uid() == user || (is_above && metadata.uid() == 0), "another user owns {}", path.display());
        // In a sticky folder, such as /tmp, nobody can replace what is another's.
        let guarded = metadata.mode() & OTHERS_WRITE == 0 || (is_above && metadata.mode() & STICKY != 0);
        ensure!(guarded, "other users can write to {}", path.display());
    }
    // What wasmtime makes inside follows the umask, so it must be out of others' reach.
    let mode = folder.metadata()?.mode() & 0o777;
    if mode & !OWNER_ONLY != 0 {
        fs::set_permissions(&folder, Permissions::from_mode(mode & OWNER_ONLY))?;
    }
    Ok(folder)
}
