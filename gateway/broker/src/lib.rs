//! The embedded back end: queue state in memory, bodies on disk, and one group-committed journal.

mod audit;
mod backend;
mod checkpoint;
mod clock;
mod disk;
mod engine;
mod fault;
mod journal;
mod ledger;
mod offline;
mod recovery;
mod replay;
mod restore;
mod state;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

pub use audit::{Findings, LostMessage, LostModule};
pub use backend::Broker;
pub use fault::Fault;
pub use offline::{RECOVERED_QUEUE, Repaired, repair, verify};
pub use restore::restore;
use sortyard_model::{Limits, Size};

#[derive(Clone, Debug)]
pub struct Options {
    pub dir: PathBuf,
    /// The most space to use. Without it, the broker uses what the volume has.
    pub max_disk: Option<Size>,
    pub dedup_keys: usize,
}

#[derive(Clone, Debug)]
struct Tuning {
    /// A segment ends with the frame that passes this size.
    segment_bytes: u32,
    max_disk: Option<u64>,
    dedup_keys: usize,
}

impl Default for Tuning {
    fn default() -> Self {
        Self { segment_bytes: 32 << 20, max_disk: None, dedup_keys: Limits::default().dedup_keys }
    }
}
