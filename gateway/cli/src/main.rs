//! The sortyard binary: the gateway itself, and the commands that work with one.

mod api;
mod client;
mod config;
mod demo;
mod plugin;
mod rabbitmq_import;
mod serve;
mod storage;
mod terminal;
mod token;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

const AS_IF_BY_SIGPIPE: u8 = 128 + 13;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// An HTTP-to-queue gateway with a durable broker inside.
#[derive(Parser)]
#[command(name = "sortyard", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the gateway
    Serve(serve::Flags),
    #[command(flatten)]
    Client(Box<client::Command>),
    #[command(flatten)]
    Storage(storage::Command),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Print a JSON Schema of the config file, for editors
    Schema,
    /// Make tokens
    #[command(subcommand)]
    Token(token::Command),
    /// Start a gateway with an example plugin, send it some orders, and keep serving
    Demo(demo::Args),
    /// Write, test and deploy plugins
    #[command(subcommand)]
    Plugin(plugin::Command),
}

#[tokio::main]
async fn main() -> ExitCode {
    match run(Cli::parse().command).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<terminal::OutputClosed>() => ExitCode::from(AS_IF_BY_SIGPIPE),
        Err(error) => {
            terminal::note(format_args!("sortyard: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Serve(flags) => serve::run(flags).await,
        Command::Storage(command) => storage::run(command).await,
        Command::Client(command) => client::run(*command).await,
        Command::Completions { shell } => print_completions(shell),
        Command::Schema => config::print_schema(),
        Command::Token(command) => token::run(command),
        Command::Demo(args) => demo::run(args).await,
        Command::Plugin(command) => plugin::run(command).await,
    }
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "sortyard", &mut script);
    terminal::print(String::from_utf8(script)?)
}
