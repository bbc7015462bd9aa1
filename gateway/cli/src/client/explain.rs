//! `sortyard explain`

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::Value;
use sortyard_pipeline::{Published, Status, Step};

use super::{
    Common, Entry,
    publish::{envelope::Envelope, input::Input},
};
use crate::{
    api::Problem,
    terminal::{self, Table, counted},
};

const BATCH: usize = 100;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  sortyard explain -e orders --key order.created '{\"total\": 1200}'")]
pub struct Args {
    #[command(flatten)]
    entry: Entry,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    envelope: Envelope,
}

#[derive(Deserialize)]
struct Answer {
    results: Vec<Value>,
}

pub async fn run(Args { entry, input, common, envelope }: Args) -> Result<()> {
    let (api, single) = (common.api()?, input.is_one_message());
    let mut batches = input.start(BATCH)?;
    let (mut explained, mut refused) = (0, 0);
    loop {
        let bodies = batches.next().await?;
        if bodies.is_empty() {
            ensure!(refused == 0, "{} would be refused", counted(refused, "message"));
            return Ok(());
        }
        let request = envelope.batch(&api, &entry, &bodies, (!single).then_some(explained + 1))?;
        let Answer { results } = api.json(request.query(&[("dry_run", true), ("partial", true)])).await?;
        for (result, body) in results.iter().zip(&bodies) {
            explained += 1;
            refused += u64::from(result.get("error").is_some());
            match (common.json, single) {
                (true, _) => terminal::print_json(result)?,
                (false, true) => print(result)?,
                (false, false) => terminal::print(format_args!("\n{}:", body.origin)).and_then(|()| print(result))?,
            }
        }
    }
}

fn print(result: &Value) -> Result<()> {
    let mut table = Table::new(&["STEP", "PLUGIN", ">TIME", "DECISION"]);
    let steps = Option::<Vec<Step>>::deserialize(&result.get("error").unwrap_or(result)["trace"])?.unwrap_or_default();
    for Step { step, plugin, decision, micros } in &steps {
        table.row([step.as_str(), plugin.as_deref().unwrap_or("-"), &format!("{micros:.0} µs"), decision]);
    }
    if !steps.is_empty() {
        table.print()?;
    }
    terminal::print(terminal::safe(&verdict(result)?))
}

fn verdict(result: &Value) -> Result<String> {
    if let Some(error) = result.get("error") {
        return Ok(format!("It would be refused: {}", Problem::deserialize(error)?));
    }
    let Published { status, queues, .. } = Published::deserialize(result)?;
    Ok(match status {
        Status::Queued => format!("It would be queued in {}.", queues.join(", ")),
        Status::Duplicate => "It would be skipped as a duplicate.".into(),
        Status::Dropped => "It would be dropped.".into(),
    })
}
