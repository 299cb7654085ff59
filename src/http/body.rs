//! Request bodies, within limits on their size, their pauses and the memory that all of them take.

use crate::{Error, ErrorKind, ExecutionId, Result, api::lenient, task::lock};
use axum::body::{Body, HttpBody};
use bytes::Bytes;
use futures::stream;
use http_body_util::BodyExt;
use serde::{Deserialize, de::DeserializeOwned};
use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Weak},
    time::{Duration, Instant},
};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

const MAX_JSON: usize = 96 << 20;
/// Memory for all JSON bodies together.
const BUDGET: usize = 4 * MAX_JSON;
/// This much of a body is free, so that floods of large ones never hold up small ones.
const FREE: usize = 64 << 10;
const BUDGET_TIMEOUT: Duration = Duration::from_secs(10);
/// A JSON body holds a part of the budget, so it may not trickle in for ever.
const MAX_JSON_TIME: Duration = Duration::from_secs(300);
const MAX_PAUSE: Duration = Duration::from_secs(60);

pub struct Budget {
    all: Arc<Semaphore>,
    /// One run's bodies may take half of it.
    each: Mutex<HashMap<Option<ExecutionId>, Weak<Semaphore>>>,
}

/// A whole JSON body, which counts against the budget until it is dropped.
pub struct JsonBody {
    text: String,
    share: BudgetShare,
}

/// Gathers JSON that arrives in pieces.
pub struct Collector<'a> {
    budget: &'a Budget,
    run: Option<ExecutionId>,
    announced: Option<usize>,
    bytes: Vec<u8>,
    share: Option<[OwnedSemaphorePermit; 2]>,
    started: Instant,
}

/// A part of the budget.
pub struct BudgetShare(Option<[OwnedSemaphorePermit; 2]>);

impl BudgetShare {
    /// Keeps it while a command's stdin may be on its way to the container, but not for all of a long command.
    pub async fn hold_while_starting<T>(self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        if let Some(_held) = self.0
            && let Ok(value) = timeout(BUDGET_TIMEOUT / 2, &mut work).await
        {
            return value;
        }
        work.await
    }
}

impl Budget {
    pub fn new() -> Self {
        Self {
            all: Arc::new(Semaphore::new(BUDGET)),
            each: Mutex::default(),
        }
    }

    pub async fn parse<T: DeserializeOwned>(&self, run: Option<ExecutionId>, body: Body) -> Result<T> {
        self.read(run, body).await?.parse()
    }

    pub async fn read(&self, run: Option<ExecutionId>, mut body: Body) -> Result<JsonBody> {
        let announced = body.size_hint().exact().map(|size| size as usize);
        if announced.is_some_and(|size| size > MAX_JSON) {
            return Err(too_large());
        }
        let collect = async {
            let mut collector = self.collector(run, announced);
            while let Some(chunk) = next_chunk(&mut body).await? {
                collector.push(&chunk).await?;
            }
            Ok(collector.finish())
        };
        timeout(MAX_JSON_TIME, collect).await.map_err(|_| too_slow())?
    }

    pub fn collector(&self, run: Option<ExecutionId>, announced: Option<usize>) -> Collector<'_> {
        Collector {
            budget: self,
            run,
            announced,
            bytes: Vec::new(),
            share: None,
            started: Instant::now(),
        }
    }

    /// For memory that a handler takes by other means than this type's.
    pub async fn reserve(&self, run: Option<ExecutionId>, bytes: usize) -> Result<BudgetShare> {
        match bytes {
            ..=FREE => Ok(BudgetShare(None)),
            _ => Ok(BudgetShare(Some(self.share(run, bytes).await?))),
        }
    }

    async fn share(&self, run: Option<ExecutionId>, bytes: usize) -> Result<[OwnedSemaphorePermit; 2]> {
        let own = {
            let mut each = lock(&self.each);
            each.retain(|_, own| own.strong_count() > 0);
            let own = each
                .get(&run)
                .and_then(Weak::upgrade)
                .unwrap_or_else(|| Arc::new(Semaphore::new(BUDGET / 2)));
            each.insert(run, Arc::downgrade(&own));
            own
        };
        let take = |part: Arc<Semaphore>| part.acquire_many_owned(bytes as u32);
        let both = async { Some([take(own).await.ok()?, take(self.all.clone()).await.ok()?]) };
        timeout(BUDGET_TIMEOUT, both)
            .await
            .ok()
            .flatten()
            .ok_or_else(|| ErrorKind::Busy.error("too many large requests at once"))
    }
}

