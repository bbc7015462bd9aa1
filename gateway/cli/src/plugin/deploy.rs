//! `plugin deploy`.

use std::path::PathBuf;

use anyhow::Result;
use reqwest::Method;
use sortyard_model::{Name, PluginSettings};

use super::{
    project::module_at,
    remote::{Output, Plugin},
    samples::{Samples, SettingFlags},
};
use crate::{
    api::{Api, Problem},
    terminal::{self, Unit},
};

#[derive(clap::Args)]
pub struct Args {
    /// A project's folder, which is built first, or a .wasm file
    #[arg(default_value = ".")]
    plugin: PathBuf,
    /// Its name in the gateway [default: the folder's or file's]
    #[arg(short, long)]
    name: Option<Name>,
    /// Run it beside the live version, with that one's settings, deciding nothing
    #[arg(long, conflicts_with_all = ["settings", "config", "timeout", "memory"])]
    shadow: bool,
    /// Replace config, timeout and memory with those that this TOML file has, such as a samples.toml
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,
    #[command(flatten)]
    flags: SettingFlags,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args) -> Result<()> {
    let api = Api::new(&args.output.connection)?;
    let file = args.settings.as_deref().map(Samples::read).transpose()?;
    let built = module_at(&args.plugin)?;
    let path = ["v1", "plugins", args.name.as_ref().unwrap_or(&built.name)];
    let mut request = api.request(Method::PUT, &path).query(&[("shadow", args.shadow)]);
    // They go with the module, so that no message meets the one without the other.
    if file.is_some() || !args.flags.is_empty() {
        let mut settings = current_settings(&api, &path).await?;
        file.inspect(|file| file.apply(&mut settings));
        args.flags.apply(&mut settings);
        request = request.query(&[("settings", serde_json::to_string(&settings)?)]);
    }
    let spinner = terminal::progress("uploading and compiling", Unit::Time, None);
    let document = api.json(request.body(built.wasm)).await?;
    drop(spinner);
    args.output.show(document, Plugin::print_summary)
}

async fn current_settings(api: &Api, path: &[&str]) -> Result<PluginSettings> {
    match api.json::<Plugin>(api.request(Method::GET, path)).await {
        Ok(Plugin { config, timeout, memory, .. }) => Ok(PluginSettings { config, timeout, memory }),
        Err(error) if Problem::is(&error, "not_found") => Ok(Default::default()),
        Err(error) => Err(error),
    }
}
