//! Settings as they are shown, with facts beside them, and as they are put back or patched.

use std::borrow::Cow;

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};
use sortyard_model::{Result, parse};
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{RefOr, Schema},
};

use crate::openapi::Schemas;

pub(crate) type Members = Map<String, Value>;

#[derive(Serialize)]
pub(crate) struct Document<Facts, Settings> {
    #[serde(flatten)]
    pub facts: Facts,
    #[serde(flatten)]
    pub settings: Settings,
}

impl<Facts: ToSchema, Settings: ToSchema + DeserializeOwned> Document<Facts, Settings> {
    /// Leaves out the facts, so that a document can be put back as it was shown.
    pub fn settings(mut members: Members) -> Result<Settings> {
        if let RefOr::T(Schema::Object(facts)) = Facts::schema() {
            members.retain(|name, _| !facts.properties.contains_key(name));
        }
        parse::document(Value::Object(members))
    }

    /// By RFC 7396: `null` returns a setting to its default.
    pub fn patched(old: &Settings, patch: &Members) -> Result<Settings>
    where
        Settings: Serialize,
    {
        // A misspelt name with `null` would vanish in the merge.
        for (name, value) in patch {
            let alone = Self::settings(Members::from_iter([(name.clone(), value.clone())]));
            if let Some(error) = alone.err().filter(|error| error.detail.contains("unknown field")) {
                return Err(error);
            }
        }
        let mut merged = serde_json::json!(old);
        json_patch::merge(&mut merged, &Value::Object(patch.clone()));
        Self::settings(parse::document(merged)?)
    }
}

// By hand, because `allOf` cannot add to a schema that forbids unknown members.
impl<Facts: ToSchema, Settings: ToSchema> PartialSchema for Document<Facts, Settings> {
    fn schema() -> RefOr<Schema> {
        let mut schema = Facts::schema();
        if let (RefOr::T(Schema::Object(all)), RefOr::T(Schema::Object(settings))) = (&mut schema, Settings::schema()) {
            all.properties.extend(settings.properties);
        }
        schema
    }
}

impl<Facts: ToSchema, Settings: ToSchema> ToSchema for Document<Facts, Settings> {
    fn name() -> Cow<'static, str> {
        Facts::name()
    }

    fn schemas(schemas: &mut Schemas) {
        Facts::schemas(schemas);
        Settings::schemas(schemas);
    }
}
