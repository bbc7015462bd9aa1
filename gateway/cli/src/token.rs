use anyhow::Result;
use sortyard_model::{Name, random_bytes};
use sortyard_server::Grant;

use crate::terminal;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a secret. With a name, print the token's table for the config file
    New {
        name: Option<Name>,
        /// A right: admin, metrics, read, read:NAME, publish:NAME or consume:NAME. NAME may end in *
        #[arg(long, value_name = "RIGHT", requires = "name", value_parser = checked_grant)]
        allow: Vec<String>,
    },
}

fn checked_grant(text: &str) -> sortyard_model::Result<String> {
    text.parse::<Grant>().map(|_| text.into())
}

pub fn run(Command::New { name, allow }: Command) -> Result<()> {
    let secret = format!("sy_{}", hex::encode(random_bytes::<24>()));
    let Some(name) = name else { return terminal::print(secret) };
    anyhow::ensure!(!allow.is_empty(), "say what the token may do, such as --allow publish:orders or --allow admin");
    let table = serde_json::json!({ "tokens": { name.as_str(): { "secret": secret, "allow": allow } } });
    terminal::print(toml::to_string(&table)?.trim_end())
}
