//! The `look` tool, which shows frames of a Remotion composition.

use super::{
    jobs::{Content, Reporter},
    pictures::{self, MAX_BYTES_PER_REPLY},
    remotion_output::{self, missing_files_note},
    run::{Run, RunSandbox},
    text::shorten,
};
use crate::error::{ErrorKind, Result};
use rmcp::model::{ContentBlock, JsonObject};
use schemars::JsonSchema;
use serde::Deserialize;
use std::sync::atomic::{AtomicUsize, Ordering};

const MAX_FRAMES: usize = 8;
const MAX_FAILURE_BYTES: usize = 3000;

pub const LOOK: &str = "Shows frames of a Remotion composition as images. A frame takes about a second, so use this \
    after every edit, and render only at the end. `npx remotion compositions` lists the compositions and their lengths.";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Look {
    /// The composition's id, such as `Main`.
    composition: String,
    /// One to eight frame numbers, counted from 0.
    frames: Vec<u32>,
    /// The images' size as a share of the composition's. By default 0.5.
    scale: Option<f64>,
    /// Input props for the composition.
    props: Option<JsonObject>,
}

/// It is an error only if no frame could be shown.
pub async fn look(run: &Run, arguments: Look, reporter: &Reporter) -> Result<Content> {
    if !(1..=MAX_FRAMES).contains(&arguments.frames.len()) {
        return Err(ErrorKind::Invalid.error(format!("frames must have 1 to {MAX_FRAMES} numbers")));
    }
    let sandbox = run.sandbox().await?;
    let max_bytes = MAX_BYTES_PER_REPLY / arguments.frames.len();
    let mut content = Vec::new();
    let mut all_output = String::new();
    let mut failures = Failures::default();
    for frame in arguments.frames {
        let path = pictures::temporary_jpeg();
        let mut command = remotion_output::command("still", &arguments.composition, &path, arguments.props.as_ref())?;
        command.argv.push(format!("--frame={frame}"));
        command.argv.push(format!("--scale={}", arguments.scale.unwrap_or(0.5)));
        let ran = remotion_output::run(&sandbox, &command, reporter).await?;
        all_output += &ran.output;
        all_output.push('\n');
        let shown = match ran.failure {
            Some(error) => Err(format!(
                "{}\n{error}",
                shorten(&ran.output.replace(&path, ""), MAX_FAILURE_BYTES)
            )),
            None => show_and_keep(&sandbox, &path, max_bytes)
                .await
                .map_err(|error| error.to_string()),
        };
        match shown {
            Ok(image) => content.extend([ContentBlock::text(format!("Frame {frame}:")), image]),
            Err(reason) => failures.add(frame, reason),
        }
    }
    let notes = failures
        .texts
        .into_iter()
        .chain(missing_files_note(&sandbox, &all_output).await);
    if content.is_empty() {
        return Err(ErrorKind::Failed.error(notes.collect::<Vec<_>>().join("\n")));
    }
    content.extend(notes.map(ContentBlock::text));
    Ok(content)
}

/// The latest frames stay in the workspace, where the console shows them to the user.
async fn show_and_keep(sandbox: &RunSandbox, path: &str, max_bytes: usize) -> Result<ContentBlock> {
    static FRAMES_SHOWN: AtomicUsize = AtomicUsize::new(0);
    let shown = pictures::show_file(sandbox, path, max_bytes).await;
    let place = FRAMES_SHOWN.fetch_add(1, Ordering::Relaxed) % MAX_FRAMES + 1;
    let kept = format!("/workspace/.sandbox-tmp/look-{place}.jpeg");
    let moved = sandbox.client.rename(sandbox.id, path, &kept).await;
    shown.and_then(|image| moved.map(|()| image))
}

#[derive(Default)]
struct Failures {
    texts: Vec<String>,
    last_reason: String,
}

impl Failures {
    fn add(&mut self, frame: u32, reason: String) {
        self.texts.push(match reason == self.last_reason {
            true => format!("Frame {frame} failed in the same way."),
            false => format!("Frame {frame} failed:\n{reason}"),
        });
        self.last_reason = reason;
    }
}
