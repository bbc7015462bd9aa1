//! Stands in for the gateway under `cargo test`. Each test has its own config, clock, counters and tallies.

use std::{borrow::Cow, cell::RefCell, collections::HashMap, time::Duration};

use crate::{History, Message, Value, answers::millis};

thread_local!(static GATEWAY: RefCell<Gateway> = RefCell::default());

#[derive(Default)]
struct Gateway {
    config: Value,
    now_ms: u64,
    counters: HashMap<String, u64>,
    /// Each sum and when its window ends.
    tallies: HashMap<String, (i64, u64)>,
}

/// Takes a JSON object.
pub fn set_config(config: Value) {
    GATEWAY.with_borrow_mut(|gateway| gateway.config = config);
    crate::config::READ.set(None);
}

/// The clock starts at zero and moves only by this.
pub fn advance(time: Duration) {
    GATEWAY.with_borrow_mut(|gateway| gateway.now_ms += millis(time));
}

pub fn counter(name: &str) -> u64 {
    GATEWAY.with_borrow(|gateway| gateway.counters.get(name).copied().unwrap_or(0))
}

fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

macro_rules! setters {
    ($($setter:ident($field:ident: $input:ty) = $value:expr;)+) => {
        $(pub fn $setter(mut self, $field: $input) -> Self {
            self.0.to_mut().$field = $value;
            self
        })+
    };
}

impl Message<'_> {
    pub fn new(body: impl Into<Vec<u8>>) -> Self {
        Self(Cow::Owned(types::Message { body: body.into(), ..Default::default() }))
    }

    pub fn with_header(mut self, name: &str, value: &str) -> Self {
        self.0.to_mut().headers.push((name.into(), value.into()));
        self
    }

    setters! {
        with_id(id: &str) = id.into();
        with_exchange(exchange: &str) = exchange.into();
        with_routing_key(routing_key: &str) = routing_key.into();
        with_order_key(order_key: &str) = Some(order_key.into());
        with_priority(priority: u8) = priority;
        with_content_type(content_type: &str) = Some(content_type.into());
    }
}

impl History<'_> {
    pub fn new(queue: &str, attempts: u32) -> Self {
        Self(Cow::Owned(types::History { queue: queue.into(), attempts, ..Default::default() }))
    }

    setters! {
        with_error(last_error: &str) = Some(last_error.into());
        with_age(age_ms: Duration) = millis(age_ms);
    }
}

/// As the WIT's `types`.
pub(crate) mod types {
    macro_rules! resource {
        ($name:ident { $($field:ident: $kind:ty),+ }) => {
            #[derive(Clone, Default)]
            pub struct $name {
                $(pub $field: $kind),+
            }

            impl $name {
                $(pub fn $field(&self) -> $kind {
                    self.$field.clone()
                })+
            }
        };
    }

    resource!(History { queue: String, attempts: u32, last_error: Option<String>, age_ms: u64 });
    resource!(Message {
        id: String,
        exchange: String,
        routing_key: String,
        order_key: Option<String>,
        priority: u8,
        content_type: Option<String>,
        headers: Vec<(String, String)>,
        body: Vec<u8>
    });

    impl Message {
        pub fn header(&self, name: &str) -> Option<String> {
            self.headers.iter().rfind(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| value.clone())
        }

        pub fn size(&self) -> u64 {
            self.body.len() as u64
        }

        pub fn field(&self, pointer: &str) -> Option<String> {
            serde_json::from_slice::<crate::Value>(&self.body).ok()?.pointer(pointer).map(super::text_of)
        }
    }
}

/// As the WIT's `host`.
pub(crate) mod host {
    use super::GATEWAY;
    use crate::wit::sortyard::plugin::host::Level;

    pub fn config(key: &str) -> Option<String> {
        GATEWAY.with_borrow(|gateway| gateway.config.get(key).map(super::text_of))
    }

    pub fn log(level: Level, text: &str) {
        println!("{level:?}: {text}");
    }

    pub fn count(name: &str, by: u64) {
        GATEWAY.with_borrow_mut(|gateway| *gateway.counters.entry(name.into()).or_default() += by);
    }

    pub fn tally(key: &str, by: i64, window_ms: u64) -> i64 {
        GATEWAY.with_borrow_mut(|gateway| {
            let (sum, ends) = gateway.tallies.entry(key.into()).or_default();
            if *ends <= gateway.now_ms {
                (*sum, *ends) = (0, gateway.now_ms.saturating_add(window_ms));
            }
            *sum = sum.saturating_add(by);
            *sum
        })
    }

    pub fn now_ms() -> u64 {
        GATEWAY.with_borrow(|gateway| gateway.now_ms)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_test_sets_is_what_a_hook_reads() {
        let message = Message::new("").with_id("1").with_exchange("orders").with_priority(7);
        let message = message.with_order_key("customer").with_content_type("text/plain");
        assert_eq!((message.id(), message.exchange(), message.priority()), ("1".into(), "orders".into(), 7));
        assert_eq!((message.order_key(), message.content_type()), (Some("customer".into()), Some("text/plain".into())));
        assert_eq!(History::new("jobs", 1).with_age(Duration::from_secs(5)).age(), Duration::from_secs(5));
    }
}
