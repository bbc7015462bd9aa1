use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use sortyard_harness::Setup;

use super::features::{FEATURES, Members, OWN_ORDER_KEY};
use crate::{
    load::{Work, block_on, consume, fill},
    payload::{Template, order},
    report::{At, Figures, Report},
    systems::sortyard::{Sortyard, config},
    wire::http,
};

const MILLION: u64 = 1_000_000;
const CALLS: [&str; 3] = ["µs to publish", "µs to receive", "µs to ack"];
const DEEP: &str = "1,000,000 waiting";
const SHALLOW: &str = "1,000 waiting";

fn work() -> Work {
    Work::new(order(256), 100, 8)
}

pub fn run(report: &mut Report<'_>) -> Result<()> {
    let own = FEATURES.map(|(name, members)| (name, members, members));
    let others: [(&str, Members, Members); 2] = [
        ("beside long delays", |nth| json!({"delay": format!("{}s", 3_600 + nth)}), |_| json!({"delay": "1ms"})),
        ("beside one stuck key", |_| json!({"order_key": "stuck", "delay": "1h"}), OWN_ORDER_KEY),
    ];
    let cases: Vec<_> = own
        .into_iter()
        .chain(others)
        .map(|(name, waiting, passing)| (format!("100 at a time, {name}"), waiting, passing))
        .collect();
    for (name, waiting, passing) in &cases {
        report.compare(
            name,
            &[(SHALLOW, &|| calls(1_000, *waiting, *passing)), (DEEP, &|| calls(MILLION, *waiting, *passing))],
        )?;
    }
    report.compare("a 20 ms delay", &[("1,000,000 timers waiting", &lateness)])?;
    report.repeat(
        1,
        "another queue's publishes",
        &[
            ("during a replay of 1,000,000", &|| beside("replay", json!({}))),
            ("during a redrive of 1,000,000", &|| beside("redrive", json!({"all": true}))),
            ("during a purge of 1,000,000", &|| beside("purge", json!({"state": "ready"}))),
        ],
    )?;
    for (name, ..) in &cases {
        let ratio = |unit: &&str| Some(report.median(name, DEEP, unit)? / report.median(name, SHALLOW, unit)?);
        let worst = CALLS.into_iter().max_by(|a, b| ratio(a).unwrap_or(0.0).total_cmp(&ratio(b).unwrap_or(0.0)));
        report.target(name, worst.unwrap_or_default(), [DEEP, SHALLOW], At::Most(2.0));
    }
    Ok(())
}

fn median(mut micros: Vec<f64>) -> f64 {
    micros.sort_by(f64::total_cmp);
    micros[micros.len() / 2]
}

/// One call at a time, with the backlog staying as it is.
fn calls(depth: u64, waiting: Members, passing: Members) -> Result<Figures> {
    let mut ours = Sortyard { members: Some(waiting), ..Sortyard::start(1) };
    fill(&ours, &Work { connections: 2, ..work() }, depth)?;
    ours.members = Some(passing);
    // So that there is always a batch to receive.
    fill(&ours, &Work { connections: 2, ..work() }, 1_000)?;
    let mut request = Template::new(ours.publish_request(&[work().bodies[0].as_str(); 100], 0));
    let mut times = [const { Vec::new() }; 3];
    block_on(async {
        let (mut wire, mut receiver, mut stamp) = (ours.wire().await?, ours.receiver(100).await?, 1 << 47);
        for _ in 0..400 {
            let mut last = Instant::now();
            let mut lap = |call: usize| {
                times[call].push(std::mem::replace(&mut last, Instant::now()).elapsed().as_secs_f64() * 1e6)
            };
            http::call(&mut wire, request.stamped(&mut stamp)).await?;
            lap(0);
            ensure!(receiver.receive().await? > 0, "nothing came");
            lap(1);
            receiver.acknowledge().await?;
            lap(2);
        }
        Ok(())
    })?;
    Ok(times.into_iter().map(median).zip(CALLS).collect())
}

fn lateness() -> Result<Figures> {
    let ours = Sortyard { members: Some(|nth| json!({"delay": format!("{}s", 600 + nth)})), ..Sortyard::start(1) };
    fill(&ours, &work(), MILLION)?;
    let mut most = 0f64;
    for _ in 0..50 {
        let sent = Instant::now();
        ours.gateway.send("q0", "delay=20ms", "soon").ok();
        ours.gateway.take("q0", 1);
        most = most.max(sent.elapsed().as_secs_f64() * 1e3 - 20.0);
    }
    Ok(vec![(most, "ms late at most")])
}

fn beside(call: &str, request: Value) -> Result<Figures> {
    let settings = if call == "redrive" { "ttl = '1ms'" } else { "retain = { for = '1h' }" };
    let ours = Sortyard::of(Setup::new(&format!("{}{settings}\n[queues.other]", config(1, ""))), 1);
    let count = fill(&ours, &work(), MILLION)?;
    match call {
        "replay" => drop(consume(&ours, 1_000, count)?),
        "redrive" => {
            ours.gateway.wait_for_count("q0", "dead", count);
            ours.gateway.patch("/v1/queues/q0", json!({"ttl": null})).ok();
        }
        _ => {}
    }
    let (client, started, mut longest) = (&*ours.gateway, Instant::now(), Duration::ZERO);
    let answer = std::thread::scope(|scope| {
        let bulk = scope.spawn(|| client.post(&format!("/v1/queues/q0/{call}"), request).ok());
        while !bulk.is_finished() {
            let sent = Instant::now();
            client.send("other", "", "meanwhile").ok();
            longest = longest.max(sent.elapsed());
        }
        bulk.join()
    });
    ensure!(
        answer.is_ok_and(|answer| answer["moved"] == count || answer["purged"] == count),
        "the {call} was not whole"
    );
    Ok(vec![(longest.as_secs_f64() * 1e3, "ms at most"), (started.elapsed().as_secs_f64(), "s for the call")])
}
