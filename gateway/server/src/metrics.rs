use prometheus::{IntCounterVec, IntGauge, Opts, Registry};

pub(crate) struct Metrics {
    pub connections: IntGauge,
    pub errors: IntCounterVec,
}

impl Metrics {
    pub fn new(registry: &Registry) -> Self {
        let connections = IntGauge::new("sortyard_http_connections", "Open client connections.");
        let errors = Opts::new("sortyard_http_errors_total", "Requests that were refused or failed, by status.");
        let metrics = Self {
            connections: connections.expect("the name is valid"),
            errors: IntCounterVec::new(errors, &["status"]).expect("the name is valid"),
        };
        registry.register(Box::new(metrics.connections.clone())).expect("a registry serves one gateway");
        registry.register(Box::new(metrics.errors.clone())).expect("a registry serves one gateway");
        metrics
    }
}
