//! What a model is told at the start, which includes what the image has installed.

use super::{commands::run_script, run::RunSandbox};
use crate::{
    client::{CreateOptions, ReadyClient},
    error::Result,
    model::ExecutionId,
    task::lock,
};
use std::{
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::time::timeout;

const GENERAL: &str = "These tools work in one Linux container of your own, and not on the user's machine. \
    Commands and relative paths start in the project's folder. You are not root, the system is read-only, and there \
    is no network unless the user has allowed some hosts. If the folder holds a Remotion project, its compositions \
    are in src/root.tsx: bring the user's media into public/ with `import_file`, edit, run `npm run typecheck`, \
    check frames with `look`, and only then `render`.";

/// Each line is left out if the image lacks what it needs. Noto's hundreds of families are named as one.
const INVENTORY_SCRIPT: &str = r#"
list() { items=$(paste -sd, -); [ -z "$items" ] || echo "$1: $items."; }
for program in node npm python3 pip git gcc make ffmpeg ffprobe curl; do
  if command -v $program >/dev/null; then echo $program; fi
done | list Programs
node -p 'Object.keys(require("./package.json").dependencies).join("\n")' 2>/dev/null | list 'npm packages'
fc-list -f '%{family[0]}\n' 2>/dev/null | sed 's/^Noto .*/Noto (emoji and most scripts)/' | sort -u | list Fonts
"#;
const MAX_INVENTORY_CHARACTERS: usize = 4000;
/// Some hosts give a server only ten seconds to start.
const MAX_WAIT: Duration = Duration::from_secs(5);
/// The sandbox ends by itself if this process is killed.
const INVENTORY_TIME_LIMIT: Duration = Duration::from_secs(60);

pub struct Instructions {
    pub text: String,
    /// A first start takes too long to wait for. The inventory is then added to the result of a call.
    late_part: Arc<Mutex<Option<String>>>,
}

impl Instructions {
    pub async fn gather(client: ReadyClient) -> Self {
        let late_part: Arc<Mutex<Option<String>>> = Arc::default();
        let slot = late_part.clone();
        let gathering = tokio::spawn(async move {
            match take_inventory(client).await {
                Ok(inventory) => {
                    *lock(&slot) = Some(format!(
                        "Installed in the sandbox:\n{inventory:.MAX_INVENTORY_CHARACTERS$}"
                    ))
                }
                Err(error) => tracing::warn!(%error, "can't tell the model what the image has installed"),
            }
        });
        let _ = timeout(MAX_WAIT, gathering).await;
        let text = match lock(&late_part).take() {
            Some(inventory) => format!("{GENERAL}\n{inventory}"),
            None => GENERAL.to_owned(),
        };
        Self { text, late_part }
    }

    pub fn take_late_part(&self) -> Option<String> {
        lock(&self.late_part).take()
    }
}

/// It asks a sandbox of its own, so that a server which is never used holds none, and restores no saved work.
async fn take_inventory(client: ReadyClient) -> Result<String> {
    let sandbox = RunSandbox {
        client: client.await?,
        id: ExecutionId::random(),
    };
    let options = CreateOptions {
        time_limit: Some(INVENTORY_TIME_LIMIT),
        labels: [("mcp".into(), "inventory".into())].into(),
        ..CreateOptions::default()
    };
    sandbox.client.create(sandbox.id, &options).await?;
    let inventory = run_script(&sandbox, INVENTORY_SCRIPT, &[]).await;
    // If this fails, the time limit ends the sandbox.
    let _ = sandbox.client.destroy(sandbox.id).await;
    inventory
}
