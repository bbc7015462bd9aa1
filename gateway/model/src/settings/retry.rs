use serde::{Deserialize, Serialize};

use crate::{Due, Error, Limits, Result, Span};

/// The wait after a failed attempt.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Backoff {
    pub initial: Span,
    #[schema(minimum = 1)]
    pub factor: f64,
    pub max: Span,
    /// Each wait is up to this fraction shorter or longer, and never longer than `max`.
    #[schema(minimum = 0, maximum = 1)]
    pub jitter: f64,
}

impl Default for Backoff {
    fn default() -> Self {
        Self { initial: Span::from_secs(1), factor: 2.0, max: Span::from_secs(300), jitter: 0.2 }
    }
}

impl Backoff {
    /// `attempt` starts at 1, and `chance` is uniform in `0..1`.
    pub fn after(&self, attempt: u32, chance: f64) -> Span {
        let max = self.max.millis() as f64;
        let growth = self.factor.powf(f64::from(attempt.saturating_sub(1))).min(f64::MAX);
        let wait = (self.initial.millis() as f64 * growth).min(max);
        // The range is cut at `max`, not the result, so that waits at the cap stay spread out.
        let (shortest, longest) = (wait * (1.0 - self.jitter), (wait * (1.0 + self.jitter)).min(max));
        Span::from_millis((shortest + (longest - shortest) * chance).round() as u64)
    }

    pub(crate) fn check(&self, limits: &Limits) -> Result<()> {
        if !(self.factor >= 1.0 && self.factor.is_finite()) {
            return Err(Error::invalid(format!("factor must be at least 1, not {}", self.factor)));
        }
        if !(0.0..=1.0).contains(&self.jitter) {
            return Err(Error::invalid(format!("jitter must be 0 to 1, not {}", self.jitter)));
        }
        if self.initial > self.max {
            return Err(Error::invalid(format!(
                "initial ({}) is longer than max ({}); raise max",
                self.initial, self.max
            )));
        }
        limits.check_due(Due::After(self.max))
    }
}
