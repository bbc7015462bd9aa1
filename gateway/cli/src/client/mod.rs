//! The commands that are clients of the public API, and `check`, which `apply` builds on.

mod apply;
mod check;
mod consume;
mod dead;
mod diff;
mod explain;
mod listing;
mod message;
mod publish;
pub mod queues;
mod tail;

use anyhow::Result;
use reqwest::{Method, RequestBuilder};
use sortyard_model::{Name, Node};

use crate::api::{Api, Connection};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Publish messages from arguments, files or standard input
    Publish(publish::Args),
    /// Take messages from a queue: print them, or run a command for each
    Consume(consume::Args),
    /// Watch messages arrive, without taking them
    Tail(tail::Args),
    /// List queues with their backlogs, or work on one
    Queues(queues::Args),
    /// List, show, redrive or purge dead letters
    Dead(dead::Args),
    /// Show where a message would go and why, storing nothing
    Explain(explain::Args),
    /// Apply a config file to a running gateway, showing the changes first
    Apply(apply::Args),
    /// Check a config file, without a gateway
    Check(check::Args),
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Publish(args) => publish::run(args).await,
        Command::Consume(args) => consume::run(args).await,
        Command::Tail(args) => tail::run(args).await,
        Command::Queues(args) => queues::run(args).await,
        Command::Dead(args) => dead::run(args).await,
        Command::Explain(args) => explain::run(args).await,
        Command::Apply(args) => apply::run(args).await,
        Command::Check(args) => check::run(args).await,
    }
}

#[derive(clap::Args)]
struct Common {
    /// Print JSON for scripts, one document a line
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

impl Common {
    fn api(&self) -> Result<Api> {
        Api::new(&self.connection)
    }
}

/// An exchange and a queue may share a name, so the kind is always said.
#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Entry {
    /// The exchange
    #[arg(short, long, value_name = "NAME")]
    exchange: Option<Name>,
    /// The queue, with no exchange in between
    #[arg(short, long, value_name = "NAME")]
    queue: Option<Name>,
}

impl Entry {
    fn node(&self) -> Node {
        Node::one_of(self.exchange.clone(), self.queue.clone()).expect("clap asks for exactly one")
    }

    fn request(&self, api: &Api, method: Method, action: &str) -> RequestBuilder {
        let node = self.node();
        api.request(method, &["v1", &format!("{}s", node.kind()), node.name(), action])
    }
}

fn post_to_queue(api: &Api, queue: &Name, action: &str) -> RequestBuilder {
    api.request(Method::POST, &["v1", "queues", queue, action])
}

/// Reads a word as the API spells it, such as a state or a cause.
fn word<T: serde::de::DeserializeOwned>(text: &str) -> sortyard_model::Result<T> {
    sortyard_model::parse::document(serde_json::Value::from(text))
}
