use serde_json::json;
use sortyard_harness::{Answer, Ask, Client, Gateway};

use super::{assert_has, bodies};

const TOPOLOGY: &str = "[exchanges.x]\n[queues.q]\nbindings = [{ exchange = 'x', key = 'good' }]\n[queues.other]";

fn lines(client: &Client, path: &str, text: impl Into<Vec<u8>>) -> Answer {
    let request = client.request("POST", path).header("Content-Type", "Application/X-NDJSON; charset=utf-8");
    request.header("Sortyard-Header-Region", "north").body(text.into()).ask()
}

#[test]
fn each_line_is_a_message_however_the_file_was_saved() {
    let gateway = Gateway::start(TOPOLOGY);
    let path = "/v1/exchanges/x/batch?key=good&id=run";
    let results = lines(&gateway, path, "\u{feff}{\"a\": 1}\r\n\r\n  \n  two \nthree").list("results");
    assert_eq!(results, ["run-1", "run-2", "run-3"].map(|id| json!({"id": id, "status": "queued", "queues": ["q"]})));
    let messages = gateway.take("q", 3);
    assert_eq!(bodies(&messages), ["{\"a\": 1}", "  two ", "three"]);
    assert_has(
        &messages[2],
        json!({"key": "good", "headers": {"region": "north"}, "content_type": "application/json"}),
    );

    let again = lines(&gateway, path, "{\"a\": 1}\n  two \nthree\n").list("results");
    assert!(again.iter().all(|result| result["status"] == "duplicate"), "{again:?}");
    assert!(lines(&gateway, path, "\n").list("results").is_empty());
    assert!(lines(&gateway, path, "a\rb\r").fails(400, "invalid").contains("carriage return"));
    assert!(lines(&gateway, path, b"\xff\xfea\0\n\0b\0").fails(400, "invalid").contains("UTF-16"));
}

