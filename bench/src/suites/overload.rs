use std::{rc::Rc, time::Duration};

use anyhow::{Result, ensure};
use tokio::task::JoinSet;

use super::OURS;
use crate::{
    load::{Work, block_on, fill},
    payload::order,
    report::{Figures, Report},
    systems::{System, sortyard::Sortyard},
    wire::http,
};

/// How long clients that neither send nor read stay.
const STALL: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq)]
enum Manner {
    Whole,
    StallsSending,
    StallsReading,
}

pub fn run(report: &mut Report<'_>) -> Result<()> {
    let upload = http::request("POST", "/v1/queues/q0/messages", "", &vec![b'x'; 16 << 20]);
    let receive = |query: &str| http::request("POST", &format!("/v1/queues/q0/receive?{query}"), "", b"");
    for (name, clients, request, manner, waiting) in [
        ("5,000 waiting polls", 5_000, receive("wait=3s"), Manner::Whole, 0),
        ("200 uploads of 16 MiB at once", 200, upload.clone(), Manner::Whole, 0),
        ("200 uploads of 16 MiB that stall", 200, upload, Manner::StallsSending, 0),
        ("200 receives of 1,000 messages of 1 MiB", 200, receive("max=1000"), Manner::Whole, 2_000),
        ("200 such receives that are never read", 200, receive("max=1000"), Manner::StallsReading, 2_000),
    ] {
        let request = Rc::new(request);
        report.repeat(1, name, &[(OURS, &|| crowd(clients, &request, manner, waiting))])?;
    }
    Ok(())
}

fn crowd(clients: usize, request: &Rc<Vec<u8>>, manner: Manner, waiting: u64) -> Result<Figures> {
    let ours = Sortyard::start(1);
    fill(&ours, &Work::new(order(1 << 20), 1, 4), waiting)?;
    let statuses = block_on(async {
        let mut tasks = JoinSet::new();
        for _ in 0..clients {
            let (mut wire, request) = (ours.wire().await?, request.clone());
            tasks.spawn_local(async move {
                let sent = if manner == Manner::StallsSending { &request[..request.len() - 1] } else { &request[..] };
                // A refusal may come, and the connection close, before all has been sent.
                _ = wire.send(sent).await;
                if manner != Manner::Whole {
                    tokio::time::sleep(STALL).await;
                    return None;
                }
                Some(http::answer(&mut wire).await.map_or(0, |(status, _)| status))
            });
        }
        anyhow::Ok(tasks.join_all().await)
    })?;
    let count = |status: u16| statuses.iter().filter(|&&it| it == Some(status)).count() as f64;
    ensure!(
        statuses.iter().flatten().all(|status| [200, 503].contains(status)),
        "some got neither 200 nor 503: {statuses:?}"
    );
    ours.gateway.send("q0", "", "still there").ok();
    Ok(vec![(ours.usage().peak_megabytes, "MB at the peak"), (count(200), "served"), (count(503), "told 503")])
}
