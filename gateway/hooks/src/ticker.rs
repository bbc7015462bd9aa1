//! Advances the engine's epoch, at which running hooks check their deadline. It sleeps while none runs.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread::{self, Thread},
    time::Duration,
};

use wasmtime::Engine;

const TICK: Duration = Duration::from_millis(2);

pub(crate) struct Ticker {
    demand: Arc<Demand>,
    thread: Thread,
}

#[derive(Default)]
struct Demand {
    /// A call has begun since the last tick.
    once: AtomicBool,
    /// Calls that have lasted through a tick and are still running.
    lasting: AtomicUsize,
    stopped: AtomicBool,
}

/// Ticks go on while one of these lives.
pub(crate) struct Ticking(Arc<Demand>);

impl Ticker {
    pub fn start(engine: Engine) -> io::Result<Self> {
        let demand = Arc::new(Demand::default());
        let watched = demand.clone();
        let thread = thread::Builder::new().name("plugin-ticker".into()).spawn(move || watched.serve(&engine))?;
        Ok(Self { demand, thread: thread.thread().clone() })
    }

    /// Makes sure of one more tick. Under load this is one read of a flag that changes once a tick.
    pub fn tick_once(&self) {
        if !self.demand.once.load(SeqCst) {
            self.demand.once.store(true, SeqCst);
            self.thread.unpark();
        }
    }

    pub fn keep_ticking(&self) -> Ticking {
        self.demand.lasting.fetch_add(1, SeqCst);
        self.thread.unpark();
        Ticking(self.demand.clone())
    }
}

impl Demand {
    fn serve(&self, engine: &Engine) {
        while !self.stopped.load(SeqCst) {
            if self.once.swap(false, SeqCst) || self.lasting.load(SeqCst) > 0 {
                thread::sleep(TICK);
                engine.increment_epoch();
            } else {
                thread::park();
            }
        }
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        self.demand.stopped.store(true, SeqCst);
        self.thread.unpark();
    }
}

impl Drop for Ticking {
    fn drop(&mut self) {
        self.0.lasting.fetch_sub(1, SeqCst);
    }
}
