//! Keeps one task running for each queue or exchange whose settings ask for one.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use imbl::{OrdMap, ordmap::DiffItem};
use sortyard_model::{Name, Topology};
use tokio::task::JoinHandle;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::Pipeline;

/// How long work in flight may go on once the gateway is stopping.
const GRACE: Duration = Duration::from_secs(5);

/// What a worker needs of the settings. When that changes, another worker takes over.
pub trait Job: Clone + PartialEq + Send + 'static {
    /// A queue or an exchange.
    type Owner: PartialEq;

    fn owners(topology: &Topology) -> &OrdMap<Name, Arc<Self::Owner>>;

    fn of(owner: &Self::Owner) -> Option<Self>;

    /// Whether this job starts only once the one that it replaces has finished.
    fn waits_for(&self, _earlier: &Self) -> bool {
        true
    }
}

#[derive(Clone, Default)]
pub struct Stop {
    /// Take no more messages, and finish those in flight.
    pub finish: CancellationToken,
    /// Give back what is still in flight.
    pub abandon: CancellationToken,
}

struct Worker<J> {
    job: J,
    finish: CancellationToken,
    task: JoinHandle<()>,
}

impl Pipeline {
    /// Returns once `stopping` is cancelled and every worker has ended. Close the pipeline after that.
    pub async fn keep_workers<J: Job, F: Future<Output = ()> + Send + 'static>(
        &self,
        stopping: CancellationToken,
        start: impl Fn(Name, J, Stop) -> F,
    ) {
        let (tasks, abandon) = (TaskTracker::new(), CancellationToken::new());
        let mut workers = HashMap::<Name, Worker<J>>::default();
        let mut changes = self.watch_topology();
        let mut known = Arc::new(Topology::new(self.topology().hash_key));
        loop {
            let topology = changes.borrow_and_update().clone();
            for (name, job) in changed_jobs::<J>(&known, &topology) {
                if workers.get(&name).map(|worker| &worker.job) == job.as_ref() {
                    continue;
                }
                let earlier = workers.remove(&name).inspect(|earlier| earlier.finish.cancel());
                let Some(job) = job else { continue };
                let earlier = earlier.filter(|earlier| job.waits_for(&earlier.job)).map(|earlier| earlier.task);
                let finish = stopping.child_token();
                let work = start(name.clone(), job.clone(), Stop { finish: finish.clone(), abandon: abandon.clone() });
                let task = tasks.spawn(async move {
                    if let Some(earlier) = earlier {
                        let _ = earlier.await;
                    }
                    work.await;
                });
                workers.insert(name, Worker { job, finish, task });
            }
            known = topology;
            if !matches!(stopping.run_until_cancelled(changes.changed()).await, Some(Ok(()))) {
                break;
            }
        }
        tasks.close();
        let _ = tokio::time::timeout(GRACE, tasks.wait()).await;
        abandon.cancel();
        // A back end that does not answer must not keep the process alive: the leases lapse.
        let _ = tokio::time::timeout(GRACE, tasks.wait()).await;
    }
}

fn changed_jobs<J: Job>(old: &Topology, new: &Topology) -> Vec<(Name, Option<J>)> {
    let job = |difference: DiffItem<'_, '_, Name, Arc<J::Owner>>| match difference {
        DiffItem::Add(name, owner) | DiffItem::Update { new: (name, owner), .. } => (name.clone(), J::of(owner)),
        DiffItem::Remove(name, _) => (name.clone(), None),
    };
    J::owners(old).diff(J::owners(new)).map(job).collect()
}
