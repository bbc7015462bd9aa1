use prometheus::{Histogram, HistogramOpts, IntCounter, IntGauge, Registry, core::Collector};

pub struct Metrics {
    pub sync_seconds: Histogram,
    pub used_bytes: IntGauge,
    pub available_bytes: IntGauge,
    pub dedup_keys: IntGauge,
    pub checkpoints: IntCounter,
    pub compacted_bytes: IntCounter,
    pub failures: IntCounter,
}

impl Metrics {
    pub fn new() -> Self {
        let gauge = |name: &str, help: &str| IntGauge::new(name, help).expect("the name is valid");
        let counter = |name: &str, help: &str| IntCounter::new(name, help).expect("the name is valid");
        let buckets = prometheus::exponential_buckets(0.000_05, 2.0, 16).expect("the buckets are valid");
        let sync = HistogramOpts::new("sortyard_sync_duration_seconds", "Time that one sync of the journal takes.")
            .buckets(buckets);
        Self {
            sync_seconds: Histogram::with_opts(sync).expect("the name is valid"),
            used_bytes: gauge("sortyard_disk_used_bytes", "Size of the broker's files."),
            available_bytes: gauge("sortyard_disk_available_bytes", "What publishers can add before they are refused."),
            dedup_keys: gauge("sortyard_dedup_keys", "Dedup keys that are remembered for a window."),
            checkpoints: counter("sortyard_checkpoints_total", "Checkpoints written."),
            compacted_bytes: counter("sortyard_compacted_bytes_total", "Messages copied out of sparse segments."),
            failures: counter(
                "sortyard_storage_failures_total",
                "Failed writes and syncs, and reads that found damage.",
            ),
        }
    }

    pub fn register(&self, registry: &Registry) -> prometheus::Result<()> {
        let gauges = [&self.used_bytes, &self.available_bytes, &self.dedup_keys]
            .map(|it| Box::new(it.clone()) as Box<dyn Collector>);
        let counters = [&self.checkpoints, &self.compacted_bytes, &self.failures]
            .map(|it| Box::new(it.clone()) as Box<dyn Collector>);
        gauges.into_iter().chain(counters).try_for_each(|collector| registry.register(collector))?;
        registry.register(Box::new(self.sync_seconds.clone()))
    }
}
