//! Adds to the OpenAPI document what all routes have in common, so that no handler has to repeat it.

use crate::api::paths;
use serde_json::{Value, json};
use utoipa::openapi::OpenApi;

const FAILURES: [(&str, &str); 10] = [
    ("400", "The request makes no sense as it stands"),
    ("401", "The token is missing or wrong"),
    ("403", "The operator or the token does not permit it"),
    ("404", "There is no such thing"),
    ("409", "It does not fit the present state"),
    ("413", "A size limit was passed"),
    ("429", "Too much at once: see Retry-After"),
    ("500", "A command failed, or the daemon did"),
    ("503", "It can't be served now: see Retry-After"),
    ("507", "There is no room on the disk"),
];

pub fn complete(of_handlers: OpenApi) -> Value {
    let mut document = json!(of_handlers);
    document["info"] = json!({
        "title": "sandbox-executor",
        "description": env!("CARGO_PKG_DESCRIPTION"),
        "version": env!("CARGO_PKG_VERSION"),
    });
    document["components"]["securitySchemes"] = json!({"token": {"type": "http", "scheme": "bearer"}});
    document["security"] = json!([{"token": []}]);
    for (path, item) in document["paths"].as_object_mut().into_iter().flatten() {
        for (method, operation) in item.as_object_mut().into_iter().flatten() {
            // One handler serves both GET and HEAD, and each operation needs an id of its own.
            if method == "head" {
                operation["operationId"] = "inspectFile".into();
            }
            let needs_token = operation.get("security").is_none();
            if needs_token {
                add_failures(operation);
            }
        }
        let mut parameters = path_parameters(path);
        if path.starts_with(paths::FILES) {
            parameters.push(scope_parameter());
        }
        item["parameters"] = parameters.into();
    }
    document
}

fn add_failures(operation: &mut Value) {
    let content = json!({"application/json": {"schema": {"$ref": "#/components/schemas/Error"}}});
    for (status, description) in FAILURES {
        operation["responses"][status] = json!({"description": description, "content": content});
    }
}

fn scope_parameter() -> Value {
    json!({
        "name": "scope",
        "in": "query",
        "description": "With `container`, a path means what it means to a command",
        "schema": {"type": "string", "enum": ["workspace", "container"]},
    })
}

fn path_parameters(path: &str) -> Vec<Value> {
    let uuid = json!({"type": "string", "format": "uuid"});
    let label = json!({"type": "string", "pattern": "^[A-Za-z0-9][A-Za-z0-9._:-]{0,127}$"});
    let port = json!({"type": "integer", "minimum": 1, "maximum": 65535});
    let variable = json!({"type": "string", "pattern": "^[A-Za-z0-9_]{1,128}$"});
    [
        ("id", &uuid),
        ("env", &variable),
        ("execId", &label),
        ("key", &label),
        ("port", &port),
        ("watchId", &uuid),
    ]
    .into_iter()
    .filter(|(name, _)| path.contains(&format!("{{{name}}}")))
    .map(|(name, schema)| json!({"name": name, "in": "path", "required": true, "schema": schema}))
    .collect()
}
