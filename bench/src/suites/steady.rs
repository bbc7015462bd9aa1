use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;

use super::{OURS, directory_megabytes};
use crate::{
    load::{RATE, Work, flat_out, for_span},
    report::{Figures, Report},
    systems::{System, sortyard::Sortyard},
};

const LAP: Duration = Duration::from_secs(5);

pub fn run(report: &mut Report<'_>) -> Result<()> {
    let span = Duration::from_secs_f64(report.options.minutes * 60.0);
    report.repeat(1, "batches of 100, consumers keeping up", &[(OURS, &|| steady(span))])?;
    report.repeat(1, "no traffic, timers waiting", &[(OURS, &idle)])
}

/// Each lap leaves a parked message and a year's delay behind, which only compaction can get out of the way.
fn steady(span: Duration) -> Result<Figures> {
    let (ours, started) = (Sortyard::start(1), Instant::now());
    let (mut rates, mut total, mut p99, mut longest, mut largest) = (Vec::new(), 0, 0f64, 0f64, 0f64);
    while started.elapsed() < span {
        ours.gateway.send("q0", "delay=365d", "next year").ok();
        ours.gateway.send("q0", "", "never").ok();
        ours.gateway.settle("q0", "reject", &ours.gateway.next("q0"), json!({})).ok();
        let (counts, elapsed) =
            flat_out(ours.publishers(&Work::batches())?, ours.consumers(100, 8)?, 0, for_span(LAP))?;
        largest = largest.max(directory_megabytes(&ours.gateway.data()));
        rates.push(counts.consumed.get() as f64 / elapsed.as_secs_f64());
        (total, p99, longest) =
            (total + counts.consumed.get(), p99.max(counts.millis_at(0.99)), longest.max(counts.millis_at(1.0)));
    }
    ours.check_stored(rates.len() as u64)?;
    ensure!(ours.gateway.stats("q0")["dead"] == rates.len(), "parked messages are missing");
    rates.sort_by(f64::total_cmp);
    Ok(vec![
        (rates[rates.len() / 2], RATE),
        (rates[0], "in the slowest 5 s"),
        (p99, "ms p99 of a publish in the worst 5 s"),
        (longest, "ms at most"),
        (total as f64 * 1024.0 / 1e9, "GB passed"),
        (largest, "MB on disk at most"),
        (ours.usage().peak_megabytes, "MB of memory at the peak"),
        (ours.gateway.metric("sortyard_checkpoints_total", &[]), "checkpoints"),
        (ours.gateway.metric("sortyard_compacted_bytes_total", &[]), "bytes compacted"),
    ])
}

fn idle() -> Result<Figures> {
    let ours = Sortyard::with_plugin("order-rules", "");
    ours.gateway.publish("in", "key=order.created&delay=1h", r#"{"order_id": "1", "amount": 1}"#).ok();
    std::thread::sleep(LAP);
    let before = ours.usage().cpu_seconds;
    std::thread::sleep(2 * LAP);
    Ok(vec![
        ((ours.usage().cpu_seconds - before) * 1e3, "ms CPU in 10 s"),
        (directory_megabytes(&ours.gateway.data()), "MB on disk"),
    ])
}
