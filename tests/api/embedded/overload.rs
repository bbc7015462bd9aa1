use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;
use sortyard_harness::{Ask, Gateway, wait_for};

use super::wire::Wire;

const MIB: usize = 1 << 20;
const SEND: &str = "/v1/queues/q/messages";

#[track_caller]
fn wait_for_buffered(gateway: &Gateway, holds: impl Fn(usize) -> bool) {
    gateway.wait_for_metric("sortyard_buffered_bytes", &[], |bytes| holds(bytes as usize));
}

#[test]
fn a_length_past_the_limit_is_refused_before_the_body_is_sent() {
    let gateway = Gateway::start("limits.body = '1KiB'\n[queues.q]");
    Wire::post(&gateway, SEND, 1 << 40).answer().fails(413, "too_large");
    let head =
        format!("POST {SEND} HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: 1025\r\n\r\n");
    Wire::to(&gateway).send(head).answer().fails(413, "too_large");

    let chunk = format!("400\r\n{}\r\n", "a".repeat(1024));
    let chunked = format!("POST {SEND} HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n{chunk}");
    Wire::to(&gateway).send(&chunked).send(chunk).answer().fails(413, "too_large");
    Wire::to(&gateway).send(&chunked).send("0\r\n\r\n").answer().ok();
}

#[test]
fn a_client_that_sends_everything_first_still_reads_its_refusal() {
    let gateway = Gateway::start("limits.body = '1KiB'\n[queues.q]");
    Wire::post(&gateway, SEND, 32 * MIB).send(vec![0; 32 * MIB]).answer().fails(413, "too_large");
}

#[test]
fn stalled_uploads_hold_only_what_they_have_sent() {
    let gateway = Gateway::start("limits.memory = '8MiB'\nhttp.timeout = '1h'\n[queues.q]");
    let mut stalled: Vec<_> = (0..50).map(|_| Wire::post(&gateway, SEND, 16 * MIB)).collect();
    stalled.iter_mut().for_each(|wire| _ = wire.send("0123456789"));
    wait_for_buffered(&gateway, |bytes| (500..=1000).contains(&bytes));
    gateway.send("q", "", vec![0; 4 * MIB]).ok();
    drop(stalled);
    wait_for_buffered(&gateway, |bytes| bytes == 0);
    assert_eq!(gateway.stats("q")["ready"], 1, "a body that was cut short was stored");
}

#[test]
fn large_bodies_past_the_budget_get_503_and_small_ones_pass() {
    let gateway = Gateway::start("limits.memory = '8MiB'\nhttp.timeout = '1h'\n[queues.q]");
    let mut holder = Wire::post(&gateway, SEND, 6 * MIB);
    holder.send(vec![0; 6 * MIB - 1]);
    wait_for_buffered(&gateway, |bytes| bytes == 6 * MIB);
    gateway.send("q", "", vec![0; 2 * MIB]).fails(503, "overloaded");
    gateway.send("q", "", "small").ok();
    gateway.ack("q", &gateway.next("q"));
    holder.send([0]).answer().ok();
    gateway.send("q", "", vec![0; 2 * MIB]).ok();
}

#[test]
fn a_message_larger_than_the_budget_is_delivered_beside_requests_that_hold_little() {
    let gateway = Gateway::start("limits.memory = '8MiB'\nhttp.timeout = '1h'\n[queues.q]\n[queues.idle]");
    gateway.send("q", "", vec![b'a'; 10 * MIB]).ok();
    let mut poll = Wire::post(&gateway, "/v1/queues/idle/receive?wait=60s", 2);
    poll.send("{}");
    wait_for_buffered(&gateway, |bytes| (1..100).contains(&bytes));
    let received = gateway.post("/v1/queues/q/receive", json!({})).list("messages");
    assert_eq!(received[0]["body"].as_str().unwrap().len(), 10 * MIB);
}

#[test]
fn each_of_200_bodies_of_16_mib_at_once_is_taken_or_told_to_retry() {
    // Dropped once they are read, to spare the disk.
    let gateway = Gateway::start("http.timeout = '1h'\nexchanges.x.unroutable = 'drop'");
    let mut uploads: Vec<_> = (0..200).map(|_| Wire::post(&gateway, "/v1/exchanges/x/messages", 16 * MIB)).collect();
    let piece = vec![0; MIB];
    (0..16).for_each(|_| uploads.iter_mut().for_each(|wire| _ = wire.send(&piece)));
    let refusals = uploads.iter_mut().map(Wire::answer).filter(|answer| answer.status != 200);
    assert!((1..200).contains(&refusals.inspect(|answer| _ = answer.fails(503, "overloaded")).count()));
    wait_for_buffered(&gateway, |bytes| bytes == 0);
}

