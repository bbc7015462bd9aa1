use sortyard_model::{Change, Code, Error, Result};

use super::Ledger;
use crate::state::{Json, Record};

impl Ledger {
    pub fn revise(&mut self, changes: &[Change]) -> Result<()> {
        changes.iter().try_for_each(|change| self.check_change(change))?;
        let known = self.state.deleted.len();
        self.record(Record::Revise { first_id: self.state.next_id, changes: Json(changes.to_vec()) });
        self.state.deleted[known..].iter().for_each(|queue| queue.runtime.consumers.notify_waiters());
        for name in changes.iter().filter_map(Change::queue) {
            self.state.id_of(name).into_iter().for_each(|id| self.touch(id));
        }
        if !self.uploads.is_empty() {
            let referred = self.state.topology.modules();
            self.uploads.retain(|hash, _| !referred.contains(hash));
        }
        self.revised = Some(self.state.topology.clone());
        Ok(())
    }

    fn check_change(&self, change: &Change) -> Result<()> {
        match change {
            Change::DeleteQueue { name, force: false } => match self.state.queue(self.state.id_of(name)?).shelf.len() {
                0 => Ok(()),
                count => Err(Error::queue_not_empty(name, count as u64)),
            },
            Change::PutPlugin(name, record) => {
                let referred = self.state.topology.modules();
                if record.versions().all(|it| referred.contains(&it.sha256) || self.uploads.contains_key(&it.sha256)) {
                    return Ok(());
                }
                Err(Code::BackendUnavailable.because(format!("the module of plugin {name:?} is gone; upload it again")))
            }
            _ => Ok(()),
        }
    }
}
