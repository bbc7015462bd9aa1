//! One thread for each core, which serves its own connections. All that a connection touches then stays in one
//! core's cache; on a runtime that moves tasks between threads it would follow the task at each wake-up.

use std::{io, sync::Arc};

use sortyard_model::cpu;
use tokio::{
    runtime::{Builder, Handle, Runtime},
    task::JoinHandle,
};

pub(super) struct Cores(Vec<Core>);

struct Core {
    runtime: Runtime,
    /// Each of its connections holds a copy.
    users: Arc<()>,
}

impl Cores {
    /// As many as the current runtime has workers.
    pub fn start() -> io::Result<Self> {
        let count = Handle::current().metrics().num_workers();
        let crew = Arc::new(cpu::Crew::new(count));
        let core = |nth: usize| {
            let crew = crew.clone();
            // One worker, and not `current_thread`, so that a hook which hogs it can hand the other tasks over.
            let mut builder = Builder::new_multi_thread();
            builder.worker_threads(1).thread_name("http").enable_all();
            builder.on_thread_start(cpu::release).on_thread_park(move || crew.adapt(nth));
            Ok(Core { runtime: builder.build()?, users: Arc::default() })
        };
        (0..count).map(core).collect::<io::Result<_>>().map(Self)
    }

    /// On the core that has the fewest connections.
    pub fn spawn<T: Send + 'static>(&self, connection: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        let core = self.0.iter().min_by_key(|core| Arc::strong_count(&core.users)).expect("a runtime has a worker");
        let user = core.users.clone();
        // Boxed, or the task would hold it twice.
        let connection = Box::pin(connection);
        core.runtime.spawn(async move { (connection.await, user).0 })
    }
}
