//! The plugin commands that ask a gateway and show what it says.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use reqwest::Method;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use sortyard_model::{Hook, Name, PluginFailure, PluginVersion, ShadowReport, Size, Span};

use crate::{
    api::{Api, Connection},
    terminal::{self, Table, counted},
};

#[derive(clap::Args)]
pub struct Output {
    /// Print the gateway's answer as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    pub connection: Connection,
}

#[derive(clap::Args)]
pub struct Named {
    /// The plugin's name
    name: Name,
    #[command(flatten)]
    output: Output,
}

#[derive(Deserialize)]
pub struct Plugin {
    name: Name,
    version: u32,
    hooks: Vec<Hook>,
    pub config: BTreeMap<String, Value>,
    pub timeout: Span,
    pub memory: Size,
    versions: Vec<PluginVersion>,
    shadow: Option<PluginVersion>,
    shadow_results: Option<ShadowReport>,
    failures: Vec<PluginFailure>,
}

#[derive(Deserialize)]
struct Plugins {
    plugins: Vec<Plugin>,
}

impl Output {
    pub fn show<T: DeserializeOwned>(&self, document: Value, print: fn(&T) -> Result<()>) -> Result<()> {
        if self.json {
            return terminal::print_json(&document);
        }
        print(&serde_json::from_value(document).context("the answer is not a sortyard gateway's")?)
    }

    async fn ask(&self, method: Method, path: &[&str]) -> Result<Value> {
        let api = Api::new(&self.connection)?;
        api.json(api.request(method, &[&["v1", "plugins"], path].concat())).await
    }
}

pub async fn list(output: &Output) -> Result<()> {
    output.show(output.ask(Method::GET, &[]).await?, |Plugins { plugins }| {
        let mut table = Table::new(&["NAME", ">VERSION", ">SHADOW", "HOOKS", "LAST FAILURE"]);
        for plugin in plugins {
            let shadow = plugin.shadow.as_ref().map(|shadow| shadow.version.to_string()).unwrap_or_default();
            let failure = plugin.failures.first().map(|it| format!("{} at {}", it.cause, it.at)).unwrap_or_default();
            table.row([plugin.name.to_string(), plugin.version.to_string(), shadow, names(&plugin.hooks), failure]);
        }
        table.print()
    })
}

pub async fn inspect(Named { name, output }: &Named) -> Result<()> {
    output.show(output.ask(Method::GET, &[name]).await?, |plugin: &Plugin| {
        plugin.print_summary()?;
        plugin.print_settings()?;
        plugin.print_versions()?;
        plugin.print_failures()?;
        plugin.shadow_results.as_ref().map_or(Ok(()), print_comparison)
    })
}

pub async fn change(Named { name, output }: &Named, method: Method, action: &str) -> Result<()> {
    output.show(output.ask(method, &[name, action]).await?, Plugin::print_summary)
}

impl Plugin {
    pub fn print_summary(&self) -> Result<()> {
        let Self { name, version, hooks, .. } = self;
        terminal::print(format_args!("{name}: version {version} is live ({})", names(hooks)))?;
        self.shadow.iter().try_for_each(|PluginVersion { version, hooks, .. }| {
            terminal::print(format_args!("{name}: version {version} runs as its shadow ({})", names(hooks)))
        })
    }

    fn print_settings(&self) -> Result<()> {
        let mut table = section(&["SETTING", "VALUE"])?;
        table.row(["timeout".into(), self.timeout.to_string()]);
        table.row(["memory".into(), self.memory.to_string()]);
        self.config.iter().for_each(|(key, value)| table.row([format!("config.{key}"), value.to_string()]));
        table.print()
    }

    fn print_versions(&self) -> Result<()> {
        let mut table = section(&[">VERSION", "ROLE", "UPLOADED", ">BYTES", "SHA-256"])?;
        let kept = self.versions.iter().map(|it| (it, if it.version == self.version { "live" } else { "earlier" }));
        for (it, role) in self.shadow.iter().map(|shadow| (shadow, "shadow")).chain(kept) {
            table.row([&it.version.to_string(), role, &it.uploaded_at.to_string(), &it.size.to_string(), &it.sha256]);
        }
        table.print()
    }

    fn print_failures(&self) -> Result<()> {
        if self.failures.is_empty() {
            return Ok(());
        }
        let mut table = section(&["FAILED AT", ">VERSION", "HOOK", "CAUSE", "DETAIL"])?;
        for it in &self.failures {
            table.row([&it.at.to_string(), &it.version.to_string(), <&str>::from(it.hook), &it.cause, &it.detail]);
        }
        table.print()
    }
}

fn print_comparison(report: &ShadowReport) -> Result<()> {
    let ShadowReport { differed, skipped, live_micros, shadow_micros, differences, .. } = report;
    terminal::print(format_args!(
        "\nThe shadow differed in {differed} of {}, and skipped {skipped}.\n\
         A call takes the live version {live_micros:.1} µs and the shadow {shadow_micros:.1} µs.",
        counted(report.compared, "call")
    ))?;
    if differences.is_empty() {
        return Ok(());
    }
    let mut table = section(&["MESSAGE", "HOOK", "LIVE", "SHADOW"])?;
    differences.iter().for_each(|it| table.row([&it.message_id, <&str>::from(it.hook), &it.live, &it.shadow]));
    table.print()
}

fn section(headings: &[&str]) -> Result<Table> {
    terminal::print("").map(|()| Table::new(headings))
}

fn names(hooks: &[Hook]) -> String {
    hooks.iter().map(<&str>::from).collect::<Vec<_>>().join(", ")
}
