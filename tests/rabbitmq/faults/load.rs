//! Publishers and consumers at two gateways, and the books that they keep.

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Mutex, MutexGuard, RwLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::sleep,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use sortyard_harness::{Client, wait_for};

const PACE: Duration = Duration::from_millis(10);

pub struct Load {
    pub gateways: RwLock<[Client; 2]>,
    pub publishing: AtomicBool,
    pub consuming: AtomicBool,
    books: Mutex<Books>,
}

#[derive(Default)]
pub struct Books {
    /// The bodies that got a 200.
    pub accepted: HashSet<String>,
    /// How often each body was given to a consumer who then meant to acknowledge it.
    pub received: HashMap<String, u32>,
    /// The last number that came for the first time with each order key.
    latest: HashMap<String, u64>,
    /// What must never happen.
    pub violations: Vec<String>,
    pub slowest: Duration,
    /// For each gateway.
    pub tallies: [Tally; 2],
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub accepted: u64,
    pub acknowledged: u64,
    pub refused: u64,
}

impl Load {
    pub fn new(gateways: [Client; 2]) -> Self {
        Self { gateways: gateways.into(), publishing: true.into(), consuming: true.into(), books: Mutex::default() }
    }

    pub fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap()
    }

    /// With `ordered`, each message has an id and an order key, and is sent until it is taken.
    pub fn publish(&self, side: usize, ordered: bool) {
        let (name, mut number) = (format!("{side}{ordered}"), 0);
        while self.publishing.load(Relaxed) {
            let body = format!("{name}-{number}");
            let query = if ordered { format!("id={body}&order_key={name}{}", number % 8) } else { String::new() };
            let query = if number % 10 == 3 && !ordered { "delay=1s" } else { &query };
            let taken = self.call(side, &format!("messages?{query}"), body.clone()).is_some();
            if taken {
                let mut books = self.books();
                books.accepted.insert(body);
                books.tallies[side].accepted += 1;
            }
            number += u64::from(taken || !ordered);
            sleep(PACE);
        }
    }

    /// Fails some first attempts, so that moves are in flight too. Settles at the other gateway now and then.
    pub fn consume(&self, side: usize) {
        for round in (0..).take_while(|_| self.consuming.load(Relaxed)) {
            let Some(answer) = self.call(side, "receive?max=100&wait=1s", String::new()) else { continue };
            let fails = |message: &&Value| message["attempt"] == 1 && message["body"].as_str().unwrap().ends_with("7");
            let (failed, done): (Vec<_>, Vec<_>) = answer["messages"].as_array().unwrap().iter().partition(fails);
            done.iter().for_each(|message| self.books().note(message));
            let settle = |side, action, messages: &[&Value]| {
                let receipts: Vec<_> = messages.iter().map(|message| &message["receipt"]).collect();
                !receipts.is_empty() && self.call(side, action, json!({"receipts": receipts}).to_string()).is_some()
            };
            if settle(if round % 8 == 0 { 1 - side } else { side }, "ack", &done) {
                self.books().tallies[side].acknowledged += done.len() as u64;
            }
            settle(side, "nack", &failed);
        }
    }

    /// The body of a 200.
    fn call(&self, side: usize, path: &str, body: String) -> Option<Value> {
        let request = self.gateways.read().unwrap()[side].request("POST", &format!("/v1/queues/jobs/{path}"));
        let started = Instant::now();
        let answer = request.body(body).send().and_then(|it| Ok((it.status().as_u16(), it.json::<Value>()?)));
        let mut books = self.books();
        books.slowest = books.slowest.max(started.elapsed());
        match answer {
            Ok((200, body)) => return Some(body),
            Ok((503, _)) => books.tallies[side].refused += 1,
            // A stale receipt, or a gateway that was killed.
            Ok((409, _)) | Err(_) => {}
            Ok((status, body)) => books.violations.push(format!("{path}: {status} {body}")),
        }
        drop(books);
        sleep(PACE * 10);
        None
    }

    /// Waits until this much more has happened at a gateway.
    pub fn wait_for_more(&self, side: usize, what: &str, count: u64, tally: fn(Tally) -> u64) {
        let goal = tally(self.books().tallies[side]) + count;
        wait_for(&format!("gateway {side} {what}"), || (tally(self.books().tallies[side]) >= goal).then_some(()));
    }

    pub fn wait_until_working(&self, side: usize) {
        self.wait_for_more(side, "to take messages", 50, |tally| tally.accepted);
        self.wait_for_more(side, "to deliver messages", 50, |tally| tally.acknowledged);
    }
}

impl Books {
    fn note(&mut self, message: &Value) {
        let body = message["body"].as_str().unwrap();
        let count = self.received.entry(body.into()).or_default();
        *count += 1;
        if let (1, Some(key)) = (*count, message["order_key"].as_str()) {
            let number = body.rsplit('-').next().unwrap().parse().unwrap();
            if let Some(later) = self.latest.insert(key.into(), number).filter(|&latest| latest > number) {
                self.violations.push(format!("{body} came after number {later} of its key"));
            }
        }
    }

    pub fn missing(&self) -> usize {
        self.accepted.iter().filter(|body| !self.received.contains_key(*body)).count()
    }

    pub fn duplicates(&self) -> u32 {
        self.received.values().map(|count| count - 1).sum()
    }
}

/// Ends the load when the test fails too, or its threads would be waited for for ever.
pub struct Stopper<'a>(pub &'a Load);

impl Drop for Stopper<'_> {
    fn drop(&mut self) {
        self.0.publishing.store(false, Relaxed);
        self.0.consuming.store(false, Relaxed);
    }
}
