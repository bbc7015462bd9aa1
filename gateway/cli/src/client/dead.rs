//! `sortyard dead`

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde_json::json;
use sortyard_model::{Cause, Name, State};

use super::{Common, listing::Listing, message::Message, word};
use crate::terminal::{self, Consent, Unit};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List a queue's dead letters, with why each died
    List {
        queue: Name,
        /// Show at most this many
        #[arg(short = 'n', long, default_value_t = 50)]
        limit: usize,
    },
    /// Show a dead letter in full, with its history
    Show { queue: Name, id: String },
    /// Send dead letters back, with fresh attempts
    Redrive(Redrive),
    /// Delete all of a queue's dead letters
    Purge {
        queue: Name,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
struct Redrive {
    queue: Name,
    /// The dead letters' ids
    #[arg(value_name = "ID", required_unless_present = "all")]
    ids: Vec<String>,
    /// All of them, or all that --cause, --key and --limit leave
    #[arg(long, conflicts_with = "ids")]
    all: bool,
    /// Only those that died so: rejected, expired, overflow or exhausted
    #[arg(long, value_parser = word::<Cause>)]
    cause: Option<Cause>,
    /// Only those with this routing key
    #[arg(short, long)]
    key: Option<String>,
    /// At most this many
    #[arg(short = 'n', long)]
    limit: Option<u64>,
    /// Into this queue, not their own
    #[arg(long, value_name = "QUEUE")]
    into: Option<Name>,
}

pub async fn run(Args { action, common }: Args) -> Result<()> {
    let api = common.api()?;
    let dead = |queue| Listing { api: &api, queue, state: State::Dead, json: common.json };
    match &action {
        Action::List { queue, limit } => dead(queue).print(*limit).await,
        Action::Show { queue, id } => show(&dead(queue), id).await,
        Action::Redrive(choice) => redrive(&dead(&choice.queue), choice).await,
        Action::Purge { queue, consent } => dead(queue).purge(*consent).await,
    }
}

/// Shows every dead letter with the id, as a redrive would move every one.
async fn show(dead: &Listing<'_>, id: &str) -> Result<()> {
    let spinner = terminal::progress("Searched", Unit::Messages, None);
    let mut found = 0;
    let visit = |json: &str| {
        spinner.inc(1);
        let message = Message::read(json)?;
        if message.id != id {
            return Ok(());
        }
        found += 1;
        spinner.suspend(|| if dead.json { terminal::print(terminal::safe_json(json)) } else { message.print_in_full() })
    };
    dead.each(usize::MAX, visit).await?;
    ensure!(found > 0, "queue {:?} has no dead letter with the id {id:?}", dead.queue);
    Ok(())
}

async fn redrive(dead: &Listing<'_>, Redrive { ids, all, cause, key, limit, into, .. }: &Redrive) -> Result<()> {
    let mut choice = json!({ "cause": cause, "key": key, "limit": limit, "into": into });
    if *all {
        choice["all"] = true.into();
    } else {
        choice["ids"] = json!(ids);
    }
    let moved = dead.redrive(choice).await?;
    let named = ids.iter().collect::<BTreeSet<_>>().len() as u64;
    ensure!(
        moved >= named.min(limit.unwrap_or(u64::MAX)),
        "queue {:?} has no such dead letter for {} of the ids",
        dead.queue,
        named - moved
    );
    Ok(())
}
