//! Answers the gateways' calls, mostly by passing them to the host's own HTTP routes.

use super::{offer::send_offer, runs::ClaimedRuns, uplink::Uplink};
use crate::{
    api::{ErrorBody, paths},
    error::{Error, Result},
    fleet::{
        calls::{CallTable, Chunks, Role, Subjects},
        messages::{Purpose, QueuedRun, RequestHead, ResponseHead, encode},
        nats::{HOST_TIMEOUT, unavailable},
    },
    manager::Sandboxes,
    model::ExecutionId,
    persist::{KeyClaim, Reservation},
    task::catch_panic,
};
use async_nats::{Message, Subscriber};
use futures::{StreamExt, TryFutureExt, TryStreamExt, future::BoxFuture, stream};
use std::{sync::Arc, time::Duration};
use tokio::sync::oneshot;
use tokio_util::task::TaskTracker;

type Response = (ResponseHead, Chunks);

/// The host's own HTTP routes. They are passed in as a function, because `http/` is above this layer.
pub type Router = Box<dyn Fn(RequestHead, Option<KeyClaim>, Chunks) -> BoxFuture<'static, Response> + Send + Sync>;

pub struct Responder {
    pub uplink: Arc<Uplink>,
    pub sandboxes: Sandboxes,
    pub runs: Arc<ClaimedRuns>,
    pub router: Router,
    /// Shutdown waits a moment for the calls under way.
    pub in_flight: TaskTracker,
}

impl Responder {
    /// Returns when the connection to NATS is closed for good.
    pub async fn answer_calls(self: &Arc<Self>, mut frames: Subscriber) {
        let calls = CallTable::default();
        while let Some(frame) = frames.next().await {
            if let Some(first_frame) = calls.deliver(frame) {
                self.accept_call(&calls, first_frame);
            }
        }
    }

    fn accept_call(self: &Arc<Self>, calls: &CallTable, first_frame: Message) {
        let Some(peer) = first_frame.reply.clone() else { return };
        let call = calls.open(
            self.uplink.client.clone(),
            Subjects {
                peer,
                own: first_frame.subject.clone(),
            },
        );
        calls.deliver(first_frame);

        // The call itself polls this future. So a caller who leaves drops the handler, just as over HTTP.
        let (request_tx, request_rx) = oneshot::channel::<Chunks>();
        let responder = self.clone();
        let response = async move {
            let mut request = request_rx.await.map_err(unavailable)?;
            let head = serde_json::from_slice(&request.try_next().await?.unwrap_or_default()).map_err(unavailable)?;
            let (response_head, response_body) = responder.respond(head, request).await?;
            Ok(stream::iter([Ok(encode(&response_head))]).chain(response_body))
        };
        let in_flight = self.in_flight.token();
        let never_aborted = async move {
            let _counted_until_the_call_ends = in_flight;
            std::future::pending().await
        };
        let request = call.run(Role::Callee, response.try_flatten_stream().boxed(), never_aborted);
        let _ = request_tx.send(request);
    }

    async fn respond(self: Arc<Self>, head: RequestHead, body: Chunks) -> Result<Response> {
        // After such a delay the run may have another host, and the caller may have sent the request there too.
        if Duration::from_millis(self.uplink.clock().saturating_sub(head.clock)) > HOST_TIMEOUT {
            return Err(unavailable("the request is stale"));
        }
        let Some((id, epoch)) = head.run else {
            return Ok(self.route(head, body).await);
        };
        match head.purpose.clone() {
            Purpose::Route if self.runs.epoch_of(id) == epoch => Ok(self.route(head, body).await),
            Purpose::Route => Ok(self.route(self.hide_own_run(id, head), body).await),
            Purpose::Create => self.create(id, epoch, head, body).await,
            Purpose::Rejoin => Ok(self.rejoin(id, epoch, head, body).await),
            Purpose::Holds(key) => Ok(self.tell_whether_key_is_held(id, &key).await),
            Purpose::OfferFork(fork) => Ok(self.offer_fork(id, epoch, fork)),
        }
    }

