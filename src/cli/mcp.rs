//! `mcp`: a sandbox for the model of an MCP client.

use super::process::{interruption_or_hang_up, prepare_service};
use crate::{
    Client, CreateOptions, Result,
    daemon::PrivateDaemon,
    mcp::{self, OutputFolder, Run},
    vars::Vars,
};
use futures::{FutureExt, future::ready};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Arguments {
    /// Where `render` saves videos. Nothing else on this machine can be written
    #[arg(long, value_name = "FOLDER")]
    output_folder: Option<PathBuf>,
    /// Save the work under this name when the client leaves, and go on from it next time
    #[arg(long, value_name = "KEY")]
    workspace_key: Option<String>,
}

pub fn starts_own_daemon() -> bool {
    matches!(Vars::from_env().text("SANDBOX_URL"), Ok(None))
}

pub async fn run(arguments: Arguments) -> Result<()> {
    prepare_service()?;
    let stop = interruption_or_hang_up()?;
    let output_folder = arguments.output_folder.as_deref().map(OutputFolder::open).transpose()?;
    let options = CreateOptions {
        workspace_key: arguments.workspace_key,
        ..CreateOptions::default()
    };
    if !starts_own_daemon() {
        let client = ready(Ok(Client::from_env()?)).boxed().shared();
        return mcp::serve(Run::new(client, options), output_folder, stop).await;
    }

    let daemon = PrivateDaemon::start(options.workspace_key.as_deref())?;
    let served = mcp::serve(Run::new(daemon.client(), options), output_folder, stop).await;
    daemon.stop().await.and(served)
}
