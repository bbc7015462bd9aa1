use anyhow::Result;

use super::{OURS, RABBITMQ, REDIS};
use crate::{
    load::{Work, pass_through, publish},
    report::Report,
    systems::{rabbitmq::Quorum, redis::Redis, sortyard::Sortyard},
};

pub fn run(report: &mut Report<'_>) -> Result<()> {
    let span = report.options.span();
    let in_json = || Sortyard { members: Some(|_| serde_json::Value::Null), ..Sortyard::start(1) };
    for (name, singles, batches) in Work::sizes() {
        let (in_flight, batch) = (singles.connections, batches.batch);
        report.compare(
            &format!("{name}, single, {in_flight} in flight"),
            &[
                (OURS, &|| publish(&Sortyard::start(1), &singles, span)),
                (REDIS, &|| publish(&Redis::start(), &singles, span)),
                (RABBITMQ, &|| publish(&Quorum::start(1), &singles, span)),
            ],
        )?;
        report.compare(
            &format!("{name}, {batch} at a time, consumed"),
            &[
                ("sortyard, NDJSON", &|| pass_through(&Sortyard::start(1), &batches, span)),
                ("sortyard, JSON", &|| pass_through(&in_json(), &batches, span)),
                (REDIS, &|| pass_through(&Redis::start(), &batches, span)),
            ],
        )?;
    }
    Ok(())
}
