use sortyard_harness::{Ask, Gateway, Run, Setup, Signal, sortyard, wait_for};

use super::wire::Wire;
use crate::any_backend::bodies;

#[test]
fn sigterm_finishes_what_is_in_flight_and_ends_long_polls() {
    let mut gateway = Gateway::start("http.timeout = '1h'\nlimits.wait = '1h'\n[queues]\nq = {}\nidle = {}");
    let mut idle = Wire::to(&gateway);
    let mut poll = Wire::post(&gateway, "/v1/queues/idle/receive?wait=1h", 2);
    let mut upload = Wire::post(&gateway, "/v1/queues/q/messages", 2);
    poll.send("{}");
    upload.send("a");
    gateway.wait_for_metric("sortyard_buffered_bytes", &[], |bytes| bytes == 4.0);

    gateway.signal(Signal::TERM);
    assert!(poll.answer().list("messages").is_empty());
    assert!(idle.rest().is_empty());
    upload.send("b").answer().ok();
    assert!(gateway.wait().success());
    gateway.restart();
    assert_eq!(bodies(&gateway.take("q", 1)), ["ab"]);
}

#[test]
fn a_port_or_data_directory_in_use_is_one_line() {
    let first = Gateway::start("");
    let quiet = || Setup::new("log.level = 'error'");
    let same_port = quiet().listen(Some(first.address())).refusal();
    let same_data = quiet().args(&["--data", first.data().to_str().unwrap()]).refusal();
    for (refusal, names) in [(same_port, first.address()), (same_data, "sortyard-data")] {
        assert!(refusal.contains(names) && refusal.contains("in use") && refusal.lines().count() == 1, "{refusal}");
    }
    assert!(quiet().listen(Some("7575")).refusal().contains("HOST:PORT"));
    first.get("/readyz").ok();
    assert_eq!(first.request("HEAD", "/healthz").ask().status, 200);
}

#[test]
fn leases_and_receipts_outlast_a_restart() {
    let mut gateway = Gateway::start("[queues.q]\nlease = '1h'");
    gateway.send("q", "", "a").ok();
    let message = gateway.next("q");
    gateway.restart();
    assert!(gateway.receive("q", "wait=50ms").is_empty());
    gateway.ack("q", &message);
}

#[test]
fn probes_are_answered_while_the_gateway_starts() {
    // A Redis that never answers keeps it starting.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (peer, address) =
        (silent.local_addr().unwrap(), format!("127.0.0.1:{}", sortyard_harness::services::free_port()));
    let backend = ["--rabbitmq", &format!("amqp://{peer}"), "--redis", &format!("redis://{peer}")];
    let _starting = sortyard().args(["serve", "--listen", &address]).args(backend).start();
    silent.set_nonblocking(true).unwrap();
    let _held = wait_for("the gateway to connect", || silent.accept().ok());
    let wait_for_the_start = |_| {
        let mut stream = std::net::TcpStream::connect(&address).unwrap();
        std::io::Write::write_all(&mut stream, b"GET /v1/queues HTTP/1.1\r\nhost: localhost\r\n\r\n").unwrap();
        stream
    };
    let waiting: Vec<_> = (0..300).map(wait_for_the_start).collect();
    let client = sortyard_harness::Client::new(&format!("http://{address}"), None);
    assert_eq!(["/healthz", "/readyz"].map(|path| client.get(path).status), [200, 503]);
    let is_refused = |stream: &std::net::TcpStream| {
        let mut start = [0; 12];
        stream.set_nonblocking(true).unwrap();
        stream.peek(&mut start).is_ok() && start == *b"HTTP/1.1 503"
    };
    wait_for("those past 256 to be refused", || {
        (waiting.iter().filter(|it| is_refused(it)).count() == 44).then_some(())
    });
}
