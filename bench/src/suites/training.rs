//! What `deploy/build.sh` runs on an instrumented binary. Code that this leaves out is compiled for size, not speed.

use anyhow::{Result, ensure};

use super::{
    features::FEATURES,
    interfaces::{self, publish_lines, push},
};
use crate::{
    load::{Work, consume, drain, fill, pass_through, publish},
    payload,
    report::{Figures, Report},
    systems::sortyard::{Consumes, Sortyard},
};

const BACKLOG: u64 = 30_000;

pub fn run(report: &mut Report<'_>) -> Result<()> {
    let span = report.options.span();
    let [singles, batches] =
        [(1, 40), (30, 10)].map(|(batch, clients)| Work::new(payload::for_training(), batch, clients));
    let through = |ours: &Sortyard| {
        pass_through(ours, &batches, span)?;
        publish(ours, &singles, span)
    };
    let embedded = (|| Sortyard::start(1)) as fn() -> Sortyard;
    for start in [embedded, Sortyard::on_rabbitmq] {
        train(start(), through)?;
        train(start(), |ours| drain(ours, &batches, BACKLOG))?;
        train(start(), |ours| push(ours, &batches, BACKLOG))?;
        for (_, members) in FEATURES {
            train(Sortyard { members: Some(members), ..start() }, |ours| pass_through(ours, &batches, span / 2))?;
        }
        for consumes in [Consumes::Retrying, Consumes::Streaming] {
            train(Sortyard { consumes, ..start() }, |ours| pass_through(ours, &batches, span / 2))?;
        }
    }
    train(Sortyard::with_plugin("order-rules", ""), through)?;
    train(Sortyard::with_plugin("probe", "config.read = 'field:/shop/open'"), through)?;
    train(Sortyard::with_token(), through)?;
    train(Sortyard::with_tls(), through)?;
    train(Sortyard { over_http2: true, ..embedded() }, |ours| publish(ours, &singles, span))?;
    train(Sortyard::start(3), |ours| publish(ours, &batches, span))?;
    for command in [publish_lines, interfaces::export, interfaces::consume] {
        train(embedded(), |ours| command(ours, &batches, BACKLOG))?;
    }
    for (_, members) in FEATURES {
        let mut ours = Sortyard { members: Some(members), ..embedded() };
        let count = fill(&ours, &batches, 4 * BACKLOG)?;
        ours.gateway.restart();
        train(ours, |ours| consume(ours, batches.batch, count))?;
    }
    Ok(())
}

/// A process writes its profile as it ends, unless it is killed.
fn train(mut ours: Sortyard, work: impl Fn(&Sortyard) -> Result<Figures>) -> Result<()> {
    work(&ours)?;
    ensure!(ours.gateway.stop().success(), "the gateway did not stop cleanly");
    Ok(())
}
