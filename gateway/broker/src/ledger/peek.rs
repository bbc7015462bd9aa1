use itertools::Itertools;
use sortyard_model::{Budget, Error, Message, Result, State, Stored};

use super::{Fetcher, Ledger};
use crate::state::{
    QueueId,
    entry::{Entry, Phase},
    order::Mark,
};

/// A page whose messages are still to be read.
pub struct Listed {
    pub stored: Vec<Stored>,
    pub cursor: Option<String>,
    pub fetcher: Fetcher,
}

/// Which messages to list.
#[derive(Clone, Copy)]
pub enum Listing {
    InState(State),
    /// In the order of their arrival. The middle of its marks is the sequence number at which it ends.
    All,
}

impl Ledger {
    pub fn list(
        &mut self,
        id: QueueId,
        listing: Listing,
        limit: usize,
        cursor: Option<&str>,
        budget: &Budget,
    ) -> Result<Listed> {
        let from = cursor.map(|cursor| read_cursor(cursor).ok_or_else(Error::bad_cursor)).transpose()?;
        self.advance(id);
        let mut listed = Listed { stored: Vec::new(), cursor: None, fetcher: Fetcher::new(budget.reservation()) };
        let queue = self.state.queue(id);
        let marks = match listing {
            Listing::InState(state) => queue.list(state, from.unwrap_or_default(), self.now.moment),
            Listing::All => {
                let (_, end, start) = from.unwrap_or((0, queue.next_seq, 0));
                Box::new(
                    queue
                        .shelf
                        .iter_from(start)
                        .map(move |(seq, _)| (0, end, seq))
                        .take_while(move |mark| mark.2 < end),
                )
            }
        };
        for (group, time, seq) in marks {
            let entry = queue.shelf.get(seq).expect("a listing names entries");
            if listed.stored.len() == limit || !listed.fetcher.try_add(&mut self.pins, entry.place)? {
                listed.cursor = Some(format!("{group}-{time}-{seq}"));
                break;
            }
            listed.stored.push(self.describe(&entry));
        }
        Ok(listed)
    }

    fn describe(&self, entry: &Entry) -> Stored {
        let wall = |moment| self.now.wall_time_of(moment);
        Stored {
            message: Message::default(),
            state: entry.phase.state(),
            attempts: entry.attempts,
            last_error: entry.last_error(),
            due_at: match entry.phase {
                Phase::Delayed { until } => Some(wall(until)),
                Phase::Scheduled { at } => Some(at),
                _ => None,
            },
            expires_at: entry.expires().map(wall),
            lease_expires_at: if let Phase::Leased { until, .. } = entry.phase { Some(wall(until)) } else { None },
        }
    }
}

fn read_cursor(cursor: &str) -> Option<Mark> {
    let (group, time, seq) = cursor.split('-').collect_tuple()?;
    Some((group.parse().ok()?, time.parse().ok()?, seq.parse().ok()?))
}
