use std::io::{BufRead, BufReader, Lines};

use serde_json::{Value, json};
use sortyard_harness::{Client, Gateway, Setup, wait_for};

use crate::ADMIN;

struct Stream(Lines<BufReader<reqwest::blocking::Response>>);

impl Stream {
    fn open(client: &Client, path: &str) -> Self {
        let response = client.request("GET", path).send().unwrap();
        assert_eq!(response.status(), 200);
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        Self(BufReader::new(response).lines())
    }

    /// `None` at a clean end.
    fn event(&mut self) -> Option<(String, Value)> {
        let name = self.0.find_map(|line| line.unwrap().strip_prefix("event: ").map(String::from))?;
        let data = self.0.next().unwrap().unwrap();
        Some((name, serde_json::from_str(data.strip_prefix("data: ").unwrap()).unwrap()))
    }

    #[track_caller]
    fn expect(&mut self, expected: &str) -> Value {
        let (name, data) = self.event().expect("another event");
        assert_eq!(name, expected, "{data}");
        data
    }

    #[track_caller]
    fn message(&mut self) -> Value {
        self.expect("message")
    }
}

#[test]
fn prefetch_bounds_what_is_unsettled_and_each_settlement_makes_room() {
    let gateway = Gateway::start("[queues.jobs]\nlease = '10m'\nbackoff = { initial = '5m' }");
    gateway.send_numbers("jobs", "", 0..10);
    let mut stream = Stream::open(&gateway, "/v1/queues/jobs/events?prefetch=2");
    let (held, mut last) = (stream.message(), stream.message());
    gateway.settle("jobs", "extend", &held, json!({ "lease": "20m" })).ok();
    for (action, next) in [("ack", "2"), ("nack", "3"), ("reject", "4"), ("release", "4")] {
        assert_eq!(gateway.stats("jobs")["leased"], 2);
        gateway.settle("jobs", action, &last, json!({})).ok();
        last = stream.message();
        assert_eq!((&last["body"], &last["attempt"]), (&json!(next), &json!(1)));
    }
    drop(stream);
    gateway.ack("jobs", &held);
}

#[test]
fn a_lapsed_lease_makes_room() {
    let gateway = Gateway::start("[queues.jobs]\nbackoff = { initial = '1ms' }");
    let mut stream = Stream::open(&gateway, "/v1/queues/jobs/events?lease=200ms");
    gateway.send("jobs", "", "one\n\nevent: forged\r").ok();
    let (first, second) = (stream.message(), stream.message());
    assert_eq!((&first["body"], &second["attempt"]), (&json!("one\n\nevent: forged\r"), &json!(2)));
}

#[test]
fn auto_ack_streams_a_backlog_in_order() {
    let gateway = Gateway::start("[queues.jobs]");
    gateway.send_numbers("jobs", "", 0..1000);
    let mut stream = Stream::open(&gateway, "/v1/queues/jobs/events?prefetch=64&ack=auto");
    (0..1000).for_each(|number| assert_eq!(stream.message()["body"], number.to_string()));
    assert_eq!(gateway.stats("jobs")["leased"], 0);
}

#[test]
fn a_stream_whose_client_has_left_takes_nothing() {
    use std::io::{Read, Write};
    let gateway = Gateway::start("[queues.jobs]\nlease = '10m'");
    let mut socket = std::net::TcpStream::connect(gateway.address()).unwrap();
    socket.write_all(b"GET /v1/queues/jobs/events?prefetch=5 HTTP/1.1\r\nhost: localhost\r\n\r\n").unwrap();
    socket.read_exact(&mut [0; 12]).unwrap();
    // The gateway's own close shows that it has noticed.
    socket.shutdown(std::net::Shutdown::Write).unwrap();
    let _ = socket.read_to_end(&mut Vec::new());
    gateway.send("jobs", "", "x").ok();
    assert_eq!(gateway.next("jobs")["attempt"], 1);
}

