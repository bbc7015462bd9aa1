//! A plugin's own counters. Their names become label values, so they are few, short and plain.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use arc_swap::ArcSwap;
use foldhash::HashMap;

const MAX_NAMES: usize = 64;
const MAX_NAME_BYTES: usize = 64;

#[derive(Default)]
pub(crate) struct Counters {
    by_name: ArcSwap<HashMap<String, Arc<AtomicU64>>>,
    /// Calls whose name was refused.
    pub dropped: AtomicU64,
}

impl Counters {
    pub fn add(&self, name: &str, by: u64) {
        let added = self.add_to_known(name, by) || (self.create(name) && self.add_to_known(name, by));
        if !added {
            self.dropped.fetch_add(1, Relaxed);
        }
    }

    pub fn values(&self) -> Vec<(String, u64)> {
        self.by_name.load().iter().map(|(name, value)| (name.clone(), value.load(Relaxed))).collect()
    }

    fn add_to_known(&self, name: &str, by: u64) -> bool {
        self.by_name.load().get(name).map(|value| value.fetch_add(by, Relaxed)).is_some()
    }

    fn create(&self, name: &str) -> bool {
        let plain = |byte: u8| byte.is_ascii_graphic() || byte == b' ';
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.bytes().all(plain) {
            return false;
        }
        self.by_name.rcu(|known| {
            let mut known = known.clone();
            if known.len() < MAX_NAMES {
                Arc::make_mut(&mut known).entry(name.into()).or_default();
            }
            known
        });
        true
    }
}
