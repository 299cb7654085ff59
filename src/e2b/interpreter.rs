//! Starts the code interpreter in a sandbox, at its first use. Its source is `deploy/e2b/`.

use super::{
    failure::{Failure, Reply},
    target::{Guest, command_of_user},
};
use crate::{client::PortConnection, error::ErrorCode};
use std::time::{Duration, Instant};

pub const PORT: u16 = 49999;
const MAX_START_TIME: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// If two requests start one each, the later finds the port taken and exits with 0.
pub async fn start_and_connect(guest: &Guest) -> Reply<PortConnection> {
    let Guest { client, id } = guest;
    let arguments = ["-l", "-c", "exec code-interpreter"].map(String::from);
    let command = command_of_user("/bin/bash".into(), arguments.into()).service();
    let command_id = client.start(*id, &command).await.map_err(Failure::inside)?;
    let started = Instant::now();
    loop {
        match client.connect(*id, PORT).await {
            Err(error) if error.has_code(ErrorCode::PortClosed) && started.elapsed() < MAX_START_TIME => {}
            connected => return connected.map_err(Failure::inside),
        }
        let state = client.wait_for_pid(*id, &command_id).await.map_err(Failure::inside)?;
        if state.exit.is_some_and(|exit| exit.error.is_some()) {
            let output = client.output_tail(*id, &command_id).await.map_err(Failure::inside)?;
            let advice = "a template for run_code must be built on the image of `image build --kind e2b`";
            return Err(Failure::invalid(format!(
                "the interpreter did not start, and {advice}: {output}"
            )));
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
