use std::{
    fs::{self, File},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use itertools::Itertools;
use serde_json::{Value, json};

use super::IDLE;
use crate::{
    load::{RATE, Work, drain, fill, publish},
    report::{At, Figures, Report},
    systems::{
        System,
        idle::Idle,
        sortyard::{Consumes, Sortyard},
    },
};

const PLAIN: &str = "single, HTTP/1.1";
const TOKEN: &str = "single, with a token";
const PUSH: &str = "push";

pub fn run(report: &mut Report<'_>) -> Result<()> {
    let sizes = Work::sizes();
    for (name, singles, batches) in &sizes {
        let (span, backlog) = (report.options.span(), batches.backlog());
        let ours = || Sortyard::start(1);
        report.compare(
            name,
            &[
                (PLAIN, &|| publish(&ours(), singles, span)),
                (TOKEN, &|| publish(&Sortyard::with_token(), singles, span)),
                ("single, TLS", &|| publish(&Sortyard::with_tls(), singles, span)),
                ("single, HTTP/2 on one connection", &|| {
                    publish(&Sortyard { over_http2: true, ..ours() }, singles, span)
                }),
                (IDLE, &|| publish(&Idle::start()?, singles, span)),
                ("NDJSON batches", &|| publish(&ours(), batches, span)),
                ("NDJSON batches, TLS", &|| publish(&Sortyard::with_tls(), batches, span)),
                ("JSON batches", &|| publish(&Sortyard { members: Some(|_| Value::Null), ..ours() }, batches, span)),
                ("receive and ack", &|| drain(&ours(), batches, backlog)),
                ("receive and ack, TLS", &|| drain(&Sortyard::with_tls(), batches, backlog)),
                ("event stream", &|| drain(&Sortyard { consumes: Consumes::Streaming, ..ours() }, batches, backlog)),
                (PUSH, &|| push(&ours(), batches, backlog / 2)),
                ("`sortyard publish`", &|| publish_lines(&ours(), batches, backlog)),
                ("`sortyard export`", &|| export(&ours(), batches, backlog)),
                ("`sortyard consume`", &|| consume(&ours(), batches, backlog)),
                ("on RabbitMQ: single", &|| publish(&Sortyard::on_rabbitmq(), singles, span)),
                ("on RabbitMQ: NDJSON batches", &|| publish(&Sortyard::on_rabbitmq(), batches, span)),
                ("on RabbitMQ: receive and ack", &|| drain(&Sortyard::on_rabbitmq(), batches, backlog / 6)),
                ("on RabbitMQ: push", &|| push(&Sortyard::on_rabbitmq(), batches, backlog / 12)),
            ],
        )?;
    }
    report.grid(&sizes.map(|(name, ..)| name));
    report.target("1 KiB", RATE, [TOKEN, PLAIN], At::Least(0.95));
    report.target("1 KiB", RATE, [PUSH, IDLE], At::Least(0.5));
    Ok(())
}

/// Signed, and acknowledged on disk.
pub fn push(ours: &Sortyard, work: &Work, count: u64) -> Result<Figures> {
    let (endpoint, count) = (Idle::start()?, fill(ours, work, count)?);
    let push = json!({"url": format!("http://127.0.0.1:{}/", endpoint.port), "concurrency": 64, "secrets": ["whsec_YmVuY2htYXJr"]});
    let started = Instant::now();
    ours.gateway.patch("/v1/queues/q0", json!({"push": push})).ok();
    while ours.stored()? != Some(0) {
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(vec![(count as f64 / started.elapsed().as_secs_f64(), RATE)])
}

pub fn publish_lines(ours: &Sortyard, work: &Work, count: u64) -> Result<Figures> {
    let lines = ours.gateway.folder().join("lines");
    fs::write(&lines, work.bodies.iter().cycle().take(count as usize).join("\n"))?;
    File::open(&lines)?.sync_all()?;
    let figures = timed(ours.gateway.cli(&["publish", "--queue", "q0", "--lines"]).stdin(File::open(&lines)?), count)?;
    ours.check_stored(count).map(|()| figures)
}

pub fn export(ours: &Sortyard, work: &Work, count: u64) -> Result<Figures> {
    timed(&mut ours.gateway.cli(&["export", "q0"]), fill(ours, work, count)?)
}

pub fn consume(ours: &Sortyard, work: &Work, count: u64) -> Result<Figures> {
    let figures = timed(&mut ours.gateway.cli(&["consume", "q0", "--drain"]), fill(ours, work, count)?)?;
    ours.check_stored(0).map(|()| figures)
}

fn timed(command: &mut Command, messages: u64) -> Result<Figures> {
    let started = Instant::now();
    ensure!(command.stdout(Stdio::null()).stderr(Stdio::null()).status()?.success(), "{command:?} failed");
    Ok(vec![(messages as f64 / started.elapsed().as_secs_f64(), RATE)])
}
