//! Refuses messages that do not fit a JSON Schema, and tells the publisher where.

use boon::{Compiler, SchemaIndex, Schemas, ValidationError};
use serde::{Deserialize, Deserializer, de};
use sortyard_plugin::{Message, Result, Value, Verdict, config, plugin};

plugin!(config = Config, publish = validate);

const LOCATION: &str = "config:/schema";
const FAULTS_SHOWN: usize = 5;

#[derive(Deserialize)]
struct Config {
    /// As a table or as JSON text. A `$ref` can point only within it.
    schema: Schema,
}

struct Schema(Schemas, SchemaIndex);

impl<'de> Deserialize<'de> for Schema {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let explain = |error| de::Error::custom(format_args!("{error:#}"));
        let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
        compiler.enable_format_assertions();
        compiler.add_resource(LOCATION, Value::deserialize(input)?).map_err(explain)?;
        let root = compiler.compile(LOCATION, &mut schemas).map_err(explain)?;
        Ok(Self(schemas, root))
    }
}

fn validate(message: &Message) -> Result<Verdict> {
    let (Schema(schemas, root), body) = (&config::<Config>()?.schema, message.json()?);
    let Err(error) = schemas.validate(&body, *root) else { return Ok(Verdict::Accept) };
    let mut faults = Vec::new();
    list_faults(&error, &mut faults);
    Ok(Verdict::Reject(faults.join("; ")))
}

fn list_faults(error: &ValidationError, faults: &mut Vec<String>) {
    if error.causes.is_empty() && faults.len() < FAULTS_SHOWN {
        faults.push(match error.instance_location.to_string() {
            place if place.is_empty() => error.kind.to_string(),
            place => format!("{place}: {}", error.kind),
        });
    }
    error.causes.iter().for_each(|cause| list_faults(cause, faults));
}

/// The validator's hash tables ask for a seed, and this target has no source of one. The standard library's do
/// without as well; the gateway's deadline bounds what colliding keys can cost.
#[cfg(target_family = "wasm")]
#[unsafe(no_mangle)]
unsafe extern "Rust" fn __getrandom_v03_custom(seed: *mut u8, length: usize) -> Result<(), getrandom::Error> {
    // SAFETY: getrandom passes a buffer of this length that may be written to.
    unsafe { seed.write_bytes(0x5a, length) };
    Ok(())
}

#[cfg(test)]
mod tests {
    use sortyard_plugin::{Error, json, testing::set_config};

    use super::*;

    #[test]
    fn the_reason_names_the_place() {
        set_config(json!({ "schema": { "properties": { "items": { "items": { "type": "integer" } } } } }));
        assert_eq!(validate(&Message::new(r#"{"items": [1]}"#)), Ok(Verdict::Accept));
        let refused = Verdict::reject("/items/1: want integer, but got string");
        assert_eq!(validate(&Message::new(r#"{"items": [1, "secret"]}"#)), Ok(refused));
        assert!(matches!(validate(&Message::new("{")), Err(Error::Invalid(_))));
    }

    #[test]
    fn a_broken_schema_is_the_plugins_fault() {
        set_config(json!({ "schema": { "type": "whole number" } }));
        assert!(matches!(validate(&Message::new("1")), Err(Error::Failed(why)) if why.contains("schema")));
    }
}
