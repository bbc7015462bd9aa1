//! Hands out the messages that need a decision, and stores what was decided.

use std::sync::Arc;

use sortyard_model::{Budget, Case, Cause, Code, Disposal, Message, Resolution, Result, Span};

use super::{
    Fetcher, Ledger, Prepared,
    commit::Staged,
    prepare::PreparedPayload,
    settle::{read_receipt, receipt},
};
use crate::{
    clock::Moment,
    state::{
        QueueId,
        entry::{Arrival, Entry, Phase, Seq},
    },
};

/// The most cases of one queue that are handed out unasked at a time.
const BATCH: usize = 256;
/// Long enough for a batch through plugins that use all of their time.
const CLAIM: Span = Span::from_secs(30);
const CLAIM_WHEN_FULL: Span = Span::from_secs(1);

/// Cases whose messages are still to be read.
pub struct Claimed {
    /// Each with whether it was redriven or replayed.
    cases: Vec<(Case, bool)>,
    pub fetcher: Fetcher,
}

impl Claimed {
    pub fn is_empty(&self) -> bool {
        self.cases.is_empty()
    }

    /// One whose message is `None` stays claimed, and is offered again later.
    pub fn take_cases(&mut self, messages: impl Iterator<Item = Option<Message>>) -> Vec<Case> {
        let reservation = Some(Arc::new(self.fetcher.reservation.take()));
        let whole = |((case, was_sent), message): ((Case, bool), Option<Message>)| {
            let mut message = message?;
            // That was somebody's doing, so what led up to it is no part of a loop.
            message.hops = if was_sent { 0 } else { message.hops };
            Some(Case { message, reservation: reservation.clone(), ..case })
        };
        self.cases.drain(..).zip(messages).filter_map(whole).collect()
    }
}

impl Ledger {
    /// Those that the current call has brought about.
    pub fn claim_own(&mut self, budget: &Budget) -> Option<Claimed> {
        self.advance_touched();
        let mut given_up = std::mem::take(&mut self.given_up);
        // Dead letters that are sent on together arrive in the order in which they were published.
        given_up.sort_unstable();
        (!given_up.is_empty()).then(|| self.claim(given_up, budget))
    }

    /// Those of the queue whose turn it is. Empty if the budget is used up.
    pub fn claim_next(&mut self, budget: &Budget) -> Option<Claimed> {
        while let Some(id) = self.undecided.pop_front() {
            let Some(queue) = self.state.queues.get_mut(&id) else { continue };
            queue.runtime.in_line_for_decisions = false;
            let batch: Vec<_> = queue.index.unclaimed.iter().take(BATCH).map(|&seq| (id, seq)).collect();
            if !batch.is_empty() {
                self.touch(id);
                return Some(self.claim(batch, budget));
            }
        }
        None
    }

    /// For cases that reached nobody.
    pub fn unclaim(&mut self, claimed: &Claimed) {
        for (case, _) in &claimed.cases {
            if let Some((id, seq, entry)) = self.find_case(&case.queue, &case.token) {
                self.set_claim(id, seq, entry, 0);
            }
        }
    }

    /// Says whether it has joined the line.
    pub(super) fn line_up_for_decisions(&mut self, id: QueueId) -> bool {
        let queue = self.state.queue_mut(id);
        let has_work = !queue.index.unclaimed.is_empty() && queue.index.claimed.len() < BATCH;
        let joins = has_work && !std::mem::replace(&mut queue.runtime.in_line_for_decisions, true);
        if joins {
            self.undecided.push_back(id);
        }
        joins
    }

    fn claim(&mut self, wanted: Vec<(QueueId, Seq)>, budget: &Budget) -> Claimed {
        let mut claimed = Claimed { cases: Vec::new(), fetcher: Fetcher::new(budget.reservation()) };
        for (id, seq) in wanted {
            let queue = self.state.queue(id);
            let entry = queue.shelf.detailed[seq].clone();
            let Phase::Undecided { cause, nonce, .. } = entry.phase else { unreachable!("it was given up on") };
            if claimed.fetcher.try_add(&mut self.pins, entry.place) != Ok(true) {
                break;
            }
            let ttl = entry.deadline(queue.ttl()).filter(|_| cause == Cause::Expired);
            let case = Case {
                queue: queue.name.clone(),
                token: receipt(seq, nonce),
                message: Message::default(),
                cause,
                attempts: entry.attempts,
                last_error: entry.last_error(),
                ttl: ttl.map(|end| Span::from_millis(end.saturating_sub(entry.since))),
                reservation: None,
            };
            claimed.cases.push((case, entry.arrival != Arrival::Ordinary));
            self.set_claim(id, seq, entry, self.now.after(CLAIM));
        }
        claimed
    }

