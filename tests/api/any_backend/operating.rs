use serde_json::json;
use sortyard_harness::Gateway;

use super::{assert_has, bodies, fail_next, fill, poll_while};

#[test]
fn peek_pages_through_without_taking() {
    let gateway = Gateway::start("[queues.q]");
    fill(&gateway, "q", "", "1 2 3 4 5");
    let (mut seen, mut cursor) = (Vec::new(), Some(String::new()));
    while let Some(from) = cursor {
        let page = gateway.get(&format!("/v1/queues/q/messages?limit=2&cursor={from}"));
        assert!(page.list("messages").len() <= 2);
        seen.extend(page.list("messages"));
        cursor = page.json()["cursor"].as_str().map(Into::into);
    }
    assert_eq!(bodies(&seen), ["1", "2", "3", "4", "5"]);
    assert_has(&seen[0], json!({"state": "ready", "attempts": 0, "last_error": null}));
    assert_eq!(seen[0].get("receipt"), None);
    assert_has(&gateway.next("q"), json!({"body": "1", "attempt": 1}));
    for query in ["cursor=rubbish", "state=parked", "limit=0", "limit=1001"] {
        gateway.get(&format!("/v1/queues/q/messages?{query}")).fails(400, "invalid");
    }
}

#[test]
fn each_state_is_counted_shown_and_purged_by_itself() {
    let gateway = Gateway::start("[queues.q]\nlease = '1h'");
    fill(&gateway, "q", "", "dead leased ready");
    fill(&gateway, "q", "delay=1h", "delayed");
    fail_next(&gateway, "q", "reject");
    gateway.next("q");
    assert_has(&gateway.stats("q"), json!({"ready": 1, "delayed": 1, "leased": 1, "dead": 1, "bytes": 12}));
    gateway.post("/v1/queues/q/purge", json!({})).fails(400, "invalid");
    for state in ["delayed", "dead", "ready", "leased"] {
        assert_eq!(bodies(&gateway.peek("q", state)), [state]);
        assert_eq!(gateway.post("/v1/queues/q/purge", json!({"state": state})).ok(), json!({"purged": 1}));
        assert_eq!(gateway.stats("q")[state], 0);
    }
}

#[test]
fn cancel_deletes_by_id_unless_it_is_leased() {
    let mut gateway = Gateway::start("[queues.q]\nlease = '1h'\ndedup = { by = 'none' }");
    fill(&gateway, "q", "id=held", "held");
    gateway.next("q");
    fill(&gateway, "q", "id=a%2Fb", "ready");
    fill(&gateway, "q", "id=a%2Fb&delay=30m", "timer");
    gateway.delete("/v1/queues/q/messages/held").fails(409, "in_use");
    assert_eq!(gateway.delete("/v1/queues/q/messages/a%2Fb").ok(), json!({"cancelled": 2}));
    gateway.restart();
    gateway.delete("/v1/queues/q/messages/a%2Fb").fails(404, "not_found");
    assert_eq!(gateway.stats("q")["delayed"], 0);
}

#[test]
fn a_paused_queue_takes_messages_and_gives_none() {
    let mut gateway = Gateway::start("[queues.q]");
    gateway.post("/v1/queues/q/pause", json!({})).ok();
    fill(&gateway, "q", "", "a");
    gateway.restart();
    assert_eq!(gateway.get("/v1/queues/q").ok()["paused"], true);
    assert!(gateway.receive("q", "wait=100ms").is_empty());
    let resume = || _ = gateway.post("/v1/queues/q/resume", json!({})).ok();
    assert_eq!(bodies(&poll_while(&gateway, "q", resume)), ["a"]);
    gateway.post("/v1/queues/nowhere/pause", json!({})).fails(404, "not_found");
}

#[test]
fn a_redrive_is_narrowed_by_id_cause_key_and_limit() {
    let gateway = Gateway::start("[queues]\nq = { max_attempts = 1 }\nother = {}");
    for (name, key, action) in
        [("a", "x", "reject"), ("b", "x", "nack"), ("c", "y", "reject"), ("d", "x", "reject"), ("e", "x", "reject")]
    {
        fill(&gateway, "q", &format!("id={name}&key={key}"), name);
        fail_next(&gateway, "q", action);
    }
    for bad in [
        json!({}),
        json!({"all": true, "ids": ["a"]}),
        json!({"all": true, "into": "nowhere"}),
        json!({"all": true, "state": "leased"}),
    ] {
        gateway.post("/v1/queues/q/redrive", bad).fails(400, "invalid");
    }
    for (choice, queue, body) in [
        (json!({"ids": ["d", "unknown"]}), "q", "d"),
        (json!({"all": true, "cause": "exhausted"}), "q", "b"),
        (json!({"all": true, "key": "y", "into": "other"}), "other", "c"),
        (json!({"all": true, "limit": 1}), "q", "a"),
    ] {
        assert_eq!(gateway.post("/v1/queues/q/redrive", choice).ok()["moved"], 1);
        assert_eq!(bodies(&gateway.take(queue, 1)), [body]);
    }
    assert_eq!(bodies(&gateway.peek("q", "dead")), ["e"]);
}

#[test]
fn a_redrive_of_ready_messages_empties_an_error_queue_or_moves_a_backlog() {
    let gateway = Gateway::start(
        "[queues]\na = { dead_letter = { queue = 'errors' } }\nb = { dead_letter = { queue = 'errors' } }\nerrors = {}",
    );
    for queue in ["a", "b"] {
        fill(&gateway, queue, "", queue);
        fail_next(&gateway, queue, "reject");
    }
    fill(&gateway, "errors", "", "1 2");
    assert_eq!(gateway.post("/v1/queues/errors/redrive", json!({"all": true, "state": "ready"})).ok()["moved"], 2);
    for queue in ["a", "b"] {
        assert_eq!(bodies(&gateway.take(queue, 1)), [queue]);
    }
    gateway.post("/v1/queues/errors/redrive", json!({"all": true, "state": "ready", "into": "a"})).ok();
    assert_eq!(bodies(&gateway.take("a", 2)), ["1", "2"]);
}
