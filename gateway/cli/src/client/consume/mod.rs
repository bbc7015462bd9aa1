//! `sortyard consume`

mod exec;
mod inbox;
mod print;
mod stop;

use anyhow::Result;
use sortyard_model::{Name, Span};

use super::Common;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  sortyard consume jobs --drain > jobs.txt
  sortyard consume jobs --exec './resize.sh' --jobs 8

The command gets the body on its standard input, and MESSAGE_ID, MESSAGE_KEY, MESSAGE_ATTEMPT and MESSAGE_HEADERS
in its environment. Exit status 0 acks the message; any other is a failed attempt, which is retried.")]
pub struct Args {
    queue: Name,
    /// End after this many messages
    #[arg(short = 'n', long, value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// End when no message is ready, rather than wait for more
    #[arg(long)]
    drain: bool,
    /// Run this shell command for each message
    #[arg(long, value_name = "COMMAND", conflicts_with = "json")]
    exec: Option<String>,
    /// Commands to run at once
    #[arg(short, long, default_value_t = 1, requires = "exec", value_parser = clap::value_parser!(u16).range(1..=1_000))]
    jobs: u16,
    /// The exit status that makes a message a dead letter at once
    #[arg(long, value_name = "STATUS", requires = "exec", value_parser = clap::value_parser!(u8).range(1..))]
    reject_on: Option<u8>,
    /// The most messages to take in one request, when printing
    #[arg(long, default_value_t = 1_000, conflicts_with = "exec", value_parser = clap::value_parser!(u32).range(1..))]
    batch: u32,
    /// How soon others get the messages if this process dies. While it lives, leases are extended
    #[arg(long, value_name = "DURATION", default_value = "30s")]
    lease: Span,
    #[command(flatten)]
    common: Common,
}

pub async fn run(args: Args) -> Result<()> {
    let inbox = inbox::Inbox::new(args.common.api()?, args.queue.clone(), args.lease);
    let stop = stop::Stop::on_signals()?;
    match &args.exec {
        Some(command) => exec::run(&args, command, inbox, stop).await,
        None => print::run(&args, &inbox, &stop).await,
    }
}
