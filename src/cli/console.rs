//! `console`: pages about a daemon's runs, for a browser on this machine.

use super::{process::interruption_or_hang_up, text::print};
use crate::{Client, Result, console::Console};
use futures::{FutureExt, future::ready};

pub async fn run(client: Client) -> Result<()> {
    // This finds a wrong address or token at once.
    client.hosts().await?;
    let stop = interruption_or_hang_up()?;
    let console = Console::listen().await?;
    print(&console.url);
    tokio::select! {
        () = console.serve(ready(Ok(client)).boxed().shared()) => {}
        () = stop => {}
    }
    Ok(())
}
