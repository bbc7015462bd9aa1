//! Real RabbitMQ and Redis on loopback. Each stops when it is dropped, or when the test process ends in any way.
//! Every call here blocks, and may be made from async code.

mod leash;
mod rabbitmq;
mod redis;

use std::{
    net::{TcpListener, TcpStream},
    path::PathBuf,
    sync::Mutex,
};

pub use rabbitmq::{Cluster, RabbitMq, Vhost};
pub use redis::Redis;

pub use leash::{Leash, Scratch};

use crate::{Identity, material::random, wait_for};

/// Where `tests/tools` has installed the servers.
fn conda() -> PathBuf {
    crate::tool("conda")
}

fn wait_until_closed(port: u16) {
    wait_for("a killed server's port to close", || TcpStream::connect(("127.0.0.1", port)).err());
}

/// Below the range that the kernel hands out, so that it is still free once a slow server gets to bind it.
pub fn free_port() -> u16 {
    static TAKEN: Mutex<Vec<u16>> = Mutex::new(Vec::new());
    let mut taken = TAKEN.lock().unwrap();
    let mut ports = std::iter::repeat_with(|| 10_000 + (random() % 22_000) as u16);
    let port = ports.find(|port| !taken.contains(port) && TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap();
    taken.push(port);
    port
}

/// Writes `cert.pem`, which is its own authority, and `key.pem`.
fn write_certificate(dir: &Scratch) {
    let identity = Identity::generate();
    dir.write("cert.pem", &identity.cert);
    dir.write("key.pem", &identity.key);
}
