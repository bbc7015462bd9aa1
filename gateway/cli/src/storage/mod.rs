//! The commands that check, copy and move stored data.

mod backup;
mod damage;
mod output;
mod transfer;

use std::{
    fs::{File, Metadata},
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use crate::serve::Flags;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check every byte that a stopped gateway's data directory needs
    Verify(DataDir),
    /// Save all that is intact in a damaged data directory, and list what is not
    Repair(DataDir),
    /// Copy a running gateway's messages, topology, plugins and dedup keys into one file
    Backup(backup::Backup),
    /// Make a new data directory from a backup
    Restore(backup::Restore),
    /// Write one queue's messages as NDJSON, with their due times, attempts and history
    Export(transfer::Export),
    /// Take in exported messages, or a RabbitMQ's definitions
    Import(transfer::Import),
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Verify(dir) => damage::verify(&dir.path()?),
        Command::Repair(dir) => damage::repair(&dir.path()?),
        Command::Backup(args) => backup::backup(args).await,
        Command::Restore(args) => backup::restore(args),
        Command::Export(args) => transfer::export(args).await,
        Command::Import(args) => transfer::import(args).await,
    }
}

/// Found as `serve` finds it.
#[derive(clap::Args)]
pub struct DataDir {
    /// The data directory [default: ./sortyard-data]
    #[arg(long, env = "SORTYARD_DATA", value_name = "DIR")]
    data: Option<PathBuf>,
    /// A config file that names the data directory
    #[arg(short, long, env = "SORTYARD_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
}

impl DataDir {
    fn path(self) -> Result<PathBuf> {
        let config = self.config.filter(|_| self.data.is_none());
        Ok(Flags { data: self.data, config, ..Flags::default() }.config()?.data_dir())
    }
}

/// `-` stands for standard input or output.
fn is_standard(file: &Path) -> bool {
    file.as_os_str() == "-"
}

/// With its length, if that is known.
fn open_input(file: &Path) -> Result<(Box<dyn Read + Send>, Option<u64>)> {
    if is_standard(file) {
        return Ok((Box::new(std::io::stdin()), None));
    }
    let input = File::open(file).with_context(|| format!("cannot read {}", file.display()))?;
    let length = input.metadata().ok().filter(Metadata::is_file).map(|metadata| metadata.len());
    Ok((Box::new(input), length))
}
