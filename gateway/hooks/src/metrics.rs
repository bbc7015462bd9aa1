//! Shows the logbooks to Prometheus. Series are made at each scrape, so that they come and go with their plugin.

use std::sync::atomic::Ordering::Relaxed;

use prometheus::{
    CounterVec, Opts,
    core::{Collector, Desc},
    proto::{Bucket, Histogram, Metric, MetricFamily, MetricType},
};
use sortyard_model::Hook;
use strum::VariantArray;

use crate::{
    failure::FailureKind,
    logbook::{BUCKET_NANOS, Logbook, Logbooks},
};

pub(crate) struct Exporter {
    logbooks: Logbooks,
    described: Page,
}

impl Exporter {
    pub fn new(logbooks: Logbooks) -> prometheus::Result<Self> {
        Ok(Self { logbooks, described: Page::new()? })
    }
}

impl Collector for Exporter {
    fn desc(&self) -> Vec<&Desc> {
        self.described.counters().into_iter().flat_map(Collector::desc).collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let mut page = Page::new().expect("the same page was made at the start");
        self.logbooks.all().iter().for_each(|logbook| page.add(logbook));
        let mut families: Vec<_> = page.counters().into_iter().flat_map(Collector::collect).collect();
        families.push(page.durations);
        families
    }
}

struct Page {
    calls: CounterVec,
    failures: CounterVec,
    own: CounterVec,
    dropped: CounterVec,
    shadow_calls: CounterVec,
    shadow_own: CounterVec,
    durations: MetricFamily,
}

impl Page {
    fn new() -> prometheus::Result<Self> {
        let counter = |name: &str, help: &str, labels: &[&str]| {
            CounterVec::new(Opts::new(format!("sortyard_plugin_{name}_total"), help), &[&["plugin"], labels].concat())
        };
        let mut durations = MetricFamily::default();
        durations.set_name("sortyard_plugin_call_duration_seconds".into());
        durations.set_help("Time that a hook ran for.".into());
        durations.set_field_type(MetricType::HISTOGRAM);
        Ok(Self {
            calls: counter("calls", "Calls of a hook.", &["hook"])?,
            failures: counter("failures", "Calls that gave no usable answer, by cause.", &["hook", "cause"])?,
            own: counter("events", "What plugins count themselves.", &["name"])?,
            dropped: counter("dropped", "Log lines and counts that were past a plugin's limits.", &["what"])?,
            shadow_calls: counter("shadow_calls", "Calls due to be repeated on a shadow, by result.", &["result"])?,
            shadow_own: counter("shadow_events", "What shadow versions count themselves.", &["name"])?,
            durations,
        })
    }

    fn counters(&self) -> [&CounterVec; 6] {
        [&self.calls, &self.failures, &self.own, &self.dropped, &self.shadow_calls, &self.shadow_own]
    }

    fn add(&mut self, logbook: &Logbook) {
        Hook::VARIANTS.iter().for_each(|&hook| self.add_hook(logbook, hook));
        let set = |counter: &CounterVec, label: &str, value: u64| {
            counter.with_label_values(&[logbook.name.as_str(), label]).inc_by(value as f64);
        };
        logbook.counters.values().iter().for_each(|(name, value)| set(&self.own, name, *value));
        set(&self.dropped, "log_line", logbook.dropped_logs.load(Relaxed));
        set(&self.dropped, "count", logbook.counters.dropped.load(Relaxed));
        if let Some(trial) = logbook.newest_trial() {
            let report = trial.report();
            set(&self.shadow_calls, "same", report.compared - report.differed);
            set(&self.shadow_calls, "different", report.differed);
            set(&self.shadow_calls, "skipped", report.skipped);
            trial.logbook.counters.values().iter().for_each(|(name, value)| set(&self.shadow_own, name, *value));
        }
    }

    fn add_hook(&mut self, logbook: &Logbook, hook: Hook) {
        if !logbook.has_had(hook) {
            return;
        }
        let (plugin, hook_name) = (logbook.name.as_str(), hook.into());
        for &kind in FailureKind::VARIANTS {
            let count = logbook.failure_count(hook, kind);
            self.failures.with_label_values(&[plugin, hook_name, kind.label()]).inc_by(count as f64);
        }
        let ([up_to_bounds @ .., all], time) = logbook.timings.read(hook);
        let calls = self.calls.with_label_values(&[plugin, hook_name]);
        calls.inc_by(all as f64);

        let mut histogram = Histogram::default();
        histogram.set_sample_count(all);
        histogram.set_sample_sum(time.as_secs_f64());
        histogram.set_bucket(BUCKET_NANOS.into_iter().zip(up_to_bounds).map(bucket).collect());
        let mut metric = Metric::from_label(prometheus::core::Metric::metric(&calls).take_label());
        metric.set_histogram(histogram);
        self.durations.mut_metric().push(metric);
    }
}

fn bucket((nanos, calls): (u64, u64)) -> Bucket {
    let mut bucket = Bucket::default();
    bucket.set_upper_bound(nanos as f64 / 1e9);
    bucket.set_cumulative_count(calls);
    bucket
}
