//! The binary with its default settings, behind a topic exchange.

mod clients;

use std::{ops::Add, sync::Arc};

use anyhow::{Context, Result};
use bytes::Bytes;
use clients::{Listener, Multiplexed, Receiver};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::{Value, json};
use sortyard_harness::{
    Gateway, Identity, Setup, built_plugin,
    services::{RabbitMq, Redis},
};
use tokio_rustls::{
    TlsConnector,
    rustls::{ClientConfig, RootCertStore, crypto::aws_lc_rs, pki_types::CertificateDer},
};

use super::{System, connect};
use crate::{
    load::{Consumer, Consumers, Publisher, Publishers, Work, block_on},
    payload::Rotation,
    usage::Usage,
    wire::{self, Wire, http, http::Poster},
};

const QUERY: &str = "key=order.created";

pub struct Sortyard {
    pub gateway: Gateway,
    /// Those that have to hold each message. Consumers take from the first.
    pub queues: Vec<String>,
    /// Its usage then includes RabbitMQ's and Redis's.
    pub is_on_rabbitmq: bool,
    /// Whole lines, for each request.
    pub headers: String,
    /// The members that the nth message has beside its body. With it, batches are JSON and not NDJSON.
    pub members: Option<fn(usize) -> Value>,
    pub trusted: Option<CertificateDer<'static>>,
    pub over_http2: bool,
    pub consumes: Consumes,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Consumes {
    Receiving,
    /// Each message fails once.
    Retrying,
    Streaming,
}

/// `exchange` is more of the exchange's settings.
pub fn config(queues: usize, exchange: &str) -> String {
    let queue = |nth: usize| format!("[queues.q{nth}]\nbindings = [{{ exchange = 'in', key = 'order.*' }}]\n");
    format!("[exchanges.in]\n{exchange}\n{}", (0..queues).map(queue).collect::<String>())
}

impl Sortyard {
    pub fn start(queues: usize) -> Self {
        Self::of(Setup::new(&config(queues, "")), queues)
    }

    pub fn on_rabbitmq() -> Self {
        let setup = Setup::new(&config(1, "")).on_rabbitmq(&Arc::new(RabbitMq::shared().vhost()));
        Self { is_on_rabbitmq: true, ..Self::of(setup, 1) }
    }

    pub fn of(setup: Setup, queues: usize) -> Self {
        Self {
            gateway: setup.start(),
            queues: (0..queues).map(|nth| format!("q{nth}")).collect(),
            is_on_rabbitmq: false,
            headers: String::new(),
            members: None,
            trusted: None,
            over_http2: false,
            consumes: Consumes::Receiving,
        }
    }

    pub fn with_token() -> Self {
        let secret = "a-secret-that-is-only-for-the-benchmark";
        let headers = format!("authorization: Bearer {secret}\r\n");
        Self { headers, ..Self::of(Setup::new(&config(1, "")).admin(secret), 1) }
    }

    pub fn with_tls() -> Self {
        let identity = Identity::generate();
        let setup =
            Setup::new(&config(1, "")).identity(&identity).args(&["--tls-cert", "cert.pem", "--tls-key", "key.pem"]);
        Self { trusted: Some(identity.cert_der.into()), ..Self::of(setup, 1) }
    }

    /// With one of `plugins/built` at the exchange.
    pub fn with_plugin(name: &str, settings: &str) -> Self {
        let config = format!("{}[plugins.p]\npath = 'p.wasm'\n{settings}", config(1, "plugins = ['p']"));
        Self::of(Setup::new(&config).file("p.wasm", built_plugin(name)), 1)
    }

    pub fn port(&self) -> Result<u16> {
        Ok(self.gateway.address().rsplit(':').next().context("an address")?.parse()?)
    }

    pub async fn wire(&self) -> Result<Wire> {
        let stream = wire::tcp(self.port()?).await?;
        let Some(certificate) = &self.trusted else { return Ok(Wire::new(stream)) };
        let mut roots = RootCertStore::empty();
        roots.add(certificate.clone())?;
        let config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?;
        let connector = TlsConnector::from(Arc::new(config.with_root_certificates(roots).with_no_client_auth()));
        Ok(Wire::new(connector.connect("localhost".try_into()?, stream).await?))
    }

