//! The embedded broker's files, through the binary: damage, space, backups, exports and the stored format.

mod backup;
mod damage;
mod format;
mod modules;
mod space;
mod transfer;

use std::process::Command;

use serde_json::Value;
use sortyard_harness::{Client, Run};

/// Standard output of a command that must succeed.
#[track_caller]
fn succeeds(command: &mut Command) -> String {
    command.run().ok()
}

/// All that a command printed, which must fail.
#[track_caller]
fn fails(command: &mut Command) -> String {
    command.run().complaint()
}

/// Every message of a queue, in the order of arrival.
fn everything(client: &Client, queue: &str) -> Vec<Value> {
    let (mut all, mut cursor) = (Vec::new(), Value::from(""));
    while let Some(from) = cursor.as_str() {
        let mut page = client.get(&format!("/v1/queues/{queue}/export?cursor={from}")).ok();
        all.append(page["messages"].as_array_mut().unwrap());
        cursor = page["cursor"].take();
    }
    all
}

/// Times that are worked out from the stored clock move by a millisecond between two readings, so they are cut to days.
fn steady(mut messages: Vec<Value>) -> Vec<Value> {
    for message in &mut messages {
        for time in ["due_at", "expires_at", "lease_expires_at"] {
            message[time] = message[time].as_str().map(|text| &text[..10]).into();
        }
    }
    messages
}