impl Collector<'_> {
    pub async fn push(&mut self, chunk: &[u8]) -> Result<()> {
        let size = self.bytes.len() + chunk.len();
        if size > MAX_JSON {
            return Err(too_large());
        }
        if size > FREE && self.started.elapsed() > MAX_JSON_TIME {
            return Err(too_slow());
        }
        if size > FREE && self.share.is_none() {
            // All at once, since bodies that each held a part could block one another for good.
            let most = self.announced.unwrap_or(MAX_JSON);
            self.share = Some(self.budget.share(self.run, most).await?);
            self.bytes.reserve_exact(most - self.bytes.len());
        }
        self.bytes.extend_from_slice(chunk);
        Ok(())
    }

    pub fn finish(self) -> JsonBody {
        let text = String::from_utf8(self.bytes).unwrap_or_else(|bad| String::from_utf8_lossy(bad.as_bytes()).into());
        JsonBody {
            text,
            share: BudgetShare(self.share),
        }
    }
}

fn too_large() -> Error {
    ErrorKind::TooLarge.error("request body too large: JSON may have up to 96 MiB")
}

fn too_slow() -> Error {
    ErrorKind::Invalid.error("the request's body took more than 5 minutes")
}

impl AsRef<[u8]> for JsonBody {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}

impl JsonBody {
    pub fn is_large(&self) -> bool {
        self.share.0.is_some()
    }

    pub fn is_blank(&self) -> bool {
        self.text.trim().is_empty()
    }

    /// It holds its part of the budget for as long as the bytes live.
    pub fn into_bytes(self) -> Bytes {
        Bytes::from_owner(self)
    }

    pub fn into_share(self) -> BudgetShare {
        self.share
    }

    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        Ok(self.parse_noting_unknown()?.value)
    }

    pub fn parse_noting_unknown<'a, T: Deserialize<'a>>(&'a self) -> Result<lenient::Parsed<T>> {
        lenient::from_str(&self.text).map_err(|cause| ErrorKind::Invalid.error(format!("invalid json body: {cause}")))
    }
}

/// Hands a body to `write` a chunk at a time, and receives each while the one before is written.
pub async fn copy_body<S, W: Future<Output = Result<S>>>(
    mut body: Body,
    mut sink: S,
    write: impl Fn(S, Bytes) -> W,
) -> Result<S> {
    let mut next = next_chunk(&mut body).await?;
    while let Some(chunk) = next {
        (sink, next) = tokio::try_join!(write(sink, chunk), next_chunk(&mut body))?;
    }
    Ok(sink)
}

/// Gives a body that fails after a long pause, for a handler that reads it by other means than this module's.
pub fn without_long_pauses(body: Body) -> Body {
    Body::from_stream(stream::unfold(body, async |mut body| {
        let chunk = next_chunk(&mut body).await.transpose()?;
        Some((chunk, body))
    }))
}

async fn next_chunk(body: &mut Body) -> Result<Option<Bytes>> {
    let broken =
        |cause: &dyn std::fmt::Display| ErrorKind::Invalid.error(format!("the request's body broke off: {cause}"));
    loop {
        match timeout(MAX_PAUSE, body.frame())
            .await
            .map_err(|_| broken(&"nothing came for a minute"))?
        {
            Some(frame) => match frame.map_err(|error| broken(&error))?.into_data() {
                Ok(chunk) => return Ok(Some(chunk)),
                Err(_trailers) => {}
            },
            None => return Ok(None),
        }
    }
}
