//! `mcp`: a sandbox for the model of an MCP client.

use super::process::{interruption_or_hang_up, prepare_service};
use crate::{
    Client, CreateOptions, Result,
    console::Console,
    daemon::PrivateDaemon,
    mcp::{self, InputFolders, OutputFolder, Run, Tools},
    vars::Vars,
};
use futures::{FutureExt, future::ready};
use std::{path::PathBuf, time::Duration};

#[derive(clap::Args)]
pub struct Arguments {
    /// A folder whose files the model may list and copy in. Nothing else on this machine can be read. It can be repeated
    #[arg(long, value_name = "FOLDER")]
    input_folder: Vec<PathBuf>,
    /// Where `render` and `export_file` save files. Nothing else on this machine can be written
    #[arg(long, value_name = "FOLDER")]
    output_folder: Option<PathBuf>,
    /// Save the work under this name when the client leaves, and go on from it next time
    #[arg(long, value_name = "KEY")]
    workspace_key: Option<String>,
    /// Also serve the console. Its address is printed on stderr, which hosts keep as this server's log
    #[arg(long)]
    console: bool,
    /// A call that needs longer goes on as a job. Many hosts give up on a call after 60 seconds
    #[arg(long, value_name = "TIME", default_value = "45s", value_parser = humantime::parse_duration)]
    max_call_time: Duration,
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
    let input_folders = InputFolders::open(&arguments.input_folder)?;
    let start_daemon = || PrivateDaemon::start(options.workspace_key.as_deref());
    let daemon = starts_own_daemon().then(start_daemon).transpose()?;
    let client = match &daemon {
        Some(daemon) => daemon.client(),
        None => ready(Ok(Client::from_env()?)).boxed().shared(),
    };
    if arguments.console {
        let console = Console::listen().await?;
        eprintln!("console: {}", console.url);
        tokio::spawn(console.serve(client.clone()));
    }
    let tools = Tools {
        run: Run::new(client, options),
        input_folders,
        output_folder,
    };
    let served = mcp::serve(tools, arguments.max_call_time, stop).await;
    match daemon {
        Some(daemon) => daemon.stop().await.and(served),
        None => served,
    }
}