#[test]
fn a_tail_shows_what_is_stored_and_takes_nothing() {
    let gateway = Gateway::start(
        "[exchanges.orders]\n[queues.errors]\n\
         [queues.jobs]\nbindings = [{ exchange = 'orders', key = 'a' }]\ndead_letter = { queue = 'errors' }",
    );
    let [mut orders, mut jobs, mut errors] = ["exchanges/orders", "queues/jobs", "queues/errors"]
        .map(|it| Stream::open(&gateway, &format!("/v1/{it}/tail")));
    gateway.publish("orders", "key=a&dry_run=true", "dry").ok();
    gateway.publish("orders", "key=b", "unroutable").fails(422, "unroutable");
    (0..2).for_each(|_| drop(gateway.publish("orders", "key=a&id=1", "first").ok()));
    gateway.send("jobs", "", vec![255]).ok();
    gateway.publish("orders", "key=a", "last").ok();

    let seen = orders.message();
    assert_eq!((orders.message()["body"].take(), jobs.message()), (json!("last"), seen.clone()));
    assert_eq!(jobs.message()["body_base64"], "/w==");
    assert_eq!(gateway.stats("jobs")["ready"], 3);
    let mut received = gateway.next("jobs");
    gateway.settle("jobs", "reject", &received, json!({})).ok();
    assert_eq!(errors.message()["deaths"][0]["cause"], "rejected");
    received.as_object_mut().unwrap().retain(|name, _| !["receipt", "attempt", "lease_expires_at"].contains(&&**name));
    assert_eq!(received, seen);
}

#[test]
fn a_slow_reader_is_told_how_many_it_missed() {
    let gateway = Gateway::start("[queues.jobs]");
    let mut tail = Stream::open(&gateway, "/v1/queues/jobs/tail");
    let messages = vec![json!({ "body": "x".repeat(1 << 20) }); 40];
    gateway.post("/v1/queues/jobs/batch", json!({ "messages": messages })).ok();
    let (mut shown, mut missed) = (0, 0);
    while shown + missed < 40 {
        match tail.event().unwrap() {
            (name, data) if name == "missed" => missed += data["missed"].as_u64().unwrap(),
            _ => shown += 1,
        }
    }
    assert!(shown > 0 && missed > 0 && shown + missed == 40, "{shown} shown, {missed} missed");
}

#[test]
fn streams_need_their_right_for_as_long_as_they_run() {
    let token = |name: &str, right: &str| {
        format!("[tokens.{name}]\nsecret = '{name}-token-0123456789abcdef'\nallow = ['{right}']\n")
    };
    let gateway = Setup::new(&format!("[queues.jobs]\n{}{}", token("reader", "read"), token("worker", "consume:jobs")));
    let gateway = gateway.admin(ADMIN).start();
    let [reader, worker] =
        ["reader", "worker"].map(|name| gateway.with_token(&format!("{name}-token-0123456789abcdef")));
    reader.get("/v1/queues/jobs/events").fails(403, "forbidden");
    worker.get("/v1/queues/jobs/tail").fails(403, "forbidden");
    gateway.without_token().get("/v1/queues/jobs/tail").fails(401, "unauthorized");
    for path in ["queues/none/events", "queues/none/tail", "exchanges/jobs/tail"] {
        gateway.get(&format!("/v1/{path}")).fails(404, "not_found");
    }
    for query in ["prefetch=0", "prefetch=1001", "lease=0s", "max=1"] {
        worker.get(&format!("/v1/queues/jobs/events?{query}")).fails(400, "invalid");
    }

    let mut tail = Stream::open(&reader, "/v1/queues/jobs/tail");
    gateway.write_config("");
    wait_for("the token to go", || (reader.get("/v1/queues").status == 401).then_some(()));
    gateway.send("jobs", "", "not for them").ok();
    assert_eq!(tail.expect("error")["code"], "unauthorized");
    assert!(tail.event().is_none());
}

#[test]
fn streams_end_with_their_queue_and_with_the_gateway() {
    let mut gateway = Gateway::start("[queues.gone]\n[queues.jobs]");
    let mut orphan = Stream::open(&gateway, "/v1/queues/gone/events");
    gateway.delete("/v1/queues/gone").ok();
    assert_eq!(orphan.expect("error")["code"], "not_found");

    gateway.send("jobs", "", "x").ok();
    let mut full = Stream::open(&gateway, "/v1/queues/jobs/events");
    full.message();
    let [idle, tail] = ["events", "tail"].map(|it| Stream::open(&gateway, &format!("/v1/queues/jobs/{it}")));
    assert!(gateway.stop().success());
    assert!([full, idle, tail].iter_mut().all(|stream| stream.event().is_none()));
}
