//! The orders in which a queue's detailed entries are looked for. All of it follows from the entries.

use std::{cmp::Reverse, collections::BTreeSet};

use super::entry::{Arrival, Entry, OrderKey, Phase, Seq};
use crate::clock::Moment;

/// The order of delivery.
pub type Rank = (Reverse<u8>, Moment, Seq);

pub type Timers = BTreeSet<(Moment, Seq)>;

#[derive(Default)]
pub struct Index {
    pub deliverable: BTreeSet<Rank>,
    /// Ready, but not first in their order key.
    pub out_of_turn: BTreeSet<Rank>,
    pub delayed: Timers,
    /// By wall time.
    pub scheduled: Timers,
    /// Delayed for a retry, by `since`: the queue's TTL is already running for these.
    pub backing_off: Timers,
    /// By their own TTL.
    pub expiring: Timers,
    pub leases: Timers,
    pub unclaimed: BTreeSet<Seq>,
    pub claimed: Timers,
    /// By when they were parked.
    pub dead: Timers,
    /// Each order key's messages in turn: the leased one, then those that were redriven, then the rest.
    turns: BTreeSet<(OrderKey, u8, Seq)>,
}

pub fn rank(seq: Seq, entry: &Entry) -> Rank {
    (Reverse(entry.priority), entry.since, seq)
}

fn mark<T: Ord>(set: &mut BTreeSet<T>, item: T, present: bool) {
    if present {
        set.insert(item)
    } else {
        set.remove(&item)
    };
}

impl Index {
    /// Adds or removes an entry. A ready one with an order key starts out of turn.
    pub fn mark(&mut self, seq: Seq, entry: &Entry, dead_holds_key: bool, present: bool) {
        match entry.phase {
            Phase::Ready if present && entry.order_key.is_some() => mark(&mut self.out_of_turn, rank(seq, entry), true),
            Phase::Ready if present => mark(&mut self.deliverable, rank(seq, entry), true),
            Phase::Ready => {
                let _ = self.deliverable.remove(&rank(seq, entry)) || self.out_of_turn.remove(&rank(seq, entry));
            }
            Phase::Delayed { until } => {
                mark(&mut self.delayed, (until, seq), present);
                if entry.since < until {
                    mark(&mut self.backing_off, (entry.since, seq), present);
                }
            }
            Phase::Scheduled { at } => mark(&mut self.scheduled, (at.0, seq), present),
            Phase::Leased { until, .. } => mark(&mut self.leases, (until, seq), present),
            Phase::Undecided { claimed_until: 0, .. } => mark(&mut self.unclaimed, seq, present),
            Phase::Undecided { claimed_until, .. } => mark(&mut self.claimed, (claimed_until, seq), present),
            Phase::Dead => mark(&mut self.dead, (entry.since, seq), present),
            Phase::Retained => {}
        }
        if let (Some(expires), Phase::Ready | Phase::Delayed { .. }) = (entry.expires(), entry.phase) {
            mark(&mut self.expiring, (expires, seq), present);
        }
        if let Some(key) = entry.order_key.filter(|_| dead_holds_key || entry.phase != Phase::Dead) {
            let class = if matches!(entry.phase, Phase::Leased { .. }) {
                0
            } else {
                2 - u8::from(entry.arrival == Arrival::Redriven)
            };
            mark(&mut self.turns, (key, class, seq), present);
        }
    }

    /// Whose turn it is.
    pub fn head(&self, key: OrderKey) -> Option<Seq> {
        self.turns.range((key, 0, 0)..).next().filter(|turn| turn.0 == key).map(|turn| turn.2)
    }

    pub fn set_turn(&mut self, rank: Rank, in_turn: bool) {
        mark(&mut self.deliverable, rank, in_turn);
        mark(&mut self.out_of_turn, rank, !in_turn);
    }

    /// The ready entry that has been due for longest, whatever its priority.
    pub fn oldest_ready(&self) -> Option<(Moment, Seq)> {
        firsts(&self.deliverable).chain(firsts(&self.out_of_turn)).map(|&(_, since, seq)| (since, seq)).min()
    }

    pub fn undecided(&self) -> usize {
        self.unclaimed.len() + self.claimed.len()
    }
}

/// The first of each priority.
fn firsts(ranks: &BTreeSet<Rank>) -> impl Iterator<Item = &Rank> {
    std::iter::successors(ranks.first(), |(Reverse(priority), ..)| {
        ranks.range((Reverse(priority.checked_sub(1)?), 0, 0)..).next()
    })
}