    pub(super) fn set_claim(&mut self, id: QueueId, seq: Seq, mut entry: Entry, until: Moment) {
        if let Phase::Undecided { claimed_until, .. } = &mut entry.phase {
            *claimed_until = until;
        }
        self.set_unrecorded(id, seq, entry);
    }

    /// `prepared` has a payload for each message that is parked or forwarded, in order.
    pub fn resolve(&mut self, resolutions: &[Resolution], prepared: &Prepared) -> Vec<Result<bool>> {
        let mut payloads = prepared.payloads.iter();
        let mut resolve_one = |resolution: &Resolution| {
            let payload = matches!(resolution.disposal, Disposal::Park(_) | Disposal::Forward(_))
                .then(|| payloads.next())
                .flatten();
            let Some((id, seq, entry)) = self.find_case(&resolution.queue, &resolution.token) else { return Ok(false) };
            let outcome = self.dispose(id, seq, entry.clone(), &resolution.disposal, payload.map(|it| (prepared, it)));
            if outcome.as_ref().is_err_and(|error| error.code != Code::QueueFull) {
                self.set_claim(id, seq, entry, self.now.after(CLAIM_WHEN_FULL));
            }
            outcome.map(|()| true)
        };
        resolutions.iter().map(&mut resolve_one).collect()
    }

    fn find_case(&self, queue: &str, token: &str) -> Option<(QueueId, Seq, Entry)> {
        let (id, (seq, given)) = (self.state.id_of(queue).ok()?, read_receipt(token)?);
        let entry = self.state.queue(id).shelf.detailed.get(seq)?;
        matches!(entry.phase, Phase::Undecided { nonce, .. } if nonce == given).then(|| (id, seq, entry.clone()))
    }

    fn dispose(
        &mut self,
        id: QueueId,
        seq: Seq,
        entry: Entry,
        disposal: &Disposal,
        payload: Option<(&Prepared, &PreparedPayload)>,
    ) -> Result<()> {
        let now = self.now;
        match (disposal, payload) {
            (Disposal::Retry(delay), _) => {
                self.put(id, seq, Entry { phase: Phase::waiting_until(now.after(*delay), now.moment), ..entry });
            }
            (Disposal::Requeue(delay), _) => {
                // Its place in line starts again, but its TTL does not.
                let (since, deadline) = (now.after(*delay), entry.deadline(self.state.queue(id).ttl()));
                let entry = entry.with_extra(|extra| extra.expires = deadline);
                self.put(
                    id,
                    seq,
                    Entry { phase: Phase::waiting_until(since, now.moment), since, attempts: 0, ..entry },
                );
            }
            (Disposal::Discard, _) => self.remove(id, seq),
            (Disposal::Park(_), Some((prepared, payload))) => {
                self.check_room_for_decision(payload.encoded.range.len())?;
                let place = self.group.add_payload(&prepared.buffer, &payload.encoded, 0);
                self.put(id, seq, Entry { place, since: now.moment, phase: Phase::Dead, extra: None, ..entry });
            }
            (Disposal::Forward(publish), Some((prepared, payload))) => {
                self.check_room_for_decision(payload.encoded.range.len())?;
                let queues = self.admit(publish, &mut Staged::default())?;
                self.remove(id, seq);
                if let Some(queues) = queues {
                    self.store(publish, &queues, &prepared.buffer, payload);
                    self.remember(publish.claim.into_iter());
                }
            }
            (Disposal::Park(_) | Disposal::Forward(_), None) => unreachable!("each has a payload"),
        }
        Ok(())
    }
}
