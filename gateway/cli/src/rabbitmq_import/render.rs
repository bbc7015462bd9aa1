//! Definitions as a person would write them: one table each, without the defaults.

use std::{collections::BTreeMap, fmt::Write};

use anyhow::Result;
use serde::Serialize;
use sortyard_model::{Definitions, Name};
use toml::{Table, Value};

pub fn toml(definitions: &Definitions) -> Result<String> {
    let mut text = String::from("# From a RabbitMQ definitions export, by `sortyard import rabbitmq`.\n");
    tables(&mut text, "exchanges", &definitions.exchanges)?;
    tables(&mut text, "queues", &definitions.queues)?;
    Ok(text)
}

fn tables<S: Serialize + Default>(text: &mut String, section: &str, documents: &BTreeMap<Name, S>) -> Result<()> {
    let defaults = Table::try_from(S::default())?;
    for (name, settings) in documents {
        writeln!(text, "\n[{section}.{}]", Value::from(name.as_str()))?;
        let mut fields = Vec::from_iter(Table::try_from(settings)?);
        fields.retain(|(field, value)| field == "type" || defaults.get(field) != Some(value));
        fields.sort_by_key(|(field, _)| field != "type");
        for (field, value) in fields {
            match value {
                Value::Array(items) if items.len() > 1 => {
                    writeln!(text, "{field} = [")?;
                    items.iter().try_for_each(|item| writeln!(text, "    {item},"))?;
                    writeln!(text, "]")?;
                }
                value => writeln!(text, "{field} = {value}")?,
            }
        }
    }
    Ok(())
}
