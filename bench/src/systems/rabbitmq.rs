//! Quorum queues over AMQP with confirms. All that is in flight shares one connection, which suits RabbitMQ best.

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;
use sortyard_harness::services::{RabbitMq, Vhost};

use super::{System, connect};
use crate::{
    load::{Consumer, Consumers, Publisher, Publishers, Work, block_on},
    payload::Rotation,
    usage::Usage,
    wire::{
        Wire,
        amqp::{self, Kind, long, method, short},
        http,
    },
};

pub struct Quorum {
    pub vhost: Vhost,
    port: u16,
    management_port: u16,
    pub process_group: u32,
    queues: usize,
    /// Publishes through the management API.
    over_http: bool,
}

impl Quorum {
    pub fn start(queues: usize) -> Self {
        Self::on(RabbitMq::shared(), queues)
    }

    pub fn over_http() -> Self {
        Self { over_http: true, ..Self::start(1) }
    }

    pub fn on(node: &RabbitMq, queues: usize) -> Self {
        let vhost = node.vhost();
        for nth in 0..queues {
            let name = &vhost.name;
            node.api(
                "PUT",
                &format!("queues/{name}/q{nth}"),
                json!({"durable": true, "arguments": {"x-queue-type": "quorum"}}),
            );
            node.api("POST", &format!("bindings/{name}/e/amq.fanout/q/q{nth}"), json!({}));
        }
        Self {
            vhost,
            port: node.port,
            management_port: node.management_port,
            process_group: node.process_group(),
            queues,
            over_http: false,
        }
    }

    async fn wire(&self) -> Result<Wire> {
        amqp::connect(self.port, RabbitMq::USER, RabbitMq::PASSWORD, &self.vhost.name).await
    }

    fn sender(&self, work: &Work, window: u64, is_paced: bool) -> Result<Publishers> {
        let (exchange, key) = if self.queues == 1 { ("", "q0") } else { ("amq.fanout", "") };
        connect(1, async |_| {
            let mut wire = self.wire().await?;
            amqp::ask(&mut wire, &method((85, 10), &[&[0]])).await?;
            let messages = Rotation::new(work.bodies.iter().map(|body| amqp::publish(exchange, key, body.as_bytes())));
            Ok(Box::new(Sender { wire, messages, window, is_paced, sent: 0, confirmed: 0, out: Vec::new() })
                as Box<dyn Publisher>)
        })
    }
}

impl System for Quorum {
    fn publishers(&self, work: &Work) -> Result<Publishers> {
        if !self.over_http {
            return self.sender(work, (work.batch * work.connections) as u64, false);
        }
        let login = format!(
            "authorization: Basic {}\r\n",
            BASE64_STANDARD.encode(format!("{}:{}", RabbitMq::USER, RabbitMq::PASSWORD))
        );
        super::posters(self.management_port, work, |bodies| {
            let message = json!({"properties": {"delivery_mode": 2}, "routing_key": "q0", "payload": bodies[0], "payload_encoding": "string"});
            http::request(
                "POST",
                &format!("/api/exchanges/{}/amq.default/publish", self.vhost.name),
                &login,
                message.to_string().as_bytes(),
            )
        })
    }

    fn paced_publishers(&self) -> Result<Publishers> {
        self.sender(&Work::singles(1), 1_000, true)
    }

    fn consumers(&self, batch: usize, count: usize) -> Result<Consumers> {
        connect(1, async |_| {
            let mut wire = self.wire().await?;
            amqp::ask(&mut wire, &method((60, 10), &[&[0; 4], &((batch * count * 4) as u16).to_be_bytes(), &[0]]))
                .await?;
            amqp::ask(&mut wire, &method((60, 20), &[&[0, 0], &short("q0"), &short("c"), &[0; 5]])).await?;
            Ok(Box::new(Receiver { wire, batch: batch as u64, whole: 0, acked: 0, owed: 0 }) as Box<dyn Consumer>)
        })
    }

    fn stored(&self) -> Result<Option<u64>> {
        let depths = connect(self.queues, async |nth| {
            let (mut wire, name) = (self.wire().await?, short(&format!("q{nth}")));
            let declared = amqp::ask(&mut wire, &method((50, 10), &[&[0, 0], &name, &[1], &[0; 4]])).await?;
            Ok(long(&declared[name.len()..]) >> 32)
        });
        Ok(depths?.into_iter().min())
    }

    fn usage(&self) -> Usage {
        Usage::of(self.process_group)
    }
}

impl Quorum {
    /// Whether a message can be had now.
    pub fn gives_a_message(&self) -> bool {
        let first = || {
            self.consumers(1_000, 1).and_then(|mut consumers| block_on(consumers[0].consume()).map(|(count, _)| count))
        };
        first().is_ok_and(|count| count > 0)
    }
}

/// Keeps a window of unconfirmed messages full.
struct Sender {
    wire: Wire,
    messages: Rotation,
    window: u64,
    /// Sends one message for each call.
    is_paced: bool,
    sent: u64,
    confirmed: u64,
    out: Vec<u8>,
}

impl Sender {
    async fn confirms(&mut self, until: u64) -> Result<u64> {
        let before = self.confirmed;
        while self.confirmed < until {
            for frame in amqp::frames(amqp::arrived(&mut self.wire).await?) {
                if let (Kind::Method(amqp::ACK), arguments) = frame? {
                    let is_multiple = arguments[8] == 1;
                    self.confirmed = if is_multiple { self.confirmed.max(long(arguments)) } else { self.confirmed + 1 };
                }
            }
        }
        Ok(self.confirmed - before)
    }
}

#[async_trait(?Send)]
impl Publisher for Sender {
    async fn publish(&mut self, stamp: &mut u64) -> Result<u64> {
        let count = if self.is_paced { 1 } else { self.window - (self.sent - self.confirmed) };
        self.out.clear();
        (0..count).for_each(|_| self.out.extend_from_slice(self.messages.stamped(stamp)));
        self.wire.send(&self.out).await?;
        self.sent += count;
        self.confirms((self.sent + 1).saturating_sub(self.window)).await
    }

    async fn finish(&mut self) -> Result<u64> {
        self.confirms(self.sent).await
    }
}

/// RabbitMQ does not confirm an ack, so this one never waits for a sync.
struct Receiver {
    wire: Wire,
    batch: u64,
    /// Delivery tags count from 1, so these are counts too.
    whole: u64,
    acked: u64,
    /// Of the body that is arriving.
    owed: u64,
}

#[async_trait(?Send)]
impl Consumer for Receiver {
    async fn consume(&mut self) -> Result<(u64, &[u8])> {
        let before = self.whole;
        let arrived =
            tokio::time::timeout(Duration::from_millis(100), amqp::arrived(&mut self.wire)).await.ok().transpose()?;
        let is_quiet = arrived.is_none();
        for frame in amqp::frames(arrived.unwrap_or_default()) {
            match frame? {
                (Kind::Header, header) => self.owed = long(header),
                (Kind::Body, piece) => {
                    self.owed -= piece.len() as u64;
                    self.whole += u64::from(self.owed == 0);
                }
                (Kind::Method(_), _) => {}
            }
        }
        if self.whole >= self.acked + if is_quiet { 1 } else { self.batch } {
            self.wire.send(&method(amqp::ACK, &[&self.whole.to_be_bytes(), &[1]])).await?;
            self.acked = self.whole;
            if is_quiet {
                // The run is over. An ack is never confirmed, and is lost if the connection closes right behind it.
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
        Ok((self.whole - before, self.wire.last()))
    }
}