#[test]
fn each_of_5000_waiting_polls_gets_its_message() {
    setrlimit(Resource::Nofile, Rlimit { current: getrlimit(Resource::Nofile).maximum, ..getrlimit(Resource::Nofile) })
        .unwrap();
    let gateway = Gateway::start("limits.wait = '1h'\n[queues.q]\nlease = '1h'");
    let mut polls: Vec<_> = (0..5000).map(|_| Wire::post(&gateway, "/v1/queues/q/receive?wait=1h", 0)).collect();
    gateway.wait_for_metric("sortyard_http_connections", &[], |count| count > 5000.0);
    gateway.post("/v1/queues/q/batch", json!({"messages": vec![json!({"body": "a"}); 5000]})).ok();
    assert!(polls.iter_mut().all(|poll| poll.answer().list("messages").len() == 1));
}

#[test]
fn slow_and_idle_clients_are_let_go_but_a_long_poll_is_not() {
    let gateway = Gateway::start("http.timeout = '2s'\n[queues.q]");
    let mut poll = Wire::post(&gateway, "/v1/queues/q/receive?wait=60s", 0);
    let (mut silent, mut half_a_head) = (Wire::to(&gateway), Wire::to(&gateway));
    half_a_head.send("POST /v1/que");
    assert!(Wire::post(&gateway, SEND, 100).send("a").answer().fails(503, "overloaded").contains("too slowly"));
    assert!(silent.rest().is_empty() && half_a_head.rest().is_empty());
    gateway.send("q", "", "a").ok();
    assert_eq!(poll.answer().list("messages").len(), 1);
}

#[test]
fn an_answer_is_charged_until_its_reader_takes_it_or_is_let_go() {
    let gateway = Gateway::start("http.timeout = '3s'\n[queues.q]");
    // Escaped, it is far more than the sockets' buffers hold.
    gateway.send("q", "", vec![0; 8 * MIB]).ok();
    let mut reader = Wire::post(&gateway, "/v1/queues/q/receive", 0);
    wait_for_buffered(&gateway, |bytes| bytes >= 48 * MIB);
    wait_for_buffered(&gateway, |bytes| bytes == 0);
    assert!(reader.rest().len() < 48 * MIB);
}

#[test]
fn a_receive_of_many_large_messages_gives_a_few() {
    let gateway = Gateway::start("[queues.q]");
    (0..12).for_each(|_| drop(gateway.send("q", "", vec![b'a'; MIB]).ok()));
    assert!((1..=9).contains(&gateway.receive("q", "max=1000").len()));
}

#[test]
fn connections_past_the_bound_get_503() {
    let gateway = Gateway::start("http.max_connections = 20\n[queues.q]");
    let mut polls: Vec<_> = (0..20).map(|_| Wire::post(&gateway, "/v1/queues/q/receive?wait=60s", 0)).collect();
    let mut refused = Wire::post(&gateway, SEND, 0);
    refused.answer().fails(503, "overloaded");
    assert!(refused.rest().is_empty());
    gateway.get("/healthz").ok();
    polls.truncate(1);
    wait_for("a free place", || (gateway.send("q", "", "a").status == 200).then_some(()));
    assert_eq!(polls[0].answer().list("messages").len(), 1);
}

#[test]
fn a_small_request_cannot_become_a_huge_batch() {
    let gateway = Gateway::start("[queues.q]");
    let request = gateway.request("POST", "/v1/queues/q/batch").header("Content-Type", "application/x-ndjson");
    request.header("Sortyard-Header-A", "v".repeat(60_000)).body("1\n".repeat(10_000)).ask().fails(413, "too_large");
    gateway.post("/v1/queues/q/ack", json!({"receipts": vec![""; 10_001]})).fails(413, "too_large");
}

