//! The OpenAPI document: what each handler says of itself, and what all of them have in common.

use super::{archives, base64_file, exec, execs, failure::ErrorBody, files, observe, sandboxes, workspaces};
use axum::Json;
use serde_json::{Value, json};
use utoipa::{
    OpenApi, PartialSchema, ToSchema,
    openapi::{RefOr, Schema},
};

#[derive(OpenApi)]
#[openapi(
    paths(
        observe::health,
        observe::ready,
        observe::metrics,
        observe::hosts,
        observe::stats,
        serve,
        sandboxes::create,
        sandboxes::list,
        sandboxes::get,
        sandboxes::status,
        sandboxes::destroy,
        sandboxes::complete,
        sandboxes::issue_token,
        sandboxes::egress,
        exec::exec,
        exec::packages,
        execs::start,
        execs::list,
        execs::get,
        execs::cancel,
        execs::events,
        files::list,
        files::remove,
        files::upload,
        files::download,
        base64_file::read,
        base64_file::write,
        archives::export,
        archives::import,
        workspaces::list,
        workspaces::download,
        workspaces::delete,
    ),
    components(schemas(ErrorBody))
)]
struct Handlers;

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

#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
#[expect(dead_code, reason = "it only describes bodies")]
pub struct Binary(Vec<u8>);

/// One server-sent event. Its data is JSON.
#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes bodies")]
pub struct ServerEvent {
    /// `start`, `stdout`, `stderr`, `progress`, `gap` or `exit`.
    event: String,
    data: String,
    /// Its number, in a replay.
    id: Option<String>,
}

/// For a flattened `Option<T>`: the fields of `T`, none of which need be there.
pub fn optional<T: PartialSchema>() -> RefOr<Schema> {
    let mut schema = T::schema();
    if let RefOr::T(Schema::Object(object)) = &mut schema {
        object.required.clear();
    }
    schema
}

pub fn document() -> Value {
    let mut document = json!(Handlers::openapi());
    document["info"] = json!({"title": "sandbox-executor", "description": env!("CARGO_PKG_DESCRIPTION"), "version": env!("CARGO_PKG_VERSION")});
    document["components"]["securitySchemes"] = json!({"token": {"type": "http", "scheme": "bearer"}});
    document["security"] = json!([{"token": []}]);
    for (path, item) in document["paths"].as_object_mut().into_iter().flatten() {
        for (method, operation) in item.as_object_mut().into_iter().flatten() {
            if method == "head" {
                operation["operationId"] = "inspectFile".into();
            }
            let failures = FAILURES.iter().filter(|_| operation.get("security").is_none()).collect::<Vec<_>>();
            for (status, description) in failures {
                let content = json!({"application/json": {"schema": {"$ref": "#/components/schemas/Error"}}});
                operation["responses"][*status] = json!({"description": description, "content": content});
            }
        }
        let label = json!({"type": "string", "pattern": "^[A-Za-z0-9][A-Za-z0-9._:-]{0,127}$"});
        let known = [("id", json!({"type": "string", "format": "uuid"})), ("execId", label.clone()), ("key", label)];
        let in_path = known.into_iter().filter(|(name, _)| path.contains(&format!("{{{name}}}")));
        item["parameters"] = in_path
            .map(|(name, schema)| json!({"name": name, "in": "path", "required": true, "schema": schema}))
            .collect();
    }
    document
}

/// Gives this document.
#[utoipa::path(get, path = "/api/v1/openapi.json", operation_id = "getOpenApi",
    responses((status = 200, description = "OpenAPI 3.1", body = Object)))]
pub async fn serve() -> Json<Value> {
    Json(document())
}
