//! Channels to whichever node answers.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use lapin::{Channel, Connection, ConnectionProperties, uri::AMQPUri};
use parking_lot::Mutex;
use sortyard_model::{Code, Error, Result, SecretUrl};

use super::{answered, silent};
use crate::{PATIENCE, host_of, unavailable};

/// A silent connection is given up after twice this many seconds.
const HEARTBEAT: u16 = 5;
/// RabbitMQ allows 2,047 by default.
const CHANNELS_PER_CONNECTION: usize = 1_000;
/// For this long after a failure, callers get the same error at once.
const REDIAL_PAUSE: Duration = Duration::from_millis(500);

pub struct Link {
    purpose: &'static str,
    nodes: Vec<(String, AMQPUri)>,
    connections: Mutex<Vec<Arc<Connection>>>,
    dialer: tokio::sync::Mutex<Dialer>,
}

struct Dialer {
    next: usize,
    failure: Option<(Instant, Error)>,
}

/// A channel, which closes when it is dropped.
pub struct Line {
    pub channel: Channel,
    /// Its count of references is the count of its channels.
    _connection: Arc<Connection>,
}

impl Link {
    pub fn new(purpose: &'static str, urls: &[SecretUrl]) -> Result<Self> {
        let nodes = urls.iter().map(|url| Ok((host_of(url), parse(url)?))).collect::<Result<Vec<_>>>()?;
        if nodes.is_empty() || nodes.iter().any(|(_, uri)| uri.vhost != nodes[0].1.vhost) {
            return Err(Error::invalid("give one or more RabbitMQ addresses, all with the same vhost"));
        }
        let dialer = Dialer { next: 0, failure: None }.into();
        Ok(Self { purpose, nodes, connections: Mutex::default(), dialer })
    }

    pub fn vhost(&self) -> &str {
        &self.nodes[0].1.vhost
    }

    /// Whether there is a connection that takes publishes.
    pub fn check(&self) -> Result<()> {
        self.check_alarm()?;
        let connected = self.connections.lock().iter().any(|it| it.status().connected());
        if connected { Ok(()) } else { Err(unreachable()) }
    }

    pub fn check_alarm(&self) -> Result<()> {
        if self.connections.lock().iter().any(|it| it.status().blocked() && it.status().connected()) {
            return Err(unavailable("RabbitMQ takes no messages while its memory or disk alarm is raised"));
        }
        Ok(())
    }

    pub async fn line(&self) -> Result<Line> {
        let connection = match self.spare() {
            Some(connection) => connection,
            None => tokio::time::timeout(PATIENCE, self.connect())
                .await
                .map_err(|_| silent())?
                .map_err(|_| unreachable())?,
        };
        Ok(Line { channel: answered(connection.create_channel()).await?, _connection: connection })
    }

    /// Tries each node once, unless there is a connection with a channel to spare. The error names
    /// the hosts, so it is not for clients.
    pub async fn connect(&self) -> Result<Arc<Connection>> {
        let mut dialer = self.dialer.lock().await;
        if let Some(connection) = self.spare() {
            return Ok(connection);
        }
        if let Some((_, error)) = dialer.failure.as_ref().filter(|(when, _)| when.elapsed() < REDIAL_PAUSE) {
            return Err(error.clone());
        }
        let mut causes = Vec::new();
        for _ in &self.nodes {
            let (host, uri) = &self.nodes[dialer.next % self.nodes.len()];
            dialer.next += 1;
            let name = format!("sortyard {}", self.purpose);
            let properties = ConnectionProperties::default().with_connection_name(name.into());
            // lapin starts a thread from this one, which may be kept to a processor.
            sortyard_model::cpu::release();
            match tokio::time::timeout(PATIENCE, Connection::connect_uri(uri.clone(), properties)).await {
                Ok(Ok(connection)) => {
                    tracing::info!(%host, purpose = self.purpose, "connected to RabbitMQ");
                    let connection = Arc::new(connection);
                    self.connections.lock().push(connection.clone());
                    return Ok(connection);
                }
                Ok(Err(error)) => causes.push(format!("{host}: {error}")),
                Err(_) => causes.push(format!("{host}: no answer")),
            }
        }
        let error = Code::BackendUnavailable.because(format!("RabbitMQ cannot be reached ({})", causes.join("; ")));
        if dialer.failure.as_ref().is_none_or(|(when, _)| when.elapsed() > PATIENCE * 2) {
            tracing::warn!(purpose = self.purpose, "{error}");
        }
        dialer.failure = Some((Instant::now(), error.clone()));
        Err(error)
    }

    pub async fn close(&self) {
        let connections = std::mem::take(&mut *self.connections.lock());
        for connection in connections.iter().filter(|it| !it.status().blocked()) {
            // One that cannot be closed politely ends with the process.
            let _ = answered(connection.close(200, "the gateway is stopping".into())).await;
        }
    }

    fn spare(&self) -> Option<Arc<Connection>> {
        let mut connections = self.connections.lock();
        connections.retain(|it| it.status().connected());
        let most = |it: &Connection| CHANNELS_PER_CONNECTION.min(it.configuration().channel_max().into());
        connections.iter().find(|it| Arc::strong_count(it) <= most(it)).cloned()
    }
}

fn unreachable() -> Error {
    unavailable("RabbitMQ cannot be reached")
}

fn parse(url: &SecretUrl) -> Result<AMQPUri> {
    let invalid =
        |cause| Error::invalid(format!("a RabbitMQ address is such as amqp://user:password@host:5672/vhost: {cause}"));
    let mut uri: AMQPUri = url.expose().as_str().parse().map_err(invalid)?;
    // By the letter, a bare slash names the empty vhost, which nobody has.
    if uri.vhost.is_empty() {
        uri.vhost = "/".into();
    }
    uri.query.heartbeat.get_or_insert(HEARTBEAT);
    Ok(uri)
}