    /// `first` numbers the first of these messages.
    pub fn publish_request(&self, bodies: &[&str], first: usize) -> Vec<u8> {
        let post = |path: String, kind: &str, body: String| {
            http::request(
                "POST",
                &format!("/v1/exchanges/in/{path}"),
                &format!("{}content-type: {kind}\r\n", self.headers),
                body.as_bytes(),
            )
        };
        match (self.members, bodies) {
            (Some(members), _) => {
                let message = |(nth, body): (usize, &&str)| {
                    let mut message = json!({"key": "order.created", "body": body});
                    message
                        .as_object_mut()
                        .into_iter()
                        .zip(members(first + nth).as_object())
                        .for_each(|(all, more)| all.extend(more.clone()));
                    message
                };
                post(
                    "batch".into(),
                    "application/json",
                    json!({"messages": bodies.iter().enumerate().map(message).collect::<Value>()}).to_string(),
                )
            }
            (None, [body]) => post(format!("messages?{QUERY}"), "application/json", body.to_string()),
            (None, _) => post(format!("batch?{QUERY}"), "application/x-ndjson", bodies.join("\n")),
        }
    }

    pub async fn receiver(&self, batch: usize) -> Result<Receiver> {
        let (wire, queue, headers) = (self.wire().await?, self.queues[0].clone(), self.headers.clone());
        Ok(Receiver {
            wire,
            queue,
            headers,
            batch,
            acks: Vec::new(),
            nacks: Vec::new(),
            retries: self.consumes == Consumes::Retrying,
        })
    }

    /// All the streams share one connection.
    fn multiplexed(&self, work: &Work) -> Result<Publishers> {
        let sender = block_on(async {
            let (sender, connection) =
                http2::handshake(TokioExecutor::new(), TokioIo::new(wire::tcp(self.port()?).await?)).await?;
            tokio::spawn(connection);
            anyhow::Ok(sender)
        })?;
        let url: hyper::Uri = format!("{}/v1/exchanges/in/messages?{QUERY}", self.gateway.url()).parse()?;
        let bodies: Vec<_> = work.bodies.iter().cloned().map(Bytes::from).collect();
        let stream = |_| {
            Box::new(Multiplexed {
                sender: sender.clone(),
                url: url.clone(),
                bodies: bodies.clone().into_iter().cycle(),
            }) as Box<dyn Publisher>
        };
        Ok((0..work.connections).map(stream).collect())
    }
}

impl System for Sortyard {
    fn publishers(&self, work: &Work) -> Result<Publishers> {
        if self.over_http2 {
            return self.multiplexed(work);
        }
        connect(work.connections, async |nth| {
            let requests = Rotation::new(work.groups().map(|bodies| self.publish_request(&bodies, nth * work.batch)));
            Ok(Box::new(Poster { wire: self.wire().await?, requests, batch: work.batch }) as Box<dyn Publisher>)
        })
    }

    fn consumers(&self, batch: usize, count: usize) -> Result<Consumers> {
        connect(count, async |_| {
            if self.consumes != Consumes::Streaming {
                return Ok(Box::new(self.receiver(batch).await?) as Box<dyn Consumer>);
            }
            let mut events = self.wire().await?;
            let path = format!("/v1/queues/{}/events?prefetch={}", self.queues[0], 2 * batch);
            // HTTP/1.1 would frame the events in chunks, whose lengths can fall inside a receipt.
            let request = format!("GET {path} HTTP/1.0\r\nhost: localhost\r\n{}\r\n", self.headers);
            http::call(&mut events, request.as_bytes()).await?;
            Ok(Box::new(Listener { events, settler: self.receiver(batch).await?, unacknowledged: 0 }))
        })
    }

    fn stored(&self) -> Result<Option<u64>> {
        let held = |queue: &Value| {
            ["ready", "delayed", "leased"].iter().filter_map(|state| queue["stats"][state].as_u64()).sum()
        };
        let queues = self.gateway.get("/v1/queues").list("queues");
        let (all, named) = (
            queues.iter().map(held).sum(),
            queues.iter().filter(|it| self.queues.iter().any(|name| it["name"] == **name)),
        );
        // With no queue named, each message is in one of many.
        Ok(named.map(held).min().or(Some(all)))
    }

    fn usage(&self) -> Usage {
        let services =
            self.is_on_rabbitmq.then(|| [RabbitMq::shared().process_group(), Redis::shared().process_group()]);
        services.into_iter().flatten().map(Usage::of).fold(Usage::of(self.gateway.pid()), Add::add)
    }
}
