//! Stores what was decided about the messages that a queue gave up on.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashSet;
use sortyard_model::{Disposal, Name, Publish, Receipt, Resolution, Resolved, Result, Timestamp};

use super::{Gateway, store::Draft};
use crate::call::{Call, LocalDisposal, Pinned};

impl Gateway {
    pub async fn resolve(self: Arc<Self>, resolutions: Vec<Resolution>) -> Result<Resolved> {
        let mut resolved = Resolved { outcomes: vec![Ok(true); resolutions.len()], cases: Vec::new() };
        let mut by_queue: BTreeMap<Name, (Vec<_>, Vec<_>)> = BTreeMap::new();
        for (index, Resolution { queue, token, disposal }) in resolutions.into_iter().enumerate() {
            let (disposals, forwards) = by_queue.entry(queue).or_default();
            let local = match disposal {
                Disposal::Retry(wait) => LocalDisposal::Retry(wait),
                Disposal::Requeue(wait) => LocalDisposal::Requeue(wait),
                Disposal::Park(message) => LocalDisposal::Park(Box::new(message)),
                Disposal::Discard => LocalDisposal::Discard,
                Disposal::Forward(publish) => {
                    forwards.push((index, token, publish));
                    continue;
                }
            };
            disposals.push((index, token, local));
        }
        for (queue, (disposals, forwards)) in by_queue {
            if !disposals.is_empty() {
                let call =
                    Call::Resolve(disposals.iter().map(|(_, token, local)| (token.clone(), local.clone())).collect());
                self.ask_about(&queue, call, disposals, &mut resolved).await?;
            }
            if !forwards.is_empty() {
                self.forward(&queue, forwards, &mut resolved).await?;
            }
        }
        Ok(resolved)
    }

    async fn forward(
        self: &Arc<Self>,
        queue: &Name,
        forwards: Vec<(usize, Receipt, Publish)>,
        resolved: &mut Resolved,
    ) -> Result<()> {
        let pin =
            Call::Pin { receipts: forwards.iter().map(|(_, token, _)| token.clone()).collect(), of: Pinned::Cases };
        let now = Timestamp::now();
        let (mut indexes, mut tokens, mut drafts) = (Vec::new(), Vec::new(), Vec::new());
        for (index, token, publish) in self.ask_about(queue, pin, forwards, resolved).await? {
            indexes.push(index);
            tokens.push(token);
            drafts.push(Draft::new(publish, now));
        }
        resolved.cases.extend(self.transfer(queue, tokens, &mut drafts, false).await?);
        for (index, draft) in indexes.into_iter().zip(drafts) {
            resolved.outcomes[index] = draft.outcome.map(|_| true);
        }
        Ok(())
    }

    /// Notes the resolutions whose tokens the call finds stale, and gives the others.
    async fn ask_about<T>(
        self: &Arc<Self>,
        queue: &Name,
        call: Call,
        resolutions: Vec<(usize, Receipt, T)>,
        resolved: &mut Resolved,
    ) -> Result<Vec<(usize, Receipt, T)>> {
        let stale: HashSet<_> = self.ask(queue, call).await?.stale.into_iter().collect();
        let (stale, good): (Vec<_>, _) = resolutions.into_iter().partition(|(_, token, _)| stale.contains(token));
        stale.into_iter().for_each(|(index, ..)| resolved.outcomes[index] = Ok(false));
        Ok(good)
    }
}
