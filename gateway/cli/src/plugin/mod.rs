//! `sortyard plugin`: from a new project to a tested plugin in a gateway.

mod deploy;
mod project;
mod remote;
mod samples;
mod scaffold;
mod test;

use std::path::PathBuf;

use anyhow::Result;
use clap::Subcommand;

use crate::terminal;

#[derive(Subcommand)]
pub enum Command {
    /// Make a plugin project in a new folder
    New(scaffold::Args),
    /// Build a project's .wasm file
    Build {
        /// The project's folder
        #[arg(default_value = ".")]
        project: PathBuf,
    },
    /// Run a plugin over sample messages, with no gateway
    Test(test::Args),
    /// Upload a plugin, and swap it in or run it as a shadow
    Deploy(deploy::Args),
    /// List a gateway's plugins
    List(remote::Output),
    /// Show a plugin's settings, versions, failures and shadow
    Inspect(remote::Named),
    /// Return to the version before
    Rollback(remote::Named),
    /// Make the shadow version the live one
    Promote(remote::Named),
    /// Stop the shadow version
    DropShadow(remote::Named),
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::New(args) => scaffold::run(&args),
        Command::Build { project } => terminal::print(project::Project::open(&project)?.build()?.display()),
        Command::Test(args) => test::run(args).await,
        Command::Deploy(args) => deploy::run(args).await,
        Command::List(output) => remote::list(&output).await,
        Command::Inspect(named) => remote::inspect(&named).await,
        Command::Rollback(named) => remote::change(&named, reqwest::Method::POST, "rollback").await,
        Command::Promote(named) => remote::change(&named, reqwest::Method::POST, "promote").await,
        Command::DropShadow(named) => remote::change(&named, reqwest::Method::DELETE, "shadow").await,
    }
}
