//! A histogram of call times for each hook.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use sortyard_model::{Hook, cpu::PerThread};
use strum::VariantArray;

pub(crate) const BUCKET_NANOS: [u64; 10] =
    [1_000, 4_000, 16_000, 64_000, 250_000, 1_000_000, 4_000_000, 16_000_000, 64_000_000, 1_000_000_000];

pub(crate) struct Timings(PerThread<[Histogram; Hook::VARIANTS.len()]>);

#[derive(Default)]
struct Histogram {
    /// The last is for calls beyond every bucket.
    calls: [AtomicU64; BUCKET_NANOS.len() + 1],
    nanos: AtomicU64,
}

impl Timings {
    pub fn new() -> Self {
        Self(PerThread::new(Default::default))
    }

    pub fn record(&self, hook: Hook, took: Duration) {
        let (histogram, nanos) = (&self.0.own()[hook as usize], took.as_nanos() as u64);
        histogram.calls[BUCKET_NANOS.iter().take_while(|&&bound| nanos > bound).count()].fetch_add(1, Relaxed);
        histogram.nanos.fetch_add(nanos, Relaxed);
    }

    /// The calls up to each bucket's bound and then in all, and their time.
    pub fn read(&self, hook: Hook) -> ([u64; BUCKET_NANOS.len() + 1], Duration) {
        let histograms = || self.0.iter().map(|by_hook| &by_hook[hook as usize]);
        let mut so_far = 0;
        let calls = std::array::from_fn(|bucket| {
            so_far += histograms().map(|it| it.calls[bucket].load(Relaxed)).sum::<u64>();
            so_far
        });
        (calls, histograms().map(|it| Duration::from_nanos(it.nanos.load(Relaxed))).sum())
    }
}
