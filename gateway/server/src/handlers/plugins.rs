use serde::{Deserialize, Serialize};
use sortyard_model::{
    Hook, Name, PluginFailure, PluginReport, PluginSettings, PluginVersion, Result, ShadowReport, Topology, parse,
};
use utoipa::{IntoParams, ToSchema};

use super::{
    document::Document,
    topology::{Deleted, Force},
};
use crate::{
    access::Right,
    answer::{self, Response},
    call::Call,
};

pub(crate) type PluginDocument = Document<Plugin, PluginSettings>;

/// `version`, `sha256` and `hooks` are the live version's.
#[derive(Serialize, ToSchema)]
pub(crate) struct Plugin {
    name: Name,
    version: u32,
    sha256: String,
    hooks: Vec<Hook>,
    /// The live one, then those that rollbacks return to.
    versions: Vec<PluginVersion>,
    shadow: Option<PluginVersion>,
    shadow_results: Option<ShadowReport>,
    /// Newest first.
    failures: Vec<PluginFailure>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Plugins {
    plugins: Vec<PluginDocument>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub(crate) struct Upload {
    /// Run it beside the live version, deciding nothing.
    #[serde(default)]
    shadow: bool,
    /// `config`, `timeout` and `memory` as a JSON object. They replace the plugin's in the same step.
    settings: Option<String>,
}

pub(crate) async fn list(call: Call) -> Result<Response> {
    let topology = call.pipeline().topology();
    let seen = topology.plugins.keys().filter(|name| call.caller.may(Right::Read, Some(name)));
    call.listing(&Plugins { plugins: seen.map(|name| document(&call, &topology, name)).collect::<Result<_>>()? })
}

pub(crate) async fn get(call: Call) -> Result<Response> {
    show(&call, &call.pipeline().topology())
}

pub(crate) async fn upload(mut call: Call) -> Result<Response> {
    let Upload { shadow, settings } = call.query()?;
    let settings = settings.map(|json| parse::json(json.as_bytes()).map_err(|error| error.within("settings")));
    let settings = settings.transpose()?;
    let wasm = call.body(call.limits().plugin).await?;
    show(&call, &*call.pipeline().upload_plugin(call.name(), wasm, shadow, settings.as_ref()).await?)
}

pub(crate) async fn patch(mut call: Call) -> Result<Response> {
    let patch = call.document().await?;
    let edited = call.pipeline().edit_plugin(call.name(), |record| {
        PluginDocument::patched(&record.settings, &patch).map(|settings| record.settings = settings)
    });
    show(&call, &*edited.await?)
}

pub(crate) async fn delete(call: Call) -> Result<Response> {
    let Force { force } = call.query()?;
    call.pipeline().edit(|topology| topology.plugin_deletion(call.name(), force)).await?;
    answer::json(&Deleted { deleted: call.name().clone() })
}

pub(crate) async fn roll_back(call: Call) -> Result<Response> {
    show(&call, &*call.pipeline().roll_back_plugin(call.name()).await?)
}

pub(crate) async fn promote(call: Call) -> Result<Response> {
    show(&call, &*call.pipeline().promote_shadow(call.name()).await?)
}

pub(crate) async fn drop_shadow(call: Call) -> Result<Response> {
    show(&call, &*call.pipeline().drop_shadow(call.name()).await?)
}

fn show(call: &Call, topology: &Topology) -> Result<Response> {
    answer::json(&document(call, topology, call.name())?)
}

fn document(call: &Call, topology: &Topology, name: &Name) -> Result<PluginDocument> {
    let record = topology.plugin(name)?;
    let PluginVersion { version, sha256, hooks, .. } = record.live.clone();
    let PluginReport { failures, shadow_results } = call.pipeline().plugin_report(name);
    let versions = [&record.live].into_iter().chain(&record.earlier).cloned().collect();
    let shadow = record.shadow.clone();
    let facts = Plugin { name: name.clone(), version, sha256, hooks, versions, shadow, shadow_results, failures };
    Ok(Document { facts, settings: record.settings.clone() })
}