#[test]
fn deeply_nested_json_overflows_no_stack() {
    let gateway = Gateway::start(
        "[queues.q]\nkey_from = 'field:/z'\norder_key_from = 'field:/a/0/0/0/z'\ndedup = { by = 'field:/a' }",
    );
    let deep = format!("{}{}", "[".repeat(200_000), "]".repeat(200_000));
    gateway.send("q", "", format!(r#"{{"a": {deep}, "z": "end"}}"#)).ok();
    assert_eq!(gateway.next("q")["key"], "end");
    gateway.send("q", "", "{\"a\":".repeat(200_000)).ok();
    let ask =
        |method: &str, path: &str, body: &str| gateway.request(method, path).body(body.replace("DEEP", &deep)).ask();
    ask("POST", "/v1/queues/q/batch", r#"{"messages": [{"body": DEEP}]}"#).ok();
    for (method, path, body) in [
        ("POST", "/v1/batch", r#"{"messages": [{"headers": DEEP}]}"#),
        ("POST", "/v1/queues/q/ack", r#"{"receipts": DEEP}"#),
        ("POST", "/v1/queues/q/import", r#"{"messages": [{"deaths": [{"other": DEEP}]}]}"#),
        ("PUT", "/v1/queues/q", r#"{"stats": DEEP}"#),
        ("PATCH", "/v1/queues/q", r#"{"backoff": DEEP}"#),
        ("PUT", "/v1/definitions", r#"{"plugins": {"p": {"config": {"a": DEEP}}}}"#),
    ] {
        ask(method, path, body).fails(400, "invalid");
    }
}

#[test]
fn callers_without_a_token_cannot_take_the_whole_budget() {
    let config = "limits.memory = '8MiB'\nhttp.timeout = '1h'\n[queues.q]\n\
                  [exchanges.hooks]\nverify = { scheme = 'github', secrets = ['a-secret'] }";
    let gateway = sortyard_harness::Setup::new(config).admin("an-admin-secret-for-this-test").start();
    let head = format!(
        "POST /v1/exchanges/hooks/messages HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\nX-Hub-Signature-256: sha256={}\r\n\r\n",
        MIB,
        "0".repeat(64)
    );
    let mut stalled: Vec<_> = (0..40).map(|_| Wire::to(&gateway)).collect();
    stalled.iter_mut().for_each(|wire| _ = wire.send(&head).send(vec![0; MIB / 4]));
    gateway.wait_for_metric("sortyard_http_errors_total", &["503"], |count| count >= 30.0);
    gateway.send("q", "", vec![b'x'; 2 * MIB]).ok();
}

#[test]
fn fan_out_traces_and_repeated_headers_are_bounded() {
    let queues: String = (0..50).map(|nth| format!("queues.q{nth}.bindings = [{{ exchange = 'all' }}]\n")).collect();
    let gateway = Gateway::start(&format!("limits.batch_bytes = '1MiB'\nexchanges.all.type = 'fanout'\n{queues}"));
    let lines = |count: usize, query: &str| {
        let request = gateway.request("POST", &format!("/v1/exchanges/all/batch?{query}"));
        request.header("Content-Type", "application/x-ndjson").body("x\n".repeat(count)).ask()
    };
    lines(200, "").ok();
    assert!(lines(200, "dry_run=true").fails(413, "too_large").contains("trace"));
    assert!(lines(400, "").fails(413, "too_large").contains("too many queues"));
    let batch = format!(r#"{{"messages": [{{"body": "x", "headers": {{{}"a": ""}}}}]}}"#, r#""a": "", "#.repeat(1_000));
    let refusal =
        gateway.request("POST", "/v1/queues/q0/batch").header("Content-Type", "application/json").body(batch).ask();
    assert!(refusal.fails(400, "invalid").contains("at most 1000 headers"));
}

#[test]
fn an_answer_that_escaping_would_blow_up_is_refused_and_costs_no_attempt() {
    [0x00, 0x0b, 0x1f].into_iter().for_each(refused_when_full_of);
}

fn refused_when_full_of(control: u8) {
    let gateway = Gateway::start("limits.memory = '4MiB'\nhttp.timeout = '1h'\n[queues.q]");
    gateway.send("q", "", vec![control; MIB]).ok();
    let mut other = Wire::post(&gateway, SEND, MIB);
    other.send(vec![0; MIB - 1]);
    wait_for_buffered(&gateway, |bytes| bytes == MIB);
    gateway.request("POST", "/v1/queues/q/receive?ack=auto").ask().fails(503, "overloaded");
    drop(other);
    wait_for_buffered(&gateway, |bytes| bytes == 0);
    assert_eq!(gateway.next("q")["attempt"], 1);
}
