use std::time::Instant;

use serde::{Deserialize, Serialize};
use sortyard_model::Name;

/// One step of a dry run.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Step {
    /// `keys`, `publish`, `dedup`, `bindings`, `route`, `unroutable` or `commit`.
    pub step: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plugin: Option<Name>,
    pub decision: String,
    pub micros: f64,
}

/// Records steps in a dry run, and costs nothing otherwise.
#[derive(Default)]
pub(crate) struct Trace {
    last: Option<Instant>,
    pub steps: Vec<Step>,
}

impl Trace {
    pub fn new(dry_run: bool) -> Self {
        Self { last: dry_run.then(Instant::now), steps: Vec::new() }
    }

    pub fn is_dry_run(&self) -> bool {
        self.last.is_some()
    }

    pub fn note(&mut self, step: &str, plugin: Option<&Name>, decision: impl FnOnce() -> String) {
        if let Some(last) = self.last {
            let micros = last.elapsed().as_nanos() as f64 / 1e3;
            self.steps.push(Step { step: step.into(), plugin: plugin.cloned(), decision: decision(), micros });
            self.last = Some(Instant::now());
        }
    }
}
