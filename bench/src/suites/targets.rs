use std::{process::Command, time::Duration};

use anyhow::Result;
use sortyard_harness::Running;

use super::{IDLE, OURS, RABBITMQ, REDIS};
use crate::{
    chart,
    load::{CPU, P99, RATE, Work, drain, latency, pass_through, publish},
    report::{At, Figures, Report},
    systems::{
        System,
        idle::Idle,
        nats::Nats,
        rabbitmq::Quorum,
        redis::{Redis, Webdis},
        sortyard::Sortyard,
    },
};

const WEBDIS: &str = "webdis";
const NATS: &str = "NATS";

const SINGLES: &str = "single messages, 64 in flight";
const ONE: &str = "one in flight";
const BATCHES: &str = "batches of 100, growing backlog";
const THROUGH: &str = "batches of 100, consumers keeping up";
const HOOKS: &str = "batches of 100, three hooks";
const DRAIN: &str = "receive and ack, 100 at a time";
const LATENCY: &str = "publish to receive, 5,000 a second";
const SHARED: &str = "the same, beside a program that keeps a core busy";
const FAN_OUT: &str = "batches of 100, each to 10 queues";

pub fn run(report: &mut Report<'_>) -> Result<()> {
    measure(report)?;
    for (work, unit, peer, goal) in [
        (SINGLES, RATE, RABBITMQ, At::Least(2.0)),
        (SINGLES, RATE, WEBDIS, At::Least(1.5)),
        (SINGLES, RATE, IDLE, At::Least(0.85)),
        (SINGLES, CPU, RABBITMQ, At::Most(0.5)),
        (SINGLES, CPU, WEBDIS, At::Most(0.5)),
        (ONE, RATE, RABBITMQ, At::Least(2.0)),
        (BATCHES, RATE, REDIS, At::Least(3.0)),
        (BATCHES, RATE, RABBITMQ, At::Least(10.0)),
        (BATCHES, RATE, NATS, At::Least(2.0)),
        (THROUGH, RATE, REDIS, At::Least(4.0)),
        (HOOKS, RATE, REDIS, At::Least(2.0)),
        (DRAIN, RATE, RABBITMQ, At::Least(3.0)),
        (LATENCY, P99, RABBITMQ, At::Most(0.5)),
        (FAN_OUT, RATE, RABBITMQ, At::Least(5.0)),
    ] {
        report.target(work, unit, [OURS, peer], goal);
    }
    if let Some(path) = &report.options.chart {
        let bars = |work| {
            [OURS, RABBITMQ, REDIS, WEBDIS, NATS]
                .into_iter()
                .filter_map(|it| Some((it, report.median(work, it, RATE)?)))
                .collect()
        };
        std::fs::write(
            path,
            chart::draw(&[SINGLES, ONE, BATCHES, THROUGH, HOOKS, DRAIN, FAN_OUT].map(|work| (work, bars(work)))),
        )?;
    }
    Ok(())
}

fn measure(report: &mut Report<'_>) -> Result<()> {
    let (span, singles, one, batches) = (report.options.span(), Work::singles(64), Work::singles(1), Work::batches());
    report.compare(
        SINGLES,
        &[
            (OURS, &|| publish(&Sortyard::start(1), &singles, span)),
            (RABBITMQ, &|| publish(&Quorum::start(1), &singles, span)),
            (WEBDIS, &|| publish(&Webdis::start(), &singles, span)),
            (IDLE, &|| publish(&Idle::start()?, &singles, span)),
        ],
    )?;
    report.compare(
        ONE,
        &[(OURS, &|| publish(&Sortyard::start(1), &one, span)), (RABBITMQ, &|| publish(&Quorum::start(1), &one, span))],
    )?;
    report.compare(
        BATCHES,
        &[
            (OURS, &|| publish(&Sortyard::start(1), &batches, span)),
            (REDIS, &|| publish(&Redis::start(), &batches, span)),
            (RABBITMQ, &|| publish(&Quorum::start(1), &batches, span)),
            (NATS, &|| publish(&Nats::start()?, &batches, span)),
        ],
    )?;
    report.compare(
        THROUGH,
        &[
            // With 8 consumers it would wait for their syncs. Redis is faster with 8 than with 16.
            (OURS, &|| pass_through(&Sortyard::start(1), &Work { consumers: 16, ..Work::batches() }, span)),
            (REDIS, &|| pass_through(&Redis::start(), &batches, span)),
            (RABBITMQ, &|| pass_through(&Quorum::start(1), &batches, span)),
        ],
    )?;
    report.compare(
        HOOKS,
        &[
            (OURS, &|| publish(&Sortyard::with_plugin("order-rules", ""), &batches, span)),
            (REDIS, &|| publish(&Redis::start(), &batches, span)),
        ],
    )?;
    report.compare(
        DRAIN,
        &[
            (OURS, &|| drain(&Sortyard::start(1), &batches, 300_000)),
            (RABBITMQ, &|| drain(&Quorum::start(1), &batches, 300_000)),
            (REDIS, &|| drain(&Redis::start(), &batches, 300_000)),
        ],
    )?;
    report.compare(
        LATENCY,
        &[
            (OURS, &|| latency(&Sortyard::start(1), 5_000, 2 * span)),
            (RABBITMQ, &|| latency(&Quorum::start(1), 5_000, 2 * span)),
        ],
    )?;
    report.compare(
        SHARED,
        &[
            (OURS, &|| beside_a_busy_core(&Sortyard::start(1), span)),
            (RABBITMQ, &|| beside_a_busy_core(&Quorum::start(1), span)),
        ],
    )?;
    report.compare(
        FAN_OUT,
        &[
            (OURS, &|| publish(&Sortyard::start(10), &batches, span)),
            (RABBITMQ, &|| publish(&Quorum::start(10), &batches, span)),
        ],
    )
}

fn beside_a_busy_core(system: &dyn System, span: Duration) -> Result<Figures> {
    let _neighbour = Running::spawn(Command::new("sh").args(["-c", "while :; do :; done"]));
    latency(system, 5_000, 2 * span)
}
