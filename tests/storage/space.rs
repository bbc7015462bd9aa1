use std::time::Instant;

use serde_json::json;
use sortyard_harness::{Gateway, PATIENCE, Setup, bodies, folder_bytes, wait_for};

const MOST: u64 = 8 << 20;

fn small_gateway() -> Gateway {
    Setup::new("[queues.jobs]").args(&["--max-disk", "8MiB"]).start()
}

#[test]
fn a_fresh_directory_is_a_few_megabytes() {
    let gateway = Gateway::start("[queues.jobs]");
    gateway.send("jobs", "", "hello").ok();
    wait_for("the reserve", || gateway.data().join("reserve").exists().then_some(()));
    assert!(folder_bytes(&gateway.data()) < 3 << 20);
}

#[test]
fn at_the_limit_publishers_get_507_and_resume_once_consumers_have_made_room() {
    let mut gateway = small_gateway();
    let body = "x".repeat(50_000);
    let (mut taken, started) = (0, Instant::now());
    // The room is measured a few times a second, so the first refusal may come a little early.
    while gateway.get("/readyz").status == 200 {
        assert!(started.elapsed() < PATIENCE, "/readyz never showed that the disk is full");
        let answer = gateway.send("jobs", &format!("id=m{taken}"), body.clone());
        if answer.status == 200 {
            taken += 1;
        } else {
            answer.fails(507, "disk_full");
        }
        assert!(folder_bytes(&gateway.data()) <= MOST);
    }
    assert!(taken > 120, "only {taken} fitted");
    assert!(gateway.get("/readyz").text().contains("no room"));
    gateway.send("jobs", &format!("id=m{taken}"), body.clone()).fails(507, "disk_full");

    gateway.restart();
    assert_eq!(gateway.take("jobs", taken).len(), taken);
    wait_for("room", || (gateway.get("/readyz").status == 200).then_some(()));
    assert_eq!(
        gateway.send("jobs", &format!("id=m{taken}"), body).ok()["status"],
        "queued",
        "a refusal uses up no key"
    );
}

#[test]
fn parked_and_delayed_messages_do_not_keep_the_space_of_those_that_passed() {
    let mut gateway = small_gateway();
    let publish = |query: &str, body: String| {
        wait_for("room", || (gateway.send("jobs", query, body.clone()).status == 200).then_some(()))
    };
    for round in 0..20 {
        publish("delay=365d", format!("delayed {round}"));
        publish("", format!("parked {round}"));
        gateway.settle("jobs", "reject", &gateway.next("jobs"), json!({})).ok();
        (0..12).for_each(|_| publish("", "x".repeat(100_000)));
        gateway.take("jobs", 12);
    }
    assert!(gateway.metric("sortyard_compacted_bytes_total", &[]) > 0.0);
    gateway.restart();
    for (state, word) in [("delayed", "delayed"), ("dead", "parked")] {
        assert_eq!(
            bodies(&gateway.peek("jobs", state)),
            (0..20).map(|round| format!("{word} {round}")).collect::<Vec<_>>()
        );
    }
}
