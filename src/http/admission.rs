//! Bounds the requests under way, so that one sandbox's callers can't take all the room.

use super::{auth::is_open, failure::Failure, request::run_in_path};
use crate::{ErrorKind, ExecutionId, Result, task::lock};
use axum::{
    body::{Body, HttpBody},
    extract::{Request, State},
    middleware::Next,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use hyper::body::{Frame, SizeHint};
use std::{
    collections::HashMap,
    pin::Pin,
    sync::{Arc, Mutex},
    task::{Context, Poll},
};

/// Below the limit on connections, so that there is always one for `/health`.
pub const MAX_REQUESTS: usize = 2048;
const MAX_REQUESTS_EACH: usize = 512;

/// The requests under way: all of them, and those of each run.
#[derive(Clone, Default)]
pub struct Admission(Arc<Mutex<(usize, HashMap<ExecutionId, usize>)>>);

struct Admitted(Admission, Option<ExecutionId>);

pub async fn admit(State(admission): State<Admission>, request: Request, next: Next) -> Response {
    if is_open(&request) {
        return next.run(request).await;
    }
    admission.answer(request, |request| next.run(request)).await
}

impl Admission {
    /// Counts the request until its reply has been sent, or refuses it.
    pub async fn answer<F: Future<Output = Response>>(
        &self,
        request: Request,
        handler: impl FnOnce(Request) -> F,
    ) -> Response {
        match self.enter(run_in_path(request.uri().path()).map(|(id, _)| id)) {
            Ok(admitted) => holding(handler(request).await, admitted),
            Err(error) => Failure(error).into_response(),
        }
    }

    fn enter(&self, run: Option<ExecutionId>) -> Result<Admitted> {
        let (all, each) = &mut *lock(&self.0);
        if *all == MAX_REQUESTS {
            return Err(ErrorKind::Unavailable.error(format!("{MAX_REQUESTS} requests are under way already")));
        }
        if let Some(run) = run {
            let count = each.entry(run).or_default();
            if *count == MAX_REQUESTS_EACH {
                return Err(ErrorKind::Busy
                    .error(format!("{MAX_REQUESTS_EACH} requests for this sandbox are under way already")));
            }
            *count += 1;
        }
        *all += 1;
        Ok(Admitted(self.clone(), run))
    }
}

impl Drop for Admitted {
    fn drop(&mut self) {
        let (all, each) = &mut *lock(&self.0.0);
        *all -= 1;
        if let Some(run) = self.1
            && *each.entry(run).and_modify(|count| *count -= 1).or_default() == 0
        {
            each.remove(&run);
        }
    }
}

/// Keeps `held` until the reply has been sent or given up.
pub fn holding(response: Response, held: impl Send + Unpin + 'static) -> Response {
    response.map(|body| Body::new(Holding { body, rest: Bytes::new(), _held: held }))
}

struct Holding<T> {
    body: Body,
    rest: Bytes,
    _held: T,
}

impl<T: Unpin> HttpBody for Holding<T> {
    type Data = Bytes;
    type Error = axum::Error;

    /// In pieces, since the server would take one large frame whole and then let go of the body.
    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        if self.rest.is_empty() {
            match std::task::ready!(Pin::new(&mut self.body).poll_frame(context)) {
                Some(Ok(frame)) if frame.is_data() => self.rest = frame.into_data().unwrap_or_default(),
                other => return Poll::Ready(other),
            }
        }
        let count = self.rest.len().min(512 << 10);
        Poll::Ready(Some(Ok(Frame::data(self.rest.split_to(count)))))
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body
            .size_hint()
            .exact()
            .map_or_else(SizeHint::default, |size| SizeHint::with_exact(size + self.rest.len() as u64))
    }
}
