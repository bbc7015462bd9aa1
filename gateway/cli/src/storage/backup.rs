use std::{
    io::{self, IsTerminal},
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use indicatif::HumanBytes;
use reqwest::Method;

use super::{DataDir, damage, is_standard, open_input, output::Output};
use crate::{
    api::{Api, Connection},
    terminal::{Unit, note, progress},
};

#[derive(clap::Args)]
pub struct Backup {
    /// A new file for the tar archive; - is standard output
    file: PathBuf,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
pub struct Restore {
    /// What `sortyard backup` wrote; - is standard input
    file: PathBuf,
    #[command(flatten)]
    dir: DataDir,
}

pub async fn backup(Backup { file, connection }: Backup) -> Result<()> {
    ensure!(!(is_standard(&file) && io::stdout().is_terminal()), "a backup is not text; redirect it, or name a file");
    let (api, mut out) = (Api::new(&connection)?, Output::open(&file)?);
    let mut archive = api.send(api.request(Method::GET, &["v1", "backup"])).await?;
    let bar = progress("copying", Unit::Bytes, None);
    while let Some(chunk) = archive.chunk().await.context("the backup broke off; the gateway's log may say why")? {
        out.write(&chunk)?;
        bar.inc(chunk.len() as u64);
    }
    out.finish()?;
    bar.finish_and_clear();
    note(format_args!("backed up {}", HumanBytes(bar.position())));
    Ok(())
}

pub fn restore(Restore { file, dir }: Restore) -> Result<()> {
    let (dir, (archive, length)) = (dir.path()?, open_input(&file)?);
    let bar = progress("restoring", Unit::Bytes, length);
    let findings = sortyard_broker::restore(bar.wrap_read(archive), &dir);
    drop(bar);
    damage::report(
        &dir,
        &findings.with_context(|| format!("cannot restore {} into {}", file.display(), dir.display()))?,
    )
}
