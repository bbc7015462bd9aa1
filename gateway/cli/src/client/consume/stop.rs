//! Ctrl-C and SIGTERM: the first asks to finish the work in hand, the second to give it up.

use anyhow::Result;
use tokio::signal::unix::SignalKind;
use tokio_util::sync::CancellationToken;

use crate::terminal::StopSignals;

#[derive(Clone, Default)]
pub struct Stop {
    pub taking: CancellationToken,
    pub working: CancellationToken,
}

impl Stop {
    pub fn on_signals() -> Result<Self> {
        let mut signals = StopSignals::new()?;
        let stop = Self::default();
        let stages = [stop.taking.clone(), stop.working.clone()];
        tokio::spawn(async move {
            for stage in stages {
                signals.next().await;
                stage.cancel();
            }
            // A third does not even wait for a gateway that has stopped answering.
            signals.next().await;
            std::process::exit(128 + SignalKind::interrupt().as_raw_value());
        });
        Ok(stop)
    }
}
