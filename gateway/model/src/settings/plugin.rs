use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Error, Hook, Result, Size, Span, Timestamp};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PluginSettings {
    /// What `host.config` reads: a string as it is, anything else as JSON text.
    pub config: BTreeMap<String, serde_json::Value>,
    /// CPU time for one call.
    pub timeout: Span,
    /// For one instance.
    pub memory: Size,
}

impl Default for PluginSettings {
    fn default() -> Self {
        Self { config: BTreeMap::new(), timeout: Span::from_millis(50), memory: Size::mib(64) }
    }
}

/// One uploaded `.wasm`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PluginVersion {
    pub version: u32,
    /// Lowercase hex. The back end stores the module under it.
    pub sha256: String,
    pub hooks: Vec<Hook>,
    pub size: u64,
    pub uploaded_at: Timestamp,
}

impl PluginVersion {
    pub fn first(sha256: String, hooks: Vec<Hook>, size: usize) -> Self {
        Self { version: 1, sha256, hooks, size: size as u64, uploaded_at: Timestamp::now() }
    }
}

/// All that the topology holds about a plugin.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PluginRecord {
    pub settings: PluginSettings,
    pub live: PluginVersion,
    /// Runs beside `live` and decides nothing.
    pub shadow: Option<PluginVersion>,
    /// What a rollback returns to, newest first.
    pub earlier: Vec<PluginVersion>,
    /// The highest number that a version has had.
    pub last_version: u32,
}

impl PluginRecord {
    pub fn new(live: PluginVersion) -> Self {
        Self {
            settings: PluginSettings::default(),
            last_version: live.version,
            live,
            shadow: None,
            earlier: Vec::new(),
        }
    }

    pub fn versions(&self) -> impl Iterator<Item = &PluginVersion> {
        [&self.live].into_iter().chain(&self.shadow).chain(&self.earlier)
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.settings.check()
    }
}

impl PluginSettings {
    pub fn check(&self) -> Result<()> {
        let Self { timeout, memory, .. } = *self;
        if !(Span::from_millis(1)..=Span::from_secs(60)).contains(&timeout) {
            return Err(Error::invalid(format!("timeout must be 1ms to 1m, not {timeout}")));
        }
        if !(Size::kib(64)..=Size::mib(4096)).contains(&memory) {
            return Err(Error::invalid(format!("memory must be 64KiB to 4GiB, not {memory}")));
        }
        Ok(())
    }
}