    async fn route(&self, head: RequestHead, body: Chunks) -> Response {
        (self.router)(head, None, body).await
    }

    /// This host's run of that id is not the one that the caller means. So the request is pointed at
    /// a run that does not exist, and each route gives its usual answer for that.
    fn hide_own_run(&self, id: ExecutionId, mut head: RequestHead) -> RequestHead {
        if self.sandboxes.get(id).is_err() {
            return head;
        }
        let unknown = ExecutionId::random();
        let after_id = head
            .uri
            .splitn(6, '/')
            .nth(5)
            .map(|rest| format!("/{rest}"))
            .unwrap_or_default();
        head.uri = paths::for_run(paths::SANDBOX, unknown) + &after_id;
        // A run token names its run too.
        for (_, value) in &mut head.headers {
            *value = value.replace(&id.to_string(), &unknown.to_string());
        }
        head
    }

    async fn create(
        self: Arc<Self>,
        id: ExecutionId,
        epoch: Option<u64>,
        head: RequestHead,
        body: Chunks,
    ) -> Result<Response> {
        let grant = self
            .runs
            .begin_create(id, epoch)
            .await
            .ok_or_else(|| unavailable("the grant has lapsed"))?;
        let create = async move {
            let key_claim = grant.key.as_ref().map(|(_, claim)| *claim);
            let response = catch_panic(async { Ok((self.router)(head, key_claim, body).await) }).await;
            self.runs.finish_create(id, grant);
            response
        };
        // It runs to its end even if the caller leaves, so that the claim is not released before the sandbox exists.
        tokio::spawn(create).await.map_err(unavailable)?
    }

    /// Answers a repeated create with the run's description, and counts it as activity.
    async fn rejoin(&self, id: ExecutionId, epoch: Option<u64>, mut head: RequestHead, body: Chunks) -> Response {
        self.runs.wait_for_create(id).await;
        if self.runs.epoch_of(id) == epoch {
            self.sandboxes.wait_while_ending(id).await;
            if let Ok(sandbox) = self.sandboxes.get(id) {
                sandbox.activity().touch();
                head.method = "GET".into();
                head.uri = paths::for_run(paths::SANDBOX, id);
                head.headers.retain(|(name, _)| name != "content-length");
                return self.route(head, body).await;
            }
        }
        match self.sandboxes.saved_workspaces().check_retained_is_saved(id) {
            Ok(()) => empty_response(404),
            Err(save_pending) => conflict_response(&save_pending),
        }
    }

    fn offer_fork(self: Arc<Self>, source: ExecutionId, epoch: Option<u64>, fork: QueuedRun) -> Response {
        if self.runs.epoch_of(source) != epoch || self.sandboxes.get(source).is_err() {
            return empty_response(404);
        }
        if !self.runs.begin_offer(fork.run) {
            return empty_response(429);
        }
        let in_flight = self.in_flight.clone();
        in_flight.spawn(async move { send_offer(&self.uplink, &self.runs, fork).await });
        empty_response(202)
    }

    async fn tell_whether_key_is_held(&self, id: ExecutionId, key: &str) -> Response {
        self.sandboxes.wait_while_ending(id).await;
        // Between the offer and the create, the key is claimed but not yet reserved on this host.
        let is_create_pending = self.runs.is_create_pending(id);
        empty_response(match self.sandboxes.saved_workspaces().reservation_of_key(key) {
            Some(Reservation::Unsaved { .. }) => 423,
            Some(Reservation::Live { .. }) => 409,
            None if is_create_pending => 409,
            None => 404,
        })
    }
}

fn empty_response(status: u16) -> Response {
    (
        ResponseHead {
            status,
            headers: Vec::new(),
        },
        stream::empty().boxed(),
    )
}

fn conflict_response(error: &Error) -> Response {
    let headers = vec![("content-type".into(), "application/json".into())];
    (
        ResponseHead { status: 409, headers },
        stream::iter([Ok(encode(&ErrorBody::of(error)))]).boxed(),
    )
}
