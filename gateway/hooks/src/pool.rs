//! Threads for work that must not hold up requests.

use std::{
    sync::{
        Arc, OnceLock,
        mpsc::{self, Receiver, SyncSender},
    },
    thread,
};

use parking_lot::Mutex;

const WAITING_JOBS: usize = 1024;

type Job = Box<dyn FnOnce() + Send>;

/// Its threads start with the first job, and end with the pool.
pub(crate) struct Pool {
    name: &'static str,
    threads: usize,
    jobs: OnceLock<SyncSender<Job>>,
}

impl Pool {
    pub fn new(name: &'static str, threads: usize) -> Self {
        Self { name, threads, jobs: OnceLock::new() }
    }

    /// False if too many jobs are waiting.
    pub fn offer(&self, job: impl FnOnce() + Send + 'static) -> bool {
        self.jobs.get_or_init(|| self.start()).try_send(Box::new(job)).is_ok()
    }

    fn start(&self) -> SyncSender<Job> {
        let (sender, receiver) = mpsc::sync_channel(WAITING_JOBS);
        let receiver = Arc::new(Mutex::new(receiver));
        for _ in 0..self.threads {
            let receiver = receiver.clone();
            if let Err(error) = thread::Builder::new().name(self.name.into()).spawn(move || work(&receiver)) {
                tracing::error!(%error, "a thread for a plugin could not be started");
            }
        }
        sender
    }
}

fn work(jobs: &Mutex<Receiver<Job>>) {
    give_way();
    let next = || jobs.lock().recv();
    while let Ok(job) = next() {
        job();
    }
}

/// Leaves this thread about a quarter of a core that a request also wants. Only Linux has a priority for each thread.
pub(crate) fn give_way() {
    sortyard_model::cpu::release();
    #[cfg(target_os = "linux")]
    let _ = rustix::process::nice(5);
}
