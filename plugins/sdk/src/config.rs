//! The plugin's `config` table as a struct.

use std::{
    any::Any,
    cell::{Cell, RefCell},
    rc::Rc,
};

use serde::de::{self, DeserializeOwned, Deserializer, Visitor, value::MapDeserializer};

use crate::{Error, Result, host, text::Text};

thread_local! {
    /// A change of config starts new instances, so what one has read stays true.
    pub(crate) static READ: RefCell<Option<Rc<dyn Any>>> = const { RefCell::new(None) };
}

/// The config as a struct with a field for each key. It is read once, so the struct may hold what is
/// costly to make.
pub fn config<C: DeserializeOwned + 'static>() -> Result<Rc<C>> {
    match READ.with_borrow(|read| read.clone()?.downcast().ok()) {
        Some(config) => Ok(config),
        None => read(&[]),
    }
}

/// Warns of those `given` keys that the struct lacks. They are no error, as another version may need them.
pub(crate) fn read<C: DeserializeOwned + 'static>(given: &[String]) -> Result<Rc<C>> {
    let reading = Cell::new(None);
    let config = C::deserialize(Table { given, reading: &reading }).map_err(|error| match reading.get() {
        Some(key) => Error::failed(format_args!("config {key:?}: {error}")),
        None => Error::failed(format_args!("config: {error}")),
    })?;
    let config = Rc::new(config);
    READ.set(Some(config.clone()));
    Ok(config)
}

struct Table<'a> {
    given: &'a [String],
    reading: &'a Cell<Option<&'static str>>,
}

impl<'de> Deserializer<'de> for Table<'_> {
    type Error = serde_json::Error;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        for unknown in self.given.iter().filter(|key| !keys.contains(&key.as_str())) {
            host::warn(&format!("config {unknown:?} is not used; the keys are {keys:?}"));
        }
        let entries = keys.iter().filter_map(|&key| {
            let value = host::config(key)?;
            self.reading.set(Some(key));
            Some((key, Text(value)))
        });
        let end = std::iter::from_fn(|| {
            self.reading.set(None);
            None
        });
        visitor.visit_map(MapDeserializer::new(entries.chain(end)))
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
        Err(de::Error::custom("its type must be a struct with named fields, none of them flattened"))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde::Deserialize;

    use super::*;
    use crate::{Source, Span, json, testing::set_config};

    #[derive(Debug, Deserialize, PartialEq)]
    struct Config {
        limit: u32,
        label: Option<String>,
        per: Option<Span>,
        #[serde(default)]
        by: Vec<Source>,
    }

    #[test]
    fn the_wanted_type_says_how_a_value_is_read() {
        set_config(json!({ "limit": "10", "label": 10, "per": "1m", "by": ["key"] }));
        let (label, per) = (Some("10".into()), Some(Span(Duration::from_secs(60))));
        assert_eq!(*config::<Config>().unwrap(), Config { limit: 10, label, per, by: vec![Source::RoutingKey] });
    }

    #[test]
    fn a_mistake_names_its_key() {
        let error = |table| {
            set_config(table);
            config::<Config>().unwrap_err().to_string()
        };
        assert!(error(json!({ "limit": 1, "per": 5 })).starts_with("config \"per\": time unit needed"));
        assert!(error(json!({ "limit": "many" })).starts_with("config \"limit\": invalid type"));
        assert_eq!(error(json!({ "label": "x" })), "config: missing field `limit`");
    }
}
