use prometheus::{IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry};
use sortyard_model::Name;

#[derive(Clone)]
pub struct Metrics {
    connected: IntGaugeVec,
    messages: IntCounterVec,
}

/// One bridge's series, which go when it is dropped.
pub struct Series {
    metrics: Metrics,
    pub direction: &'static str,
    pub name: Name,
    pub connected: IntGauge,
    pub moved: IntCounter,
    pub refused: IntCounter,
}

impl Metrics {
    pub fn register(registry: &Registry) -> Self {
        let register = || {
            let help = "1 while a bridge is connected to its RabbitMQ.";
            let connected = IntGaugeVec::new(Opts::new("sortyard_bridge_connected", help), &["direction", "name"])?;
            let help = "Messages that a bridge has moved, or that the far side has refused.";
            let labels = ["direction", "name", "outcome"];
            let messages = IntCounterVec::new(Opts::new("sortyard_bridge_messages_total", help), &labels)?;
            registry.register(Box::new(connected.clone()))?;
            registry.register(Box::new(messages.clone()))?;
            prometheus::Result::Ok(Self { connected, messages })
        };
        register().expect("the names are valid, and the bridges are started once")
    }

    pub fn series(self, direction: &'static str, name: Name) -> Series {
        Series {
            connected: self.connected.with_label_values(&[direction, &name]),
            moved: self.messages.with_label_values(&[direction, &name, "moved"]),
            refused: self.messages.with_label_values(&[direction, &name, "refused"]),
            metrics: self,
            direction,
            name,
        }
    }
}

impl Drop for Series {
    fn drop(&mut self) {
        let _ = self.metrics.connected.remove_label_values(&[self.direction, &self.name]);
        for outcome in ["moved", "refused"] {
            let _ = self.metrics.messages.remove_label_values(&[self.direction, &self.name, outcome]);
        }
    }
}
