//! Waits out Docker's wrong idea of whether a container is paused.
//!
//! Docker notes each pause and unpause a second time, when the runtime's event arrives. On a busy host that can be after
//! the next call. Until the following event it then refuses to unpause a container that is frozen, or to pause one that
//! is running or to start an exec in it. A refusal that is true can't be told from those, so it comes three seconds late.

use bollard::errors::Error as ApiError;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const MAX_EVENT_DELAY: Duration = Duration::from_secs(3);
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

/// Makes the call, and makes it again for a short time while the engine refuses it because of a pause.
pub async fn retry_if_stale<T, F>(may_be_stale: bool, call: impl Fn() -> F) -> Result<T, ApiError>
where
    F: Future<Output = Result<T, ApiError>>,
{
    let deadline = Instant::now() + MAX_EVENT_DELAY;
    loop {
        match call().await {
            Err(error) if may_be_stale && is_about_a_pause(&error) && Instant::now() < deadline => {}
            result => return result,
        }
        sleep(RETRY_INTERVAL).await;
    }
}

/// The status is the same as for other refusals, so only the text tells.
fn is_about_a_pause(error: &ApiError) -> bool {
    matches!(error, ApiError::DockerResponseServerError { message, .. } if message.contains("paused"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Tells whether a call succeeds on an engine that gives this refusal for that long.
    async fn succeeds(may_be_stale: bool, message: &str, refused_for: Duration) -> bool {
        let started = Instant::now();
        let call = || async {
            if started.elapsed() >= refused_for {
                return Ok(());
            }
            Err(ApiError::DockerResponseServerError {
                status_code: 409,
                message: message.into(),
            })
        };
        retry_if_stale(may_be_stale, call).await.is_ok()
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_passing_refusal_because_of_a_pause_is_waited_out() {
        let moment = Duration::from_millis(300);
        for message in [
            "Container a is not paused",
            "Container a is already paused",
            "Container a is paused, unpause the container before exec",
        ] {
            assert!(succeeds(true, message, moment).await);
            assert!(!succeeds(false, message, moment).await);
            assert!(!succeeds(true, message, Duration::from_secs(60)).await);
        }
        assert!(!succeeds(true, "Container a is not running", moment).await);
    }
}
