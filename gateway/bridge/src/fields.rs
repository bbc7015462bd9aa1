//! AMQP's typed header values as text, with a note of the type that turns the text back.

use base64::{Engine, engine::general_purpose::STANDARD};
use lapin::types::{AMQPValue, DecimalValue, FieldTable, ShortString};
use serde_json::Value;

/// The type of most values, which needs no note.
pub const STRING: &str = "string";

/// A table or an array is written as JSON, and its type is the same structure with types for values.
pub fn to_text(value: &AMQPValue) -> (String, Value) {
    match to_json(value) {
        (Value::String(text), kind) => (text, kind),
        (json, kind) => (json.to_string(), kind),
    }
}

/// `None` if the text is not of that type, as when a plugin has changed it.
pub fn from_text(text: &str, kind: &Value) -> Option<AMQPValue> {
    let Value::String(kind) = kind else { return from_json(&serde_json::from_str(text).ok()?, kind) };
    Some(match kind.as_str() {
        STRING => AMQPValue::LongString(text.into()),
        "binary-string" => AMQPValue::LongString(STANDARD.decode(text).ok()?.into()),
        "bytes" => AMQPValue::ByteArray(STANDARD.decode(text).ok()?.into()),
        "bool" => AMQPValue::Boolean(text.parse().ok()?),
        "i8" => AMQPValue::ShortShortInt(text.parse().ok()?),
        "u8" => AMQPValue::ShortShortUInt(text.parse().ok()?),
        "i16" => AMQPValue::ShortInt(text.parse().ok()?),
        "u16" => AMQPValue::ShortUInt(text.parse().ok()?),
        "i32" => AMQPValue::LongInt(text.parse().ok()?),
        "u32" => AMQPValue::LongUInt(text.parse().ok()?),
        "i64" => AMQPValue::LongLongInt(text.parse().ok()?),
        "f32" => AMQPValue::Float(text.parse().ok()?),
        "f64" => AMQPValue::Double(text.parse().ok()?),
        "timestamp" => AMQPValue::Timestamp(text.parse().ok()?),
        "decimal" => {
            let (value, scale) = text.split_once("e-")?;
            let value = value.parse::<i32>().ok()?.cast_unsigned();
            AMQPValue::DecimalValue(DecimalValue { scale: scale.parse().ok()?, value })
        }
        "void" if text == "null" => AMQPValue::Void,
        _ => return None,
    })
}

fn to_json(value: &AMQPValue) -> (Value, Value) {
    let (json, kind): (Value, &str) = match value {
        AMQPValue::FieldArray(array) => {
            let (values, kinds) = array.as_slice().iter().map(to_json).unzip();
            return (Value::Array(values), Value::Array(kinds));
        }
        AMQPValue::FieldTable(table) => {
            let entry = |(name, value): (&ShortString, _)| {
                let (json, kind) = to_json(value);
                ((name.to_string(), json), (name.to_string(), kind))
            };
            let (values, kinds) = table.inner().iter().map(entry).unzip();
            return (Value::Object(values), Value::Object(kinds));
        }
        AMQPValue::LongString(bytes) => match str::from_utf8(bytes.as_bytes()) {
            Ok(text) => (text.into(), STRING),
            Err(_) => (STANDARD.encode(bytes.as_bytes()).into(), "binary-string"),
        },
        AMQPValue::ShortString(text) => (text.as_str().into(), STRING),
        AMQPValue::ByteArray(bytes) => (STANDARD.encode(bytes.as_slice()).into(), "bytes"),
        AMQPValue::Boolean(it) => ((*it).into(), "bool"),
        AMQPValue::ShortShortInt(it) => ((*it).into(), "i8"),
        AMQPValue::ShortShortUInt(it) => ((*it).into(), "u8"),
        AMQPValue::ShortInt(it) => ((*it).into(), "i16"),
        AMQPValue::ShortUInt(it) => ((*it).into(), "u16"),
        AMQPValue::LongInt(it) => ((*it).into(), "i32"),
        AMQPValue::LongUInt(it) => ((*it).into(), "u32"),
        AMQPValue::LongLongInt(it) => ((*it).into(), "i64"),
        // As strings, because JSON has no NaN and its readers round.
        AMQPValue::Float(it) => (format!("{it:?}").into(), "f32"),
        AMQPValue::Double(it) => (format!("{it:?}").into(), "f64"),
        AMQPValue::DecimalValue(it) => (format!("{}e-{}", it.value.cast_signed(), it.scale).into(), "decimal"),
        AMQPValue::Timestamp(it) => ((*it).into(), "timestamp"),
        AMQPValue::Void => (Value::Null, "void"),
    };
    (json, kind.into())
}

fn from_json(json: &Value, kind: &Value) -> Option<AMQPValue> {
    match (json, kind) {
        (Value::Array(values), Value::Array(kinds)) if values.len() == kinds.len() => {
            let values = values.iter().zip(kinds).map(|(json, kind)| from_json(json, kind));
            Some(AMQPValue::FieldArray(values.collect::<Option<Vec<_>>>()?.into()))
        }
        (Value::Object(values), Value::Object(kinds)) => {
            let mut table = FieldTable::default();
            for (name, json) in values {
                table.insert(ShortString::try_new(name).ok()?, from_json(json, kinds.get(name)?)?);
            }
            Some(AMQPValue::FieldTable(table))
        }
        (Value::String(text), Value::String(_)) => from_text(text, kind),
        (_, Value::String(_)) => from_text(&json.to_string(), kind),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_type_comes_back_alone_and_nested() {
        use AMQPValue::*;
        let mut values = vec![
            Boolean(true),
            ShortShortInt(-8),
            ShortShortUInt(200),
            ShortInt(-300),
            ShortUInt(60_000),
            LongInt(i32::MIN),
            LongUInt(u32::MAX),
            LongLongInt(i64::MIN),
            Float(0.1),
            Double(0.1 + 0.2),
            Double(f64::INFINITY),
            DecimalValue(lapin::types::DecimalValue { scale: 2, value: (-1999i32).cast_unsigned() }),
            LongString("größe \"7\"".into()),
            LongString("17".into()),
            LongString(vec![0xff, 0].into()),
            ByteArray(vec![1, 2, 3].into()),
            Timestamp(u64::MAX),
            Void,
        ];
        let mut table = lapin::types::FieldTable::default();
        table.insert("all".into(), FieldArray(values.clone().into()));
        values.push(FieldTable(table));
        for value in values {
            let (text, kind) = to_text(&value);
            assert_eq!(from_text(&text, &kind), Some(value));
        }
    }

    #[test]
    fn text_of_another_type_is_not_forced() {
        assert_eq!(from_text("300", &"i8".into()), None);
        assert_eq!(from_text("[1, 2]", &serde_json::json!(["i8"])), None);
    }
}
