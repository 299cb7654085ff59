//! The console's listener and routes, and what keeps others out of it.

use super::{actions, files, lists, page::Context, run};
use crate::{
    client::ReadyClient,
    error::{Doing, Result},
    http,
};
use axum::{
    Router,
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
};
use std::{net::Ipv4Addr, sync::Arc};
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

const PAGE_POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; media-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const HEADERS: [(&str, &str); 5] = [
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
];

pub struct Console {
    /// Whoever knows it can use the console.
    pub url: String,
    /// Every path begins with this secret. A cookie would not do: browsers send it to every port of 127.0.0.1, and so
    /// to a sandbox's page that is opened through `forward`.
    prefix: Arc<str>,
    listener: TcpListener,
}

impl Console {
    /// The port is always a new one, so no earlier page can have left a service worker on its origin.
    pub async fn listen() -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.doing("listen")?;
        let prefix = format!("/{}/", Uuid::new_v4().simple());
        Ok(Self {
            url: format!("http://{}{prefix}", listener.local_addr().doing("listen")?),
            prefix: prefix.into(),
            listener,
        })
    }

    /// It never returns. All pages are directly below the prefix, so that relative links work.
    pub async fn serve(self, client: ReadyClient) {
        let asset = |media_type: &'static str, text: &'static str| {
            get(move || async move { ([(header::CONTENT_TYPE, media_type)], text) })
        };
        let routes = [
            ("", get(lists::runs)),
            ("hosts", get(lists::hosts)),
            ("saved", get(lists::saved_work)),
            ("run", get(run::show)),
            ("output", get(files::output)),
            ("file", get(files::show)),
            ("raw", get(files::raw)),
            ("save", get(files::save)),
            ("cancel", get(actions::ask_to_cancel).post(actions::cancel)),
            ("end", get(actions::ask_to_end).post(actions::end)),
            ("style.css", asset("text/css", include_str!("assets/style.css"))),
            ("script.js", asset("text/javascript", include_str!("assets/script.js"))),
            ("icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg"))),
        ];
        let mut router = Router::new();
        for (name, handler) in routes {
            router = router.route(&format!("/{{secret}}/{name}"), handler);
        }
        let router = router
            .fallback(lists::not_found)
            .layer(middleware::from_fn_with_state(self.prefix, guard))
            .with_state(Context { client });
        http::serve(self.listener, router, CancellationToken::new()).await;
    }
}

async fn guard(State(prefix): State<Arc<str>>, request: Request, next: Next) -> Response {
    let start = request.uri().path().as_bytes().get(..prefix.len());
    let mut response = match start.is_some_and(|start| start.ct_eq(prefix.as_bytes()).into()) {
        true => next.run(request).await,
        false => (
            StatusCode::FORBIDDEN,
            "Open the whole address that the console has printed.\n",
        )
            .into_response(),
    };
    let headers = response.headers_mut();
    headers
        .entry(header::CONTENT_SECURITY_POLICY)
        .or_insert(HeaderValue::from_static(PAGE_POLICY));
    for (name, value) in HEADERS {
        headers.insert(name, HeaderValue::from_static(value));
    }
    response
}
