//! A Redis stream with `appendfsync always`, pipelined, or over HTTP through webdis.

use std::path::Path;

use anyhow::{Context, Result};
use async_trait::async_trait;
use serde_json::json;
use sortyard_harness::services::{self, Leash, Scratch, free_port};

use super::{System, connect};
use crate::{
    load::{Consumer, Consumers, Publisher, Publishers, Work},
    payload::Rotation,
    usage::Usage,
    wire::{Wire, http, resp},
};

pub struct Redis(services::Redis);

impl Redis {
    pub fn start() -> Self {
        let redis = services::Redis::start();
        // It never has to rewrite its log, which only helps it.
        redis.command(&["CONFIG", "SET", "auto-aof-rewrite-percentage", "0"]);
        redis.command(&["XGROUP", "CREATE", "q", "g", "0", "MKSTREAM"]);
        Self(redis)
    }

    async fn wire(&self) -> Result<Wire> {
        let mut wire = Wire::connect(self.0.port).await?;
        wire.send(&resp::command(&[b"AUTH", services::Redis::PASSWORD.as_bytes()])).await?;
        resp::replies(&mut wire, 1, drop).await?;
        Ok(wire)
    }
}

impl System for Redis {
    fn publishers(&self, work: &Work) -> Result<Publishers> {
        let add = |body: &str| resp::command(&[b"XADD", b"q", b"*", b"body", body.as_bytes()]);
        connect(work.connections, async |_| {
            let requests =
                Rotation::new(work.groups().map(|bodies| bodies.into_iter().map(add).collect::<Vec<_>>().concat()));
            Ok(Box::new(Adder { wire: self.wire().await?, requests, batch: work.batch }) as Box<dyn Publisher>)
        })
    }

    fn consumers(&self, batch: usize, count: usize) -> Result<Consumers> {
        connect(count, async |nth| {
            let read = format!("XREADGROUP GROUP g c{nth} COUNT {batch} BLOCK 100 STREAMS q >");
            let read = resp::command(&read.split(' ').map(str::as_bytes).collect::<Vec<_>>());
            Ok(Box::new(Reader { wire: self.wire().await?, read, ack: Vec::new() }) as Box<dyn Consumer>)
        })
    }

    fn stored(&self) -> Result<Option<u64>> {
        let group = self.0.command(&["XINFO", "GROUPS", "q"]);
        let number = |name: &str| group.lines().skip_while(|line| *line != name).nth(1)?.parse::<u64>().ok();
        Ok(Some(number("lag").zip(number("pending")).map(|(lag, pending)| lag + pending).context(group)?))
    }

    fn usage(&self) -> Usage {
        Usage::of(self.0.process_group())
    }
}

struct Adder {
    wire: Wire,
    requests: Rotation,
    batch: usize,
}

#[async_trait(?Send)]
impl Publisher for Adder {
    async fn publish(&mut self, stamp: &mut u64) -> Result<u64> {
        self.wire.send(self.requests.stamped(stamp)).await?;
        resp::replies(&mut self.wire, self.batch, drop).await.map(|_| self.batch as u64)
    }
}

/// It acknowledges and does not delete, which only helps Redis.
struct Reader {
    wire: Wire,
    read: Vec<u8>,
    ack: Vec<u8>,
}

#[async_trait(?Send)]
impl Consumer for Reader {
    async fn consume(&mut self) -> Result<(u64, &[u8])> {
        self.wire.send(&[&self.ack[..], &self.read].concat()).await?;
        let mut strings = Vec::new();
        let bytes =
            resp::replies(&mut self.wire, 1 + usize::from(!self.ack.is_empty()), |string| strings.push(string)).await?;
        // After the stream's name, each entry is an id, a field and a value.
        let ids = strings.into_iter().skip(1).step_by(3).map(|id| &bytes[id]);
        let words: Vec<&[u8]> = [&b"XACK"[..], b"q", b"g"].into_iter().chain(ids).collect();
        self.ack = if words.len() > 3 { resp::command(&words) } else { Vec::new() };
        Ok((words.len() as u64 - 3, bytes))
    }
}

pub struct Webdis {
    port: u16,
    process: Leash,
    redis: Redis,
    _folder: Scratch,
}

impl Webdis {
    pub fn start() -> Self {
        let (redis, port, folder) = (Redis::start(), free_port(), Scratch::new());
        let config = json!({
            "redis_host": "127.0.0.1", "redis_port": redis.0.port, "redis_auth": services::Redis::PASSWORD,
            "http_host": "127.0.0.1", "http_port": port, "threads": 1, "pool_size": 1, "verbosity": 0, "logfile": "webdis.log",
        });
        folder.write("webdis.json", &config.to_string());
        let process = super::launch(Path::new("webdis"), &["webdis.json"], &folder, port);
        let client = sortyard_harness::Client::new(&format!("http://127.0.0.1:{port}"), None);
        sortyard_harness::wait_for("webdis to reach Redis", || {
            client.get("/PING").text().contains("PONG").then_some(())
        });
        Self { port, process, redis, _folder: folder }
    }
}

impl System for Webdis {
    fn publishers(&self, work: &Work) -> Result<Publishers> {
        super::posters(self.port, work, |bodies| http::request("PUT", "/XADD/q/*/body", "", bodies[0].as_bytes()))
    }

    fn stored(&self) -> Result<Option<u64>> {
        self.redis.stored()
    }

    fn usage(&self) -> Usage {
        Usage::of(self.process.process_group()) + self.redis.usage()
    }
}
