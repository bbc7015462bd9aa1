//! A NATS JetStream stream in files. It answers before it syncs.

use std::path::Path;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use memchr::memmem;
use serde_json::{Value, json};
use sortyard_harness::services::{Leash, Scratch, free_port};

use super::{System, connect};
use crate::{
    load::{Publisher, Publishers, Work, block_on},
    payload::Rotation,
    usage::Usage,
    wire::{Wire, line},
};

pub struct Nats {
    port: u16,
    process: Leash,
    _folder: Scratch,
}

fn message(subject: &str, inbox: &str, body: &str) -> Vec<u8> {
    format!("PUB {subject} {inbox} {}\r\n{body}\r\n", body.len()).into_bytes()
}

/// Waits for `count` answers, each of which is one line of JSON, and gives the last.
async fn answers(wire: &mut Wire, mut count: usize) -> Result<&[u8]> {
    let (mut at, mut last) = (0, 0);
    let bytes = wire.answer(|bytes| {
        while count > 0 {
            let Some((text, next)) = line(&bytes[at..]) else { return Ok(None) };
            ensure!(
                !text.starts_with(b"-ERR") && memmem::find(text, b"\"error\"").is_none(),
                "{}",
                text.escape_ascii()
            );
            count -= usize::from(text.starts_with(b"{"));
            (last, at) = (at, at + next);
        }
        Ok(Some(at))
    });
    let bytes = bytes.await?;
    Ok(&bytes[last..])
}

impl Nats {
    pub fn start() -> Result<Self> {
        let (port, folder) = (free_port(), Scratch::new());
        let arguments = ["--addr", "127.0.0.1", "--port", &port.to_string(), "--jetstream", "--store_dir", "."];
        let nats =
            Self { port, process: super::launch(Path::new("nats-server"), &arguments, &folder, port), _folder: folder };
        nats.manage("CREATE", &json!({"name": "q", "subjects": ["q"], "storage": "file"}).to_string())?;
        Ok(nats)
    }

    async fn wire(&self, inbox: &str) -> Result<Wire> {
        let mut wire = Wire::connect(self.port).await?;
        wire.send(format!("CONNECT {{\"verbose\":false}}\r\nSUB {inbox} 1\r\n").as_bytes()).await?;
        Ok(wire)
    }

    fn manage(&self, verb: &str, request: &str) -> Result<Value> {
        block_on(async {
            let mut wire = self.wire("manager").await?;
            wire.send(&message(&format!("$JS.API.STREAM.{verb}.q"), "manager", request)).await?;
            Ok(serde_json::from_slice(answers(&mut wire, 1).await?)?)
        })
    }
}

impl System for Nats {
    fn publishers(&self, work: &Work) -> Result<Publishers> {
        connect(work.connections, async |nth| {
            let inbox = format!("inbox{nth}");
            let batch =
                |bodies: Vec<&str>| bodies.iter().map(|body| message("q", &inbox, body)).collect::<Vec<_>>().concat();
            let requests = Rotation::new(work.groups().map(batch));
            Ok(Box::new(Sender { wire: self.wire(&inbox).await?, requests, batch: work.batch }) as Box<dyn Publisher>)
        })
    }

    fn stored(&self) -> Result<Option<u64>> {
        Ok(Some(self.manage("INFO", "")?["state"]["messages"].as_u64().unwrap_or(0)))
    }

    fn usage(&self) -> Usage {
        Usage::of(self.process.process_group())
    }
}

struct Sender {
    wire: Wire,
    requests: Rotation,
    batch: usize,
}

#[async_trait(?Send)]
impl Publisher for Sender {
    async fn publish(&mut self, stamp: &mut u64) -> Result<u64> {
        self.wire.send(self.requests.stamped(stamp)).await?;
        answers(&mut self.wire, self.batch).await.map(|_| self.batch as u64)
    }
}
