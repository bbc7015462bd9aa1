//! The documents that describe exchanges, queues and plugins, the same over HTTP and in the config file.

mod bridge;
mod entry;
mod exchange;
mod plugin;
mod queue;
mod retry;
mod target;
mod webhook;

pub use bridge::*;
pub use entry::*;
pub use exchange::*;
pub use plugin::*;
pub use queue::*;
pub use retry::*;
pub use target::*;
pub use webhook::*;

/// Gives a type with `FromStr` and `Display` its serde form and its schema.
macro_rules! written_as_text {
    ($kind:ident, $description:literal, $pattern:literal) => {
        impl serde::Serialize for $kind {
            fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                out.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $kind {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                $crate::units::from_text(input, $description)
            }
        }

        impl utoipa::PartialSchema for $kind {
            fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
                let text = utoipa::openapi::ObjectBuilder::new().schema_type(utoipa::openapi::Type::String);
                text.description(Some($description)).pattern(Some($pattern)).into()
            }
        }

        impl utoipa::ToSchema for $kind {}
    };
}

pub(crate) use written_as_text;
