//! The `render` tool, which saves a video and its sources for the user.

use super::{
    jobs::{Content, Reporter},
    output_folder::{FileName, OutputFolder},
    remotion_output::{self, missing_files_note},
    run::Run,
    sources::Sources,
    transfers::save_file,
    video_report,
};
use crate::{
    error::{ErrorKind, Result},
    model::{Progress, Stage},
    task::lock,
};
use rmcp::model::{ContentBlock, JsonObject};
use schemars::JsonSchema;
use serde::Deserialize;
use std::{collections::BTreeSet, sync::Mutex, time::Duration};

/// The daemon cuts this to its own maximum.
const RENDER_TIMEOUT: Duration = Duration::from_secs(86_400);

/// Two renders to one path would each save the other's video.
static PATHS_IN_USE: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

pub const RENDER: &str = "Renders a Remotion composition as a video in out/, and saves that with the project's sources \
    on the user's machine, where it never replaces a file. It returns the video's length, streams and loudness, and a \
    sheet of its frames. It can take minutes: for a draft, give a range of frames or a scale.";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Render {
    /// The composition's id, such as `Main`.
    composition: String,
    /// A name with no folder, which ends in .mp4, .webm, .mov or .gif. By default `video.mp4`.
    file_name: Option<String>,
    /// The first and the last frame, such as [30, 89]. By default all.
    frames: Option<Vec<u32>>,
    /// The video's size as a share of the composition's. By default 1.
    scale: Option<f64>,
    /// Input props for the composition.
    props: Option<JsonObject>,
}

struct PathInUse(String);

pub async fn render(run: &Run, arguments: Render, folder: &OutputFolder, reporter: &Reporter) -> Result<Content> {
    let name = FileName::for_video(arguments.file_name.as_deref().unwrap_or("video.mp4"))?;
    let path = format!("out/{name}");
    let mut command = remotion_output::command("render", &arguments.composition, &path, arguments.props.as_ref())?;
    match arguments.frames.as_deref() {
        None | Some([]) => {}
        Some([first, last]) if first <= last => command.argv.push(format!("--frames={first}-{last}")),
        Some(_) => return Err(ErrorKind::Invalid.error("frames must be the first and the last, such as [30, 89]")),
    }
    command
        .argv
        .extend(arguments.scale.map(|scale| format!("--scale={scale}")));

    let _in_use = PathInUse::take(&path)?;
    let sandbox = run.sandbox().await?;
    // The model may edit the project while the render runs, so the sources are packed first.
    let sources = Sources::pack(&sandbox).await;
    let mut ran = remotion_output::run(&sandbox, &command.timeout(RENDER_TIMEOUT), reporter).await?;
    let missing_files = missing_files_note(&sandbox, &ran.output).await;
    if ran.failure.is_some() {
        ran.output.extend(missing_files.iter().map(|note| format!("\n{note}")));
        return Ok(vec![ContentBlock::text(ran.for_model(&sandbox).await?)]);
    }
    let saved = save_file(&sandbox, &path, folder, &name).await;
    let saved = saved.map_err(|error| error.with_hint(format!("the video is still in the sandbox, at {path}")))?;

    // The user has the video now, so what fails from here on is only noted.
    let mut lines = vec![format!("Saved {}. The sandbox has it as {path}.", saved.display())];
    let sources = async { sources?.save(folder, &saved).await }.await;
    lines.push(sources.unwrap_or_else(|error| format!("The project's sources could not be saved: {error}")));
    lines.extend(missing_files);
    let mut content = vec![ContentBlock::text(lines.join("\n"))];
    if let Some([first, _]) = arguments.frames.as_deref() {
        content.push(ContentBlock::text(format!("Times count from frame {first}.")));
    }
    content.extend(video_report::report(&sandbox, &path).await);
    Ok(content)
}

impl PathInUse {
    fn take(path: &str) -> Result<Self> {
        if !lock(&PATHS_IN_USE).insert(path.into()) {
            return Err(ErrorKind::Conflict.error(format!(
                "{path} is being rendered: `wait` for that job, or choose another file_name"
            )));
        }
        Ok(Self(path.into()))
    }
}

impl Drop for PathInUse {
    fn drop(&mut self) {
        lock(&PATHS_IN_USE).remove(&self.0);
    }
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
