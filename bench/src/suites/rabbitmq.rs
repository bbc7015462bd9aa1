use anyhow::Result;

use crate::{
    load::{RATE, Work, drain, latency, publish},
    report::{At, Report},
    systems::{lapin::ThroughLapin, rabbitmq::Quorum, sortyard::Sortyard},
};

const OURS: &str = "sortyard on RabbitMQ";
const AMQP: &str = "AMQP, prepared frames";
const LAPIN: &str = "AMQP through lapin";
const HTTP: &str = "RabbitMQ's HTTP publish";
const SINGLES: &str = "single messages, 64 in flight";
const BATCHES: &str = "batches of 100";

pub fn run(report: &mut Report<'_>) -> Result<()> {
    let (span, singles, batches) = (report.options.span(), Work::singles(64), Work::batches());
    report.compare(
        SINGLES,
        &[
            (OURS, &|| publish(&Sortyard::on_rabbitmq(), &singles, span)),
            (HTTP, &|| publish(&Quorum::over_http(), &singles, span)),
            (AMQP, &|| publish(&Quorum::start(1), &singles, span)),
        ],
    )?;
    report.compare(
        BATCHES,
        &[
            (OURS, &|| publish(&Sortyard::on_rabbitmq(), &batches, span)),
            (AMQP, &|| publish(&Quorum::start(1), &batches, span)),
            (LAPIN, &|| publish(&ThroughLapin(Quorum::start(1)), &batches, span)),
        ],
    )?;
    report.compare(
        "receive and ack, 100 at a time",
        &[
            (OURS, &|| drain(&Sortyard::on_rabbitmq(), &batches, 100_000)),
            (AMQP, &|| drain(&Quorum::start(1), &batches, 100_000)),
        ],
    )?;
    report.compare(
        "publish to receive, 1,000 a second",
        &[
            (OURS, &|| latency(&Sortyard::on_rabbitmq(), 1_000, span)),
            (AMQP, &|| latency(&Quorum::start(1), 1_000, span)),
        ],
    )?;
    report.target(SINGLES, RATE, [OURS, HTTP], At::Least(10.0));
    report.target(BATCHES, RATE, [OURS, LAPIN], At::Least(0.8));
    report.target(BATCHES, RATE, [OURS, AMQP], At::Least(0.8));
    Ok(())
}
