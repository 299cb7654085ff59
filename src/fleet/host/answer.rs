//! Answers gateways' calls, by way of the host's own router.

use super::{Host, Owned};
use crate::{
    ExecutionId,
    fleet::{
        LEASE,
        calls::{Chunks, Role, Switchboard},
        messages::{Answer, Ask, Purpose, encode},
        unavailable,
    },
    persist::Reservation,
    task::{catch_panic, lock},
};
use async_nats::Subscriber;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use std::{sync::Arc, time::Duration};
use tokio::{sync::oneshot, time::sleep};

impl Host {
    pub(super) async fn answer_calls(self: &Arc<Self>, mut messages: Subscriber) {
        let board = Switchboard::default();
        while let Some(message) = messages.next().await {
            let Some((peer, first)) = board.deliver(message).and_then(|first| Some((first.reply.clone()?, first)))
            else {
                continue;
            };
            let line = board.open(self.line.client.clone(), peer, first.subject.clone());
            board.deliver(first);

            // The reply is made within the call, so a caller who leaves drops the handler, as over HTTP.
            let ((hand_over, request), host, counted) =
                (oneshot::channel::<Chunks>(), self.clone(), self.calls.token());
            let reply = async move {
                let mut body = request.await.map_err(unavailable)?;
                let head = serde_json::from_slice(&body.try_next().await?.unwrap_or_default()).map_err(unavailable)?;
                let (answer, chunks) = host.answer(head, body).await?;
                Ok(stream::iter([Ok(encode(&answer))]).chain(chunks))
            };
            let until_the_end = std::future::pending().map(move |never| (never, counted).0);
            let _ = hand_over.send(line.run(Role::Callee, reply.try_flatten_stream().boxed(), until_the_end));
        }
    }

    async fn answer(self: Arc<Self>, mut head: Ask, body: Chunks) -> crate::Result<(Answer, Chunks)> {
        // It has been held up for so long that its run may have another host, and its caller may have asked that one.
        if u128::from(self.clock().saturating_sub(head.clock)) > LEASE.as_millis() {
            return Err(unavailable("the request is stale"));
        }
        let bare = |status| Ok((Answer { status, headers: Vec::new() }, stream::empty().boxed()));
        let Some((id, epoch)) = head.run else { return Ok((self.router)(head, None, body).await) };
        if matches!(head.purpose, Purpose::Create) {
            // The gateway's answer to the offer may be a moment behind.
            self.wait_while(id, |owned| matches!(owned, Owned::Offered)).await;
        }
        match head.purpose.clone() {
            Purpose::Route if self.epoch_of(id) == epoch => {}
            // What this host has under that id is not what the caller means, so the router is asked about no run.
            Purpose::Route => {
                let (known, nobody) = (id.to_string(), ExecutionId::random().to_string());
                if self.sandboxes.get(id).is_ok() {
                    let rest = head.uri.splitn(6, '/').nth(5).map(|rest| format!("/{rest}")).unwrap_or_default();
                    head.uri = format!("/api/v1/sandboxes/{nobody}{rest}");
                    head.headers.iter_mut().for_each(|(_, value)| *value = value.replace(&known, &nobody));
                }
            }
            Purpose::Create => return self.create(id, epoch, head, body).await,
            Purpose::Rejoin => {
                self.wait_while(id, |owned| !matches!(owned, Owned::Created(_))).await;
                self.sandboxes.wait_while_ending(id).await;
                if self.epoch_of(id) != epoch
                    || self.sandboxes.get(id).inspect(|sandbox| sandbox.activity().touch()).is_err()
                {
                    let Some(error) = self.sandboxes.saved_workspaces().check_retained_is_saved(id).err() else {
                        return bare(404);
                    };
                    let body = encode(&serde_json::json!({"error": error.to_string(), "code": error.code()}));
                    let headers = vec![("content-type".into(), "application/json".into())];
                    return Ok((Answer { status: 409, headers }, stream::iter([Ok(body)]).boxed()));
                }
                (head.method, head.uri) = ("GET".into(), format!("/api/v1/sandboxes/{id}"));
                head.headers.retain(|(name, _)| name != "content-length");
            }
            Purpose::Holds(key) => {
                self.sandboxes.wait_while_ending(id).await;
                // Between the offer and the create, only the list of runs knows.
                let is_coming = lock(&self.runs).get(&id).is_some_and(|owned| !matches!(owned, Owned::Created(_)));
                return bare(match self.sandboxes.saved_workspaces().reservation_of_key(&key) {
                    Some(Reservation::Unsaved { .. }) => 423,
                    None if !is_coming => 404,
                    _ => 409,
                });
            }
        }
        Ok((self.router)(head, None, body).await)
    }

    async fn create(
        self: Arc<Self>,
        id: ExecutionId,
        epoch: Option<u64>,
        head: Ask,
        body: Chunks,
    ) -> crate::Result<(Answer, Chunks)> {
        let grant = {
            let mut runs = lock(&self.runs);
            let Some(Owned::Granted(grant, _)) =
                runs.get(&id).filter(|owned| owned.grant().map(|grant| grant.epoch) == epoch).cloned()
            else {
                return Err(unavailable("the grant has lapsed"));
            };
            runs.insert(id, Owned::Creating(grant.clone()));
            grant
        };
        // To its end, so that the claim is not released while the sandbox is still to come.
        let create = async move {
            let claim = grant.key.as_ref().map(|(_, claim)| *claim);
            let reply = catch_panic(async { Ok((self.router)(head, claim, body).await) }).await;
            lock(&self.runs).insert(id, Owned::Created(grant));
            reply
        };
        tokio::spawn(create).await.map_err(unavailable)?
    }

    async fn wait_while(&self, id: ExecutionId, holds: impl Fn(&Owned) -> bool) {
        while lock(&self.runs).get(&id).is_some_and(&holds) {
            sleep(Duration::from_millis(2)).await;
        }
    }
}
