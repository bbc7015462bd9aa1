use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use sortyard_harness::services::RabbitMq;

use super::{
    OURS, RABBITMQ,
    features::{FEATURES, Members},
};
use crate::{
    load::{MEMORY, RATE, Work, consume, fill, publish},
    payload::order,
    report::{At, Figures, Report},
    systems::{System, rabbitmq::Quorum, sortyard::Sortyard},
};

const THREE_MILLION: &str = "3,000,000 of 256 B waiting";
const RESTART: &str = "s from restart to a message";
const SPEED: &str = "batches of 100, 256 B";
const DRAINED: &str = "drained/s";
const DEPTHS: [&str; 2] = ["3,000,000 waiting", "100,000 waiting"];

fn work() -> Work {
    Work::new(order(256), 100, 16)
}

pub fn run(report: &mut Report<'_>) -> Result<()> {
    report.repeat(
        1,
        THREE_MILLION,
        &[
            (OURS, &|| ours(3_000_000, None)),
            (RABBITMQ, &|| rabbitmq(3_000_000)),
            ("sortyard, with ids", &|| ours(3_000_000, Some(FEATURES[1].1))),
            ("sortyard, with delays", &|| ours(3_000_000, Some(|nth| json!({"delay": format!("{}s", 3_600 + nth)})))),
            ("sortyard, with an order key each", &|| ours(3_000_000, Some(FEATURES[5].1))),
        ],
    )?;
    report.repeat(1, "10,000,000 of 256 B waiting", &[(OURS, &|| ours(10_000_000, None))])?;
    report.compare(SPEED, &[(DEPTHS[1], &|| speed(100_000)), (DEPTHS[0], &|| speed(3_000_000))])?;
    report.target(THREE_MILLION, RESTART, [OURS, RABBITMQ], At::Most(0.1));
    report.target(SPEED, RATE, DEPTHS, At::Least(0.8));
    report.target(SPEED, DRAINED, DEPTHS, At::Least(0.8));
    Ok(())
}

fn memory(system: &dyn System) -> Figures {
    let usage = system.usage();
    vec![(usage.megabytes, MEMORY), (usage.peak_megabytes, "MB at the peak")]
}

fn ours(count: u64, members: Option<Members>) -> Result<Figures> {
    let mut ours = Sortyard { members, ..Sortyard::start(1) };
    ours.gateway.send("q0", "", "the first").ok();
    let count = 1 + fill(&ours, &work(), count)?;
    let held = memory(&ours);
    ours.gateway.kill();
    let started = Instant::now();
    ours.gateway.restart();
    ensure!(ours.gateway.next("q0")["body"] == "the first", "another message came first");
    let restart = started.elapsed().as_secs_f64();
    ours.check_stored(count)?;
    Ok([held, vec![(restart, RESTART), (ours.usage().megabytes, "MB after it")]].concat())
}

fn rabbitmq(count: u64) -> Result<Figures> {
    let mut node = RabbitMq::start();
    let mut queue = Quorum::on(&node, 1);
    let count = fill(&queue, &work(), count)?;
    let held = memory(&queue);
    node.kill();
    let started = Instant::now();
    node.restart();
    queue.process_group = node.process_group();
    sortyard_harness::wait_for("RabbitMQ's first message", || queue.gives_a_message().then_some(()));
    let restart = started.elapsed().as_secs_f64();
    queue.check_stored(count)?;
    Ok([held, vec![(restart, RESTART), (queue.usage().megabytes, "MB after it")]].concat())
}

/// Each is timed briefly, so that the backlog stays near its size.
fn speed(depth: u64) -> Result<Figures> {
    let ours = Sortyard::start(1);
    fill(&ours, &work(), depth)?;
    let published = publish(&ours, &work(), Duration::from_millis(200))?[0];
    Ok(vec![published, (consume(&ours, 100, 100_000)?[0].0, DRAINED)])
}
