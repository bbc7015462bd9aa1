use std::{fs, process::Command};

use sortyard_harness::{Gateway, Signal, wait_for};

use crate::run::{Ended, JOBS, Run, cli, fields};

const UNTIL_GO: &str = "touch started-$(cat); until [ -e go ]; do sleep 0.05; done";

fn worker(gateway: &Gateway, flags: &str, command: &str) -> Command {
    let mut worker = cli(gateway, &format!("consume jobs {flags} --exec"));
    worker.arg(command);
    worker
}

fn wait_for_start(gateway: &Gateway, body: &str) {
    wait_for("the command to start", || gateway.folder().join(format!("started-{body}")).exists().then_some(()));
}

#[test]
fn the_exit_status_settles_the_message() {
    let gateway = Gateway::start("[queues.jobs]\nbackoff = { initial = \"1h\", max = \"1h\" }");
    cli(&gateway, "publish -q jobs 0 3 65").run().ok();
    worker(&gateway, "--drain --reject-on 65", "echo no good >&2; exit $(cat)").run().fails("2 commands failed");
    assert_eq!(fields(&gateway.peek("jobs", "delayed"), "last_error"), ["exit status: 3: no good"]);
    assert_eq!(fields(&gateway.peek("jobs", "dead"), "body"), ["65"]);
    assert_eq!(gateway.metric("sortyard_queue_messages", &[]), 2.0);
}

#[test]
fn a_message_is_data_to_the_command() {
    let gateway = Gateway::start(JOBS);
    let text = "$(touch made)'\";";
    gateway.cli(&["publish", "-q", "jobs", "--id", text, "--key", text, "-H", "a: b", text]).run().ok();
    let show = r#"echo "$(cat) $MESSAGE_ID $MESSAGE_KEY $MESSAGE_ATTEMPT $MESSAGE_HEADERS""#;
    assert_eq!(worker(&gateway, "-n 1", show).run().ok(), format!("{text} {text} {text} 1 {{\"a\":\"b\"}}\n"));
    assert!(!gateway.folder().join("made").exists());
}

#[test]
fn a_command_need_not_read_a_large_body() {
    let gateway = Gateway::start(JOBS);
    gateway.send("jobs", "", "x".repeat(1 << 20)).ok();
    worker(&gateway, "-n 1", "true").run().ok();
    assert_eq!(gateway.metric("sortyard_queue_messages", &[]), 0.0);
}

#[test]
fn a_mistyped_command_costs_no_attempt() {
    let gateway = Gateway::start(JOBS);
    cli(&gateway, "publish -q jobs a b").run().ok();
    worker(&gateway, "-j 1", "./no-such-program").run().fails("the shell cannot run");
    let messages = gateway.receive("jobs", "max=2");
    assert!(messages.len() == 2 && messages.iter().all(|message| message["attempt"] == 1));
}

#[test]
fn commands_run_side_by_side_with_their_leases_kept_and_finish_after_a_signal() {
    let gateway = Gateway::start(JOBS);
    cli(&gateway, "publish -q jobs a b c d").run().ok();
    let running = worker(&gateway, "-j 3 --lease 6s", UNTIL_GO).start();
    ["a", "b", "c"].into_iter().for_each(|body| wait_for_start(&gateway, body));
    running.signal(Signal::TERM);
    gateway.wait_for_metric("sortyard_settlements_total", &["extend"], |count| count >= 3.0);
    fs::write(gateway.folder().join("go"), "").unwrap();
    Ended::of(running).ok();
    assert_eq!(fields(&gateway.peek("jobs", "ready"), "body"), ["d"]);
    assert_eq!(gateway.metric("sortyard_queue_messages", &[]), 1.0);
}

#[test]
fn a_second_signal_stops_the_command_and_gives_its_message_back() {
    let gateway = Gateway::start(JOBS);
    gateway.send("jobs", "", "a").ok();
    let running = worker(&gateway, "-j 1", UNTIL_GO).start();
    wait_for_start(&gateway, "a");
    running.signal(Signal::TERM);
    running.signal(Signal::INT);
    Ended::of(running).fails("went back to the queue");
    assert_eq!(gateway.next("jobs")["attempt"], 1);
}

#[test]
fn draining_follows_an_order_key_to_its_end() {
    let gateway = Gateway::start(JOBS);
    cli(&gateway, "publish -q jobs --order-key k 1 2 3 4").run().ok();
    assert_eq!(worker(&gateway, "--drain -j 4", "cat").run().ok(), "1234");
}
