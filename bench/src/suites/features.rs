use anyhow::Result;
use serde_json::{Value, json};
use sortyard_harness::Setup;

use crate::{
    load::{Work, pass_through, publish},
    payload::STAMP,
    report::{Figures, Report},
    systems::{
        System,
        sortyard::{Consumes, Sortyard, config},
    },
};

/// What the nth message of a batch has beside its body.
pub type Members = fn(usize) -> Value;

const PLAIN: Members = |_| Value::Null;
pub const OWN_ORDER_KEY: Members = |_| json!({"order_key": STAMP});

pub const FEATURES: [(&str, Members); 7] = [
    ("plain", PLAIN),
    ("ids", |_| json!({"id": STAMP})),
    ("delays", |_| json!({"delay": "5ms"})),
    ("TTLs", |_| json!({"ttl": "1h"})),
    ("priorities", |nth| json!({"priority": nth % 256})),
    ("an order key each", OWN_ORDER_KEY),
    ("reused order keys", |nth| json!({"order_key": format!("key-{nth}")})),
];

pub fn run(report: &mut Report<'_>) -> Result<()> {
    let (span, sizes) = (report.options.span(), Work::sizes());
    for (size, _, batches) in &sizes {
        let mut through = |name: &str, members: Members, start: &dyn Fn() -> Sortyard| {
            let run = || pass_through(&Sortyard { members: Some(members), ..start() }, batches, span);
            report.compare(size, &[(name, &run)])
        };
        let embedded = (|| Sortyard::start(1)) as fn() -> Sortyard;
        for (prefix, start) in [("", embedded), ("on RabbitMQ: ", Sortyard::on_rabbitmq)] {
            for (name, members) in FEATURES {
                through(&format!("{prefix}{name}"), members, &start)?;
            }
            through(&format!("{prefix}one retry each"), PLAIN, &|| Sortyard {
                consumes: Consumes::Retrying,
                ..start()
            })?;
        }
        let retaining = format!("{}retain = {{ bytes = '100MB' }}", config(1, ""));
        through("retained", PLAIN, &|| Sortyard::of(Setup::new(&retaining), 1))?;
    }
    report.grid(&sizes.map(|(name, ..)| name));
    let batches = Work::batches();
    let routed = |queues: usize, bindings: usize| -> Result<Figures> {
        let ours = many(queues, bindings);
        let (threads, files) =
            (ours.usage().threads, std::fs::read_dir(format!("/proc/{}/fd", ours.gateway.pid()))?.count());
        Ok([publish(&ours, &batches, span)?, vec![(threads, "threads"), (files as f64, "open files")]].concat())
    };
    report.compare(
        "JSON batches of 100, routed by topic",
        &[
            ("1 queue, 10 bindings", &|| routed(1, 10)),
            ("1 queue, 100,000 bindings", &|| routed(1, 100_000)),
            ("10,000 queues, 100,000 bindings", &|| routed(10_000, 100_000)),
        ],
    )
}

/// Each message matches one binding, and those of a batch match different ones.
fn many(queues: usize, bindings: usize) -> Sortyard {
    let binding = |nth: usize| json!({"exchange": "in", "key": format!("{}.{}.#", ["order", "*"][nth % 2], nth)});
    let queue = |nth: usize| {
        (format!("q{nth}"), json!({"bindings": (nth..bindings).step_by(queues).map(binding).collect::<Value>()}))
    };
    let members: Members = match bindings {
        10 => |nth| json!({"key": format!("order.{}.created", nth % 10)}),
        _ => |nth| json!({"key": format!("order.{}.created", nth * 61)}),
    };
    let ours = Sortyard { members: Some(members), ..Sortyard::start(0) };
    ours.gateway.put("/v1/definitions", json!({"queues": (0..queues).map(queue).collect::<Value>()})).ok();
    ours
}
