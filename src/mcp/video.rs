//! The tools that show frames of a Remotion composition, and render it.

use super::{
    commands::run_to_end,
    files::read_image,
    output_folder::{OutputFolder, VideoName},
    run::Run,
};
use crate::{
    error::{ErrorKind, Result},
    model::{Command, ExecutionId, Progress, Stage},
};
use rmcp::model::{ContentBlock, JsonObject};
use schemars::JsonSchema;
use serde::Deserialize;
use std::time::Duration;
use tokio::sync::watch;

const MAX_FRAMES: usize = 8;
/// The daemon cuts this to its own maximum.
const RENDER_TIMEOUT: Duration = Duration::from_secs(86_400);

pub const LOOK: &str = "Shows frames of a Remotion composition as images. A frame takes about a second, so use this \
    after every edit, and render only at the end. `npx remotion compositions` lists the compositions and their lengths.";
pub const RENDER: &str = "Renders a Remotion composition as a video, and saves that on the user's machine, in the folder \
    that they have chosen. It can take minutes. It returns the file's path, and never replaces a file.";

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

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Render {
    /// The composition's id, such as `Main`.
    composition: String,
    /// A name with no folder, which ends in .mp4, .webm, .mov or .gif. By default `video.mp4`.
    file_name: Option<String>,
    /// Input props for the composition.
    props: Option<JsonObject>,
}

pub async fn look(run: &Run, arguments: Look) -> Result<Vec<ContentBlock>> {
    if !(1..=MAX_FRAMES).contains(&arguments.frames.len()) {
        return Err(ErrorKind::Invalid.error(format!("frames must have 1 to {MAX_FRAMES} numbers")));
    }
    let sandbox = run.sandbox().await?;
    let mut content = Vec::new();
    for frame in arguments.frames {
        let path = temporary_path("png");
        let mut command = remotion("still", &arguments.composition, &path, arguments.props.as_ref())?;
        command.argv.push(format!("--frame={frame}"));
        command.argv.push(format!("--scale={}", arguments.scale.unwrap_or(0.5)));
        run_to_end(&sandbox, &command, drop).await?;
        let image = read_image(&sandbox, &path, "png").await;
        sandbox.client.remove(sandbox.id, &path).await?;
        content.push(ContentBlock::text(format!("Frame {frame}:")));
        content.push(image.map_err(|error| error.with_hint("a lower scale makes a smaller image".into()))?);
    }
    Ok(content)
}

pub async fn render(
    run: &Run,
    arguments: Render,
    folder: Option<&OutputFolder>,
    progress: &watch::Sender<Option<Progress>>,
) -> Result<String> {
    let no_folder =
        "there is no folder for videos: the user must add `--output-folder FOLDER` to this server's arguments";
    let folder = folder.ok_or_else(|| ErrorKind::Setup.error(no_folder))?;
    let name = VideoName::parse(arguments.file_name.as_deref().unwrap_or("video.mp4"))?;
    let path = temporary_path(&name.extension);
    let command = remotion("render", &arguments.composition, &path, arguments.props.as_ref())?;

    let sandbox = run.sandbox().await?;
    let on_progress = |update| {
        progress.send_replace(Some(update));
    };
    run_to_end(&sandbox, &command.timeout(RENDER_TIMEOUT), on_progress).await?;
    let (size, pieces) = sandbox.client.download(sandbox.id, &path).await?;
    let saved = folder.save(&name, size, pieces).await;
    let saved = saved.map_err(|error| error.with_hint(format!("the video is still in the sandbox, at {path}")))?;
    // The user has the video, whatever becomes of the sandbox's copy.
    let _ = sandbox.client.remove(sandbox.id, &path).await;
    Ok(format!("Saved {} ({size} bytes).", saved.display()))
}

/// Rendering takes most of a video's time.
pub fn percent_done(progress: Progress) -> f64 {
    let share = f64::from(progress.done.min(progress.total)) / f64::from(progress.total.max(1));
    match progress.stage {
        Stage::Bundling => 5.0 * share,
        Stage::Rendering => 5.0 + 85.0 * share,
        Stage::Encoding => 90.0 + 10.0 * share,
    }
}

fn remotion(action: &str, composition: &str, path: &str, props: Option<&JsonObject>) -> Result<Command> {
    let composition = composition.trim();
    if composition.is_empty() || composition.starts_with('-') {
        return Err(ErrorKind::Invalid.error("composition must be the id of one, such as Main"));
    }
    let mut command = Command::new("npx", ["remotion", action, composition, path]);
    if let Some(props) = props {
        let props = serde_json::Value::Object(props.clone());
        command.argv.push(format!("--props={props}"));
    }
    Ok(command)
}

/// Saves leave that folder out.
fn temporary_path(extension: &str) -> String {
    format!("/workspace/.sandbox-tmp/{}.{extension}", ExecutionId::random())
}