#[test]
fn a_json_batch_gives_each_message_its_own_values() {
    let gateway = Gateway::start(TOPOLOGY);
    let batch = r#"{"messages": [
        {"body": "a\n\u00e9\ud83e\udd80", "id": "1", "key": "k", "headers": {"Tenant-ID": "7"}, "content_type": "text/plain"},
        {"body_base64": "/wA="},
        {"body": {"kept": [1.50, "as written"]}}
    ]}"#;
    // As `curl -d` sends it.
    let request = gateway
        .request("POST", "/v1/queues/q/batch?key=shared")
        .header("Content-Type", "application/x-www-form-urlencoded");
    assert_eq!(request.body(batch).ask().list("results").len(), 3);
    let messages = gateway.take("q", 3);
    assert_has(
        &messages[0],
        json!({"body": "a\né🦀", "id": "1", "key": "k", "headers": {"Tenant-ID": "7"}, "content_type": "text/plain"}),
    );
    assert_has(&messages[1], json!({"body_base64": "/wA=", "key": "shared", "content_type": null}));
    assert_has(&messages[2], json!({"body": r#"{"kept": [1.50, "as written"]}"#, "content_type": "application/json"}));
}

#[test]
fn text_is_read_alike_whatever_else_its_batch_holds() {
    let gateway = Gateway::start(TOPOLOGY);
    let texts = r#"{"body": ""}, {"body": "plain é"}, {"body": "{\"a\":\n\"\u00e9\ud83e\udd80\\\"}", "key": "k"}"#;
    for (start, more) in [("", ""), ("\u{feff}", ""), ("", r#", {"body": [1]}"#)] {
        let batch = format!(r#"{start}{{"messages": [{texts}{more}]}}"#);
        let count = gateway.request("POST", "/v1/queues/q/batch").body(batch).ask().list("results").len();
        let messages = gateway.take("q", count);
        assert_eq!(bodies(&messages[..3]), ["", "plain é", "{\"a\":\n\"é🦀\\\"}"]);
        assert_has(&messages[2], json!({"key": "k", "content_type": null}));
    }
}

#[test]
fn one_bad_message_stops_the_whole_batch() {
    let gateway = Gateway::start(TOPOLOGY);
    let good = json!({"queue": "other", "body": "a", "id": "1"});
    for (bad, status, code) in [
        (json!({"exchange": "x", "key": "bad", "body": "b"}), 422, "unroutable"),
        (json!({"queue": "nowhere", "body": "b"}), 404, "not_found"),
        (json!({"queue": "other", "body": "b", "id": "1"}), 409, "id_conflict"),
        (json!({"queue": "q", "boddy": "b"}), 400, "invalid"),
        (json!({"queue": "q", "exchange": "x", "body": "b"}), 400, "invalid"),
        (json!({"queue": "q", "body": "b", "body_base64": "Yg=="}), 400, "invalid"),
        (json!({"queue": "q", "body_base64": "!"}), 400, "invalid"),
        (json!({"queue": "q", "body": "b", "delay": 5}), 400, "invalid"),
        (json!({"queue": "q", "body": 5}), 400, "invalid"),
        (json!({"queue": "q"}), 400, "invalid"),
        (json!(["q"]), 400, "invalid"),
        (json!([null, "q", "b", null, null, null, null, null, null, null, null, null, null]), 400, "invalid"),
    ] {
        for path in ["/v1/batch", "/v1/batch?dry_run=true"] {
            let answer = gateway.post(path, json!({"messages": [good, bad]}));
            answer.fails(status, code);
            assert_eq!(answer.json()["index"], 1, "{bad}");
        }
    }
    gateway.post("/v1/queues/q/batch", json!({"messages": [good]})).fails(400, "invalid");
    lines(&gateway, "/v1/batch", "a\n").fails(400, "invalid");
    let untyped = gateway.request("POST", "/v1/queues/q/batch").body("{\"a\":1}\n{\"a\":2}").ask();
    assert!(untyped.fails(400, "invalid").contains("application/x-ndjson"));
    assert!(gateway.receive("other", "").is_empty());
    assert_eq!(gateway.post("/v1/batch", json!({"messages": [good]})).list("results")[0]["status"], "queued");
}

#[test]
fn a_partial_batch_stores_the_good_ones() {
    let gateway = Gateway::start(TOPOLOGY);
    let messages = json!({"messages": [
        {"bdoy": "0"}, {"body": "1", "key": "good"}, {"body": "2", "key": "bad"}, {}, {"body": "4", "key": "good"}, {},
    ]});
    let answer = gateway.post("/v1/exchanges/x/batch?partial=true", messages);
    assert_eq!(answer.status, 207);
    let results = answer.json()["results"].take();
    let outcomes: Vec<_> =
        results.as_array().unwrap().iter().map(|it| it.get("status").unwrap_or(&it["error"]["code"])).collect();
    assert_eq!(outcomes, ["invalid", "queued", "unroutable", "invalid", "queued", "invalid"]);
    assert_eq!(results[2]["error"]["index"], 2);
    assert_eq!(bodies(&gateway.take("q", 2)), ["1", "4"]);
    gateway.post("/v1/queues/q/batch?partial=true", json!({"messages": [{"body": "a"}]})).ok();
}

#[test]
fn a_batch_past_its_limits_is_refused() {
    let gateway = Gateway::start("[limits]\nbatch_messages = 3\nbatch_bytes = '1KiB'\nbody = '100B'\n[queues.q]");
    lines(&gateway, "/v1/queues/q/batch", "a\n".repeat(4)).fails(413, "too_large");
    gateway.post("/v1/queues/q/batch", json!({"messages": vec![json!({"body": "a"}); 4]})).fails(413, "too_large");
    lines(&gateway, "/v1/queues/q/batch", "\n".repeat(1025)).fails(413, "too_large");
    let long_line = lines(&gateway, "/v1/queues/q/batch", format!("a\n{}", "b".repeat(101)));
    long_line.fails(413, "too_large");
    assert_eq!(long_line.json()["index"], 1);
    assert!(gateway.receive("q", "").is_empty());
    lines(&gateway, "/v1/queues/q/batch", "a\n".repeat(3)).ok();
}
