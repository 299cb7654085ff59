//! Bounds the requests under way, so that one sandbox's callers can't take all the room.

use super::{auth::is_open, failure::Failure};
use crate::{ErrorKind, ExecutionId, Result, api::paths, task::lock};
use axum::{
    body::{Body, HttpBody},
    extract::{Request, State},
    http::Method,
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
/// Places beyond those, with which an operator can still find and end the run that has taken all others.
const RESERVED: usize = 256;
const RESERVED_EACH: usize = 8;

/// Counts the requests under way.
#[derive(Clone, Default)]
pub struct RequestLimiter {
    counts: Arc<Mutex<Counts>>,
}

#[derive(Default)]
struct Counts {
    total: usize,
    by_run: HashMap<ExecutionId, usize>,
}

/// One request is counted until this is dropped.
pub struct RequestPermit {
    limiter: RequestLimiter,
    run: Option<ExecutionId>,
}

pub async fn admit(State(limiter): State<RequestLimiter>, request: Request, next: Next) -> Response {
    if is_open(&request) {
        return next.run(request).await;
    }
    limiter.answer(request, |request| next.run(request)).await
}

impl RequestLimiter {
    /// Counts the request until its reply has been sent, or refuses it.
    pub async fn answer<F: Future<Output = Response>>(
        &self,
        request: Request,
        handler: impl FnOnce(Request) -> F,
    ) -> Response {
        match self.enter(paths::run_of(request.uri().path()), may_use_reserve(&request)) {
            Ok(permit) => holding(handler(request).await, permit),
            Err(error) => Failure(error).into_response(),
        }
    }

    pub fn enter(&self, run: Option<ExecutionId>, may_use_reserve: bool) -> Result<RequestPermit> {
        let (reserve, reserve_of_run) = if may_use_reserve {
            (RESERVED, RESERVED_EACH)
        } else {
            (0, 0)
        };
        let counts = &mut *lock(&self.counts);
        if counts.total >= MAX_REQUESTS + reserve {
            return Err(ErrorKind::Unavailable.error(format!("{MAX_REQUESTS} requests are under way already")));
        }
        if let Some(run) = run {
            let count = counts.by_run.entry(run).or_default();
            if *count >= MAX_REQUESTS_EACH + reserve_of_run {
                return Err(ErrorKind::Busy.error(format!(
                    "{MAX_REQUESTS_EACH} requests for this sandbox are under way already"
                )));
            }
            *count += 1;
        }
        counts.total += 1;
        Ok(RequestPermit {
            limiter: self.clone(),
            run,
        })
    }
}

fn may_use_reserve(request: &Request) -> bool {
    let path = request.uri().path();
    let method = request.method();
    match paths::split_run(path) {
        Some((_, rest)) => method == Method::DELETE && rest.is_empty() || method == Method::POST && rest == "/complete",
        None => method == Method::GET && [paths::METRICS, paths::SANDBOXES].contains(&path),
    }
}

impl Drop for RequestPermit {
    fn drop(&mut self) {
        let counts = &mut *lock(&self.limiter.counts);
        counts.total -= 1;
        if let Some(run) = self.run
            && let Some(count) = counts.by_run.get_mut(&run)
        {
            *count -= 1;
            if *count == 0 {
                counts.by_run.remove(&run);
            }
        }
    }
}

/// Keeps `held` until the reply has been sent or given up.
pub fn holding(response: Response, held: impl Send + Unpin + 'static) -> Response {
    response.map(|body| {
        Body::new(Holding {
            body,
            rest: Bytes::new(),
            _held: held,
        })
    })
}

struct Holding<T> {
    body: Body,
    rest: Bytes,
    _held: T,
}

impl<T: Unpin> HttpBody for Holding<T> {
    type Data = Bytes;
    type Error = axum::Error;

    /// A large frame is passed on in pieces. The server would take it whole and drop the body before it is sent.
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
        self.body.size_hint().exact().map_or_else(SizeHint::default, |size| {
            SizeHint::with_exact(size + self.rest.len() as u64)
        })
    }
}
