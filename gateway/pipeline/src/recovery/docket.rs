//! The cases that this gateway is deciding. A back end offers a case again if that takes long, and judging it twice
//! would make a slow plugin slower still.

use foldhash::HashSet;
use parking_lot::Mutex;
use sortyard_model::{Case, Name, Receipt};

#[derive(Default)]
pub(crate) struct Docket(Mutex<HashSet<(Name, Receipt)>>);

/// A case stays on the docket until this is dropped.
pub(super) struct Listed<'a> {
    docket: &'a Docket,
    key: (Name, Receipt),
}

impl Docket {
    /// `None` if it is being decided already.
    pub(super) fn list(&self, case: Case) -> Option<(Case, Listed<'_>)> {
        let key = (case.queue.clone(), case.token.clone());
        let is_new = self.0.lock().insert(key.clone());
        is_new.then(|| (case, Listed { docket: self, key }))
    }
}

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        self.docket.0.lock().remove(&self.key);
    }
}
