//! Each system starts empty, with one queue or with several that each get every message.

pub mod idle;
pub mod lapin;
pub mod nats;
pub mod rabbitmq;
pub mod redis;
pub mod sortyard;

use std::{
    net::TcpStream,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use sortyard_harness::services::{Leash, Scratch};

use crate::{
    load::{Consumers, Publisher, Publishers, Work, block_on},
    payload::Rotation,
    usage::Usage,
    wire::{Wire, http::Poster},
};

pub trait System {
    fn publishers(&self, work: &Work) -> Result<Publishers>;

    /// For 1 KiB messages at a fixed rate: enough of them that none has to wait for an answer.
    fn paced_publishers(&self) -> Result<Publishers> {
        self.publishers(&Work::singles(64))
    }

    fn consumers(&self, _batch: usize, _count: usize) -> Result<Consumers> {
        bail!("this system is not timed consuming")
    }

    /// Unacknowledged messages, in the queue that has the fewest. `None` if it stores nothing.
    fn stored(&self) -> Result<Option<u64>>;

    fn usage(&self) -> Usage;

    /// Some systems count with a delay.
    fn check_stored(&self, expected: u64) -> Result<()> {
        let started = Instant::now();
        while let Some(stored) = self.stored()?.filter(|&stored| stored != expected) {
            ensure!(
                started.elapsed() < Duration::from_secs(30),
                "it holds {stored} messages, and should hold {expected}"
            );
            std::thread::sleep(Duration::from_millis(100));
        }
        Ok(())
    }
}

/// Makes `count` connections.
fn connect<T>(count: usize, one: impl AsyncFn(usize) -> Result<T>) -> Result<Vec<T>> {
    (0..count).map(|nth| block_on(one(nth))).collect()
}

/// Each POSTs what `request` makes of a group of bodies.
fn posters(port: u16, work: &Work, request: impl Fn(&[&str]) -> Vec<u8>) -> Result<Publishers> {
    connect(work.connections, async |_| {
        let requests = Rotation::new(work.groups().map(|bodies| request(&bodies)));
        Ok(Box::new(Poster { wire: Wire::connect(port).await?, requests, batch: work.batch }) as Box<dyn Publisher>)
    })
}

/// Runs a program in its folder, and waits until it listens.
fn launch(program: &Path, arguments: &[&str], folder: &Scratch, port: u16) -> Leash {
    let log = folder.path.join("log");
    let mut process = Leash::run(program, &log, |command| command.args(arguments).current_dir(&folder.path));
    process.wait_until(&log, || TcpStream::connect(("127.0.0.1", port)).is_ok());
    process
}
