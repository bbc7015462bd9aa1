//! What the gateway offers a plugin.

use std::time::Duration;

#[cfg(not(target_family = "wasm"))]
use crate::testing::host as gateway;
#[cfg(target_family = "wasm")]
use crate::wit::sortyard::plugin::host as gateway;
use crate::wit::sortyard::plugin::host::Level;

/// One value of the `config` table: a string as it is, anything else as JSON text.
pub fn config(key: &str) -> Option<String> {
    gateway::config(key)
}

pub fn debug(text: &str) {
    gateway::log(Level::Debug, text);
}

pub fn info(text: &str) {
    gateway::log(Level::Info, text);
}

pub fn warn(text: &str) {
    gateway::log(Level::Warn, text);
}

pub fn error(text: &str) {
    gateway::log(Level::Error, text);
}

/// Adds to `sortyard_plugin_events_total{name}`. The name is a constant, so that no message can add a series.
pub fn count(name: &'static str, by: u64) {
    gateway::count(name, by);
}

/// Adds to a sum that all instances in one gateway share, and gives it. It starts again `window` after its first use.
pub fn tally(key: &str, by: i64, window: Duration) -> i64 {
    gateway::tally(key, by, crate::answers::millis(window))
}

/// Since 1970.
pub fn now() -> Duration {
    Duration::from_millis(gateway::now_ms())
}
