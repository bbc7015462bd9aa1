//! How wanted definitions differ from a gateway's, field by field.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::{Map, Value};

use crate::terminal::safe;

#[derive(Debug, Serialize)]
pub struct Difference {
    pub kind: &'static str,
    pub name: String,
    pub created: bool,
    pub fields: Vec<Field>,
}

#[derive(Debug, Serialize)]
pub struct Field {
    pub field: String,
    pub old: Value,
    pub new: Value,
}

/// Goes into tables, and takes any other value whole.
pub fn fields(old: &Value, new: &Value) -> Vec<Field> {
    let mut found = Vec::new();
    compare("", old, new, &mut found);
    found
}

fn compare(path: &str, old: &Value, new: &Value, found: &mut Vec<Field>) {
    if let (Some(old_members), Some(new_members)) = (old.as_object(), new.as_object()) {
        for name in [old_members, new_members].into_iter().flat_map(Map::keys).collect::<BTreeSet<_>>() {
            let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
            compare(&path, &old[name], &new[name], found);
        }
    } else if old != new {
        found.push(Field { field: path.into(), old: old.clone(), new: new.clone() });
    }
}

impl std::fmt::Display for Difference {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {} {:?}", if self.created { '+' } else { '~' }, self.kind, self.name)?;
        let show = |value: &Value| if value.is_null() { "(none)".into() } else { value.to_string() };
        for Field { field, old, new } in &self.fields {
            let before = if self.created { String::new() } else { format!("{} -> ", show(old)) };
            write!(f, "\n    {}: {before}{}", safe(field), show(new))?;
        }
        Ok(())
    }
}
