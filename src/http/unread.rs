//! Bodies that a reply leaves unread. hyper would close the connection without saying so, and the client's next
//! request on it would fail. As in Go, a small one is read to its end, and otherwise the reply announces the close.

use crate::task::lock;
use axum::{
    body::{Body, HttpBody},
    http::{HeaderValue, Request, header},
    response::Response,
};
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Frame, Incoming, SizeHint};
use std::{
    pin::Pin,
    sync::{Arc, Mutex},
    task::{Context, Poll, ready},
    time::Duration,
};
use tokio::time::timeout;

const MAX_DISCARDED: usize = 256 << 10;
const DISCARD_TIMEOUT: Duration = Duration::from_secs(1);

/// What is left of a body, or nothing once it has ended.
#[derive(Clone)]
struct Rest(Arc<Mutex<Option<Incoming>>>);

pub struct Unread {
    rest: Rest,
    /// Reading would tell the client to send a body that has been refused.
    awaits_continue: bool,
}

impl Unread {
    pub fn watch(request: Request<Incoming>) -> (Request<Body>, Self) {
        let (head, body) = request.into_parts();
        let rest = Rest(Arc::new(Mutex::new(Some(body).filter(|body| !body.is_end_stream()))));
        let unread = Self {
            rest: rest.clone(),
            awaits_continue: head.headers.contains_key(header::EXPECT),
        };
        (Request::from_parts(head, Body::new(rest)), unread)
    }

    pub async fn settle(self, response: &mut Response) {
        if !self.rest.is_end_stream() && timeout(DISCARD_TIMEOUT, self.discard()).await != Ok(true) {
            response
                .headers_mut()
                .insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
    }

    /// Whether it reached the end.
    async fn discard(self) -> bool {
        let is_in_use = Arc::strong_count(&self.rest.0) > 1;
        if is_in_use || self.awaits_continue || self.rest.size_hint().lower() > MAX_DISCARDED as u64 {
            return false;
        }
        http_body_util::Limited::new(self.rest, MAX_DISCARDED)
            .collect()
            .await
            .is_ok()
    }
}

impl HttpBody for Rest {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let mut rest = lock(&self.0);
        let Some(body) = rest.as_mut() else {
            return Poll::Ready(None);
        };
        let frame = ready!(Pin::new(&mut *body).poll_frame(context));
        if frame.is_none() || body.is_end_stream() {
            *rest = None;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        lock(&self.0).is_none()
    }

    fn size_hint(&self) -> SizeHint {
        lock(&self.0)
            .as_ref()
            .map_or(SizeHint::with_exact(0), HttpBody::size_hint)
    }
}
