use std::{
    collections::HashSet,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use sortyard_harness::{Client, Setup, github_payloads, wait_for};

use super::built_plugin;

const CONFIG: &str =
    "plugins.by-sender = { path = 'route.wasm', config = { by = 'field:/sender/type', routes = { Bot = ['bots'] } } }
    exchanges.github = { plugins = ['by-sender'] }
    queues.people = { bindings = [{ exchange = 'github', key = '#' }] }
    queues.bots = {}";

#[test]
fn every_payload_that_got_a_200_comes_out_after_kill_9_under_load() {
    let payloads: Vec<_> = github_payloads().into_iter().map(|(event, body)| (event, format!("{body:#}\n"))).collect();
    assert_eq!(payloads.len(), 329);
    let mut gateway = Setup::new(CONFIG).file("route.wasm", built_plugin("route-by-field")).start();
    let (next, accepted) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    let publish_until_it_dies = |client: &Client| {
        loop {
            let id = next.fetch_add(1, Relaxed);
            let (event, body) = &payloads[id % payloads.len()];
            let request = client.request("POST", &format!("/v1/exchanges/github/messages?id={id}&key={event}"));
            let Ok(response) = request.body(body.clone()).send() else { return };
            assert_eq!(response.status(), 200);
            accepted.lock().unwrap().push(id);
        }
    };
    for round in 1..=3 {
        let client = Client::clone(&gateway);
        std::thread::scope(|scope| {
            (0..16).for_each(|_| drop(scope.spawn(|| publish_until_it_dies(&client))));
            wait_for("a round of payloads", || {
                (accepted.lock().unwrap().len() >= round * payloads.len()).then_some(())
            });
            gateway.kill();
        });
        gateway.restart();
    }

    let mut came_out = HashSet::new();
    for queue in ["people", "bots"] {
        let count = gateway.stats(queue)["ready"].as_u64().unwrap();
        assert!(count > 0, "the plugin sent nothing to {queue}");
        for message in gateway.take(queue, count as usize) {
            let id: usize = message["id"].as_str().unwrap().parse().unwrap();
            let (event, body) = &payloads[id % payloads.len()];
            assert!(message["body"] == *body && message["key"] == *event, "message {id} has changed");
            assert!(came_out.insert(id), "message {id} came twice");
        }
    }
    let lost: Vec<_> = accepted.into_inner().unwrap().into_iter().filter(|id| !came_out.contains(id)).collect();
    assert!(lost.is_empty(), "lost: {lost:?}");
}
