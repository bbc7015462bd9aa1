//! A queue's messages in the order in which they are delivered or listed.

use std::cmp::Reverse;

use itertools::Itertools;
use sortyard_model::State;

use super::{
    entry::{Entry, Seq},
    index::{Rank, Timers},
    queue::Queue,
};
use crate::clock::Moment;

/// A place in a listing: a group, a time and a sequence number.
pub type Mark = (u8, Moment, Seq);

impl Queue {
    /// What a consumer may have now.
    pub fn deliverable(&self, now: Moment) -> impl Iterator<Item = (Seq, Entry)> {
        let ttl = self.ttl();
        let line = self.shelf.line.iter_from(move |item| ttl.is_some_and(|ttl| item.since.saturating_add(ttl) <= now));
        let line = line.map(|item| (item.seq, item.ready()));
        let detailed = self.index.deliverable.iter().map(|&(.., seq)| (seq, &self.shelf.detailed[seq]));
        let detailed = detailed.filter(move |(_, entry)| entry.deadline(ttl).is_none_or(|end| now < end));
        let detailed = detailed.map(|(seq, entry)| (seq, entry.clone()));
        let in_order = line.merge_by(detailed, |a, b| super::index::rank(a.0, &a.1) < super::index::rank(b.0, &b.1));
        in_order.take(self.most_deliverable())
    }

    pub fn has_deliverable(&self, now: Moment) -> bool {
        let never_expire = self.ttl().is_none() && self.index.expiring.is_empty();
        self.most_deliverable() > 0 && (never_expire || self.deliverable(now).next().is_some())
    }

    /// Some of these may have expired.
    pub fn most_deliverable(&self) -> usize {
        let most_leased = if self.definition.paused { Some(0) } else { self.settings().max_leased };
        let room = most_leased.map_or(usize::MAX, |most| (most as usize).saturating_sub(self.index.leases.len()));
        room.min(self.shelf.line.len() + self.index.deliverable.len())
    }

    /// The messages in one state, from `from` on.
    pub fn list(&self, state: State, from: Mark, now: Moment) -> Box<dyn Iterator<Item = Mark> + '_> {
        let index = &self.index;
        match state {
            State::Ready => {
                let mark = |&(Reverse(priority), since, seq): &Rank| (u8::MAX - priority, since, seq);
                let start = (Reverse(u8::MAX - from.0), from.1, from.2);
                let line = self.shelf.line.iter_from(move |item| (u8::MAX, item.since, item.seq) < from);
                let detailed = index.deliverable.range(start..).merge(index.out_of_turn.range(start..));
                Box::new(detailed.map(mark).merge(line.map(|item| (u8::MAX, item.since, item.seq))))
            }
            State::Delayed => Box::new(group(&index.delayed, 0, from).chain(group(&index.scheduled, 1, from))),
            State::Leased => {
                let unclaimed = index.unclaimed.range(if from.0 >= 2 { from.2 } else { 0 }..).map(|&seq| (2, 0, seq));
                Box::new(group(&index.leases, 0, from).chain(group(&index.claimed, 1, from)).chain(unclaimed))
            }
            State::Dead => Box::new(group(&index.dead, 0, from)),
            State::Retained => {
                let retained = self.shelf.retained.iter_from(move |item| item.seq < from.2);
                Box::new(
                    retained.filter(move |item| !self.retention_over(item.since, now)).map(|item| (0, 0, item.seq)),
                )
            }
        }
    }
}

fn group(timers: &Timers, group: u8, from: Mark) -> impl Iterator<Item = Mark> {
    let start = if from.0 < group { (0, 0) } else { (from.1, from.2) };
    timers.range(start..).take_while(move |_| from.0 <= group).map(move |&(time, seq)| (group, time, seq))
}
