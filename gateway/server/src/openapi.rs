//! The OpenAPI document, made from the route table and the types that the handlers read and write.

use serde_json::{Map, Value, json};
use utoipa::{
    ToSchema,
    openapi::{RefOr, Schema},
};

use crate::{
    access::Right,
    problem::{PROBLEM_JSON, Problem},
    route::Route,
};

pub(crate) type Schemas = Vec<(String, RefOr<Schema>)>;

/// Gives a body's schema, and adds the named ones that it refers to.
pub(crate) type Describe = fn(&mut Schemas) -> Value;

pub(crate) fn schema_of<T: ToSchema>(schemas: &mut Schemas) -> Value {
    T::schemas(schemas);
    schemas.push((T::name().into(), T::schema()));
    json!({ "$ref": format!("#/components/schemas/{}", T::name()) })
}

pub(crate) fn text(_: &mut Schemas) -> Value {
    json!({ "type": "string" })
}

pub(crate) fn binary(_: &mut Schemas) -> Value {
    json!({ "type": "string", "format": "binary" })
}

pub(crate) fn any_object(_: &mut Schemas) -> Value {
    json!({ "type": "object" })
}

pub(crate) fn document(routes: &[Route]) -> Value {
    let mut schemas = Schemas::new();
    let mut paths = json!({});
    for route in routes {
        if let Some((id, summary)) = route.about {
            paths[route.path][route.method.as_str().to_lowercase()] = operation(route, id, summary, &mut schemas);
        }
    }
    let schemas: Map<_, _> = schemas.into_iter().map(|(name, schema)| (name, json!(schema))).collect();
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "sortyard",
            "description": "An HTTP-to-queue gateway. A 2xx to a request that changes anything means that the change is durable.",
            "version": env!("CARGO_PKG_VERSION"),
        },
        "paths": paths,
        "components": { "schemas": schemas, "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } } },
    })
}

fn operation(route: &Route, id: &str, summary: &str, schemas: &mut Schemas) -> Value {
    let in_path = route.path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
    let in_path = in_path.map(
        |name| json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string", "minLength": 1 } }),
    );
    let in_query = route.query.iter().flat_map(|parameters| parameters()).map(|parameter| json!(parameter));
    let mut operation = json!({
        "operationId": id,
        "summary": summary,
        "description": format!("Needs {}.", route.right.grants(None)),
        "parameters": in_path.chain(in_query).collect::<Vec<_>>(),
        "security": if route.right == Right::Open { json!([]) } else { json!([{ "token": [] }]) },
    });
    for (media_type, describe) in &route.bodies {
        operation["requestBody"]["required"] = json!(!route.body_is_optional);
        operation["requestBody"]["content"][media_type]["schema"] = describe(schemas);
    }
    let mut respond = |status: &str, description: &str, media_type: &str, describe: Describe| {
        let content = json!({ media_type: { "schema": describe(schemas) } });
        operation["responses"][status] = json!({ "description": description, "content": content });
    };
    for &(status, media_type, describe) in &route.answers {
        respond(&status.to_string(), if status == 207 { "Some were refused" } else { "Done" }, media_type, describe);
    }
    respond("default", "Refused or failed: see `code` and `detail`", PROBLEM_JSON, schema_of::<Problem>);
    operation
}
