//! Hears each answer of a hook from the plugin host itself.

use std::{
    fmt::Debug,
    sync::mpsc::{self, Receiver, SyncSender},
};

use anyhow::Result;
use sortyard_hooks::DECISIONS;
use tracing::{Event, Level, Subscriber, field::Field};
use tracing_subscriber::{
    Layer,
    filter::{LevelFilter, Targets},
    layer::{Context, SubscriberExt},
    util::SubscriberInitExt,
};

use crate::terminal;

/// Past this many unprinted ones they are dropped, so that a slow terminal holds up no request.
const WAITING: usize = 1024;

/// Also starts the log, with warnings and errors only.
pub fn listen() -> Receiver<String> {
    let (sender, receiver) = mpsc::sync_channel(WAITING);
    let log = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_ansi(false);
    let decisions = Forward(sender).with_filter(Targets::new().with_target(DECISIONS, Level::TRACE));
    tracing_subscriber::registry().with(log.with_filter(LevelFilter::WARN)).with(decisions).init();
    receiver
}

pub fn print(decision: &str) -> Result<()> {
    terminal::print(format_args!("     hook {}", terminal::safe(decision)))
}

struct Forward(SyncSender<String>);

impl<S: Subscriber> Layer<S> for Forward {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        event.record(&mut |_: &Field, text: &dyn Debug| _ = self.0.try_send(format!("{text:?}")));
    }
}
