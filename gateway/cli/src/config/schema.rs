//! A JSON Schema of the config file, for editors.

use anyhow::Result;
use serde_json::{Map, Value, json};
use utoipa::{PartialSchema, ToSchema};

use super::Config;
use crate::terminal;

pub fn print_schema() -> Result<()> {
    let mut named = Vec::new();
    Config::schemas(&mut named);
    let mut named: Map<_, _> = named.into_iter().map(|(name, schema)| (name, json!(schema))).collect();
    let variable = json!({
        "type": "object",
        "properties": { "env": { "type": "string", "description": "The name of an environment variable." } },
        "required": ["env"],
        "additionalProperties": false,
    });
    for secret in ["Secret", "SecretUrl"] {
        named[secret] = json!({ "anyOf": [named[secret], variable] });
    }
    // Over HTTP too a size may be a bare number of bytes, but only files are written that way.
    named["Size"]["type"] = json!(["string", "integer"]);
    let mut schema = json!(Config::schema());
    schema["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();
    schema["title"] = "sortyard.toml".into();
    schema["$defs"] = Value::Object(named);
    terminal::print(serde_json::to_string_pretty(&schema)?.replace("#/components/schemas/", "#/$defs/"))
}
