//! What all of the console's handlers take and give.

use crate::{
    api::status_of_kind,
    client::{Client, ReadyClient},
    error::{Error, Result},
    model::ExecutionId,
};
use askama::Template;
use axum::{
    extract::FromRequestParts,
    http::{StatusCode, request::Parts},
    response::{Html, IntoResponse, Response},
};
use std::collections::HashMap;

#[derive(Clone)]
pub struct Context {
    pub client: ReadyClient,
}

/// A browser's request.
pub struct Visit {
    pub client: Client,
    query: HashMap<String, String>,
}

/// It is shown as a page.
#[derive(Template)]
#[template(path = "error.html")]
pub struct Problem {
    error: Error,
}

pub type Page = Result<Response, Problem>;

impl FromRequestParts<Context> for Visit {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, context: &Context) -> Result<Self, Problem> {
        let query = parts.uri.query().unwrap_or_default();
        Ok(Self {
            client: context.client.clone().await?,
            query: form_urlencoded::parse(query.as_bytes()).into_owned().collect(),
        })
    }
}

impl Visit {
    /// It is empty if the query lacks it.
    pub fn get(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }

    pub fn run_id(&self) -> Result<ExecutionId> {
        self.get("id").parse()
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self { error }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (status_of_kind(self.error.kind()), render(&self)).into_response()
    }
}

pub fn render(page: &impl Template) -> Response {
    match page.render() {
        Ok(html) => Html(html).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}
