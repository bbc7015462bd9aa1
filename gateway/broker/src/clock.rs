//! Durations run on a stored clock that never goes back and ignores steps of the wall clock while running.

use std::{sync::Arc, time::Instant};

use serde::{Deserialize, Serialize};
use sortyard_model::{Span, Timestamp};

/// Milliseconds on the stored clock, which started with the data directory.
pub type Moment = u64;

pub trait TimeSource: Send + Sync {
    /// Milliseconds from any start, never going back.
    fn steady(&self) -> u64;

    fn wall(&self) -> Timestamp;
}

pub struct SystemTime(pub Instant);

impl TimeSource for SystemTime {
    fn steady(&self) -> u64 {
        self.0.elapsed().as_millis() as u64
    }

    fn wall(&self) -> Timestamp {
        Timestamp::now()
    }
}

/// One reading of both clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Now {
    pub moment: Moment,
    pub wall: Timestamp,
}

impl Now {
    /// A reading is up to a millisecond old, so one is added: nothing comes early.
    pub fn after(self, span: Span) -> Moment {
        match span.millis() {
            0 => self.moment,
            millis => self.moment.saturating_add(millis).saturating_add(1),
        }
    }

    pub fn wall_time_of(self, moment: Moment) -> Timestamp {
        Timestamp(self.wall.0.saturating_add(moment).saturating_sub(self.moment))
    }

    pub fn moment_of(self, time: Timestamp) -> Moment {
        self.moment.saturating_add(time.0).saturating_sub(self.wall.0)
    }
}

pub struct Clock {
    source: Arc<dyn TimeSource>,
    started: (Moment, u64),
}

impl Clock {
    /// Only the wall clock knows how long the gateway was down. If it went back, no time has passed.
    pub fn resume(source: Arc<dyn TimeSource>, last: Now) -> Self {
        let moment = last.moment.saturating_add(source.wall().since(last.wall).millis());
        Self { started: (moment, source.steady()), source }
    }

    pub fn now(&self) -> Now {
        let (moment, steady) = self.started;
        Now { moment: moment + (self.source.steady() - steady), wall: self.source.wall() }
    }
}
