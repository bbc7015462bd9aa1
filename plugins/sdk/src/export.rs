//! Joins plain functions to the WIT's exports.

/// Names the plugin's hooks, and optionally the type of its config, which is then checked at each deploy.
///
/// | name | is |
/// | --- | --- |
/// | `publish` | `fn(&Message) -> Result<Verdict>` |
/// | `dedup` | `fn(&Message) -> Result<Option<Identity>>` |
/// | `route` | `fn(&Message, Vec<String>) -> Result<Option<Vec<String>>>` |
/// | `exhausted` | `fn(&Message, &History) -> Result<Recovery>` |
/// | `dead_letter` | `fn(&Message, Cause, &History) -> Result<Fate>` |
/// | `config` | a struct that implements `Deserialize` |
#[macro_export]
macro_rules! plugin {
    ($($name:ident = $item:path),+ $(,)?) => {
        $($crate::hook!($name, $item);)+
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! hook {
    (publish, $hook:path) => {
        $crate::hook!(publish, export_publish, $hook => fn(&$crate::Message) -> $crate::Verdict,
            fn on_publish(message: &$crate::export::Lent) -> $crate::Verdict {
                $crate::export::run($crate::Verdict::Drop, || $crate::export::reject_invalid($hook(&message.into())))
            }
        );
    };
    (dedup, $hook:path) => {
        $crate::hook!(dedup, export_dedup, $hook => fn(&$crate::Message) -> Option<$crate::Identity>,
            fn on_dedup(message: &$crate::export::Lent) -> Option<$crate::Identity> {
                $crate::export::run(None, || $hook(&message.into()))
            }
        );
    };
    (route, $hook:path) => {
        $crate::hook!(route, export_route, $hook => fn(&$crate::Message, Vec<String>) -> Option<Vec<String>>,
            fn on_route(message: &$crate::export::Lent, matched: Vec<String>) -> Option<Vec<String>> {
                $crate::export::run(None, || $hook(&message.into(), matched))
            }
        );
    };
    (exhausted, $hook:path) => {
        $crate::hook!(exhausted, export_exhausted, $hook => fn(&$crate::Message, &$crate::History) -> $crate::Recovery,
            fn on_exhausted(message: &$crate::export::Lent, history: &$crate::export::Past) -> $crate::Recovery {
                $crate::export::run($crate::Recovery::Default, || $hook(&message.into(), &history.into()))
            }
        );
    };
    (dead_letter, $hook:path) => {
        $crate::hook!(dead_letter, export_dead_letter,
            $hook => fn(&$crate::Message, $crate::Cause, &$crate::History) -> $crate::Fate,
            fn on_dead_letter(message: &$crate::export::Lent, cause: $crate::Cause, history: &$crate::export::Past)
                -> $crate::Fate
            {
                $crate::export::run($crate::Fate::Default, || $hook(&message.into(), cause, &history.into()))
            }
        );
    };
    (config, $config:path) => {
        $crate::hook!(configure, export_configure, $crate::config::<$config> => fn() -> ::std::rc::Rc<$config>,
            fn on_configure(keys: Vec<String>) -> ::std::result::Result<(), String> {
                $crate::export::configure::<$config>(&keys)
            }
        );
    };
    ($module:ident, $export:ident, $hook:expr => fn($($input:ty),*) -> $output:ty, $method:item) => {
        const _: fn($($input),*) -> $crate::Result<$output> = $hook;
        #[cfg(target_family = "wasm")]
        const _: () = {
            struct Plugin;
            impl $crate::wit::$module::api::Guest for Plugin {
                $method
            }
            $crate::wit::$module::$export!(Plugin with_types_in $crate::wit::$module);
        };
    };
    ($other:ident, $item:path) => {
        compile_error!("a plugin has publish, dedup, route, exhausted, dead_letter and config");
    };
}

#[cfg(target_family = "wasm")]
pub use glue::*;

#[cfg(target_family = "wasm")]
mod glue {
    use std::sync::Once;

    pub use crate::wit::sortyard::plugin::types::{History as Past, Message as Lent};
    use crate::{Error, History, Message, Result, Verdict, wit::sortyard::plugin::host};

    /// The gateway ignores the answer of a call that has failed, but the WIT needs one.
    pub fn run<T>(ignored: T, hook: impl FnOnce() -> Result<T>) -> T {
        log_panics();
        hook().unwrap_or_else(|error| {
            host::fail(&error.to_string());
            ignored
        })
    }

    pub fn configure<C: serde::de::DeserializeOwned + 'static>(keys: &[String]) -> Result<(), String> {
        log_panics();
        crate::config::read::<C>(keys).map(drop).map_err(|error| error.to_string())
    }

    pub fn reject_invalid(verdict: Result<Verdict>) -> Result<Verdict> {
        match verdict {
            Err(Error::Invalid(reason)) => Ok(Verdict::Reject(reason)),
            other => other,
        }
    }

    fn log_panics() {
        static ONCE: Once = Once::new();
        ONCE.call_once(|| {
            std::panic::set_hook(Box::new(|panic| {
                let place = panic.location().map(ToString::to_string).unwrap_or_default();
                crate::host::error(&format!("panic at {place}: {}", panic.payload_as_str().unwrap_or_default()));
            }));
        });
    }

    impl<'a> From<&'a Lent> for Message<'a> {
        fn from(message: &'a Lent) -> Self {
            Self(message)
        }
    }

    impl<'a> From<&'a Past> for History<'a> {
        fn from(history: &'a Past) -> Self {
            Self(history)
        }
    }
}
