//! Describes a video to a model, which can neither see motion nor hear sound. The sandbox's own ffmpeg measures it.

use super::{
    commands::run_script,
    jobs::Content,
    pictures::{self, MAX_BYTES_PER_REPLY},
    run::RunSandbox,
};
use crate::error::{Doing, Result};
use rmcp::model::ContentBlock;
use serde::Deserialize;

const SHEET_FRAMES: f64 = 12.0;
const MAX_STREAMS: usize = 8;
/// A track whose peak is below this, in dB, can't be heard.
const SILENCE: f64 = -60.0;

const PROBE: &str = r#"exec ffprobe -v quiet -of json -show_format -show_streams "file:$1""#;
const LOUDNESS: &str =
    r#"exec ffmpeg -hide_banner -nostats -i "file:$1" -vn -af ebur128=peak=sample:framelog=verbose -f null -"#;
/// It takes a frame every `$3` seconds, and writes that frame's own time on it.
const SHEET: &str = r#"exec ffmpeg -v error -threads 4 -i "file:$1" -an -frames:v 1 -q:v 4 -vf "
    select='gte(t,selected_n*$3)', scale=384:384:force_original_aspect_ratio=decrease,
    drawtext=text='%{pts\:hms}':x=6:y=6:fontsize=18:fontcolor=white:box=1:boxcolor=black@0.7:boxborderw=4,
    tile=4x3:padding=4" "$2""#;

#[derive(Deserialize)]
struct Probed {
    format: Format,
    streams: Vec<Stream>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Format {
    duration: String,
    size: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stream {
    codec_type: String,
    codec_name: String,
    width: u32,
    height: u32,
    r_frame_rate: String,
    channels: u32,
    sample_rate: String,
}

/// What can't be measured is said to be so.
pub async fn report(sandbox: &RunSandbox, path: &str) -> Content {
    let probed = match probe(sandbox, path).await {
        Ok(probed) => probed,
        Err(error) => return vec![ContentBlock::text(format!("The video could not be measured: {error}"))],
    };
    let seconds: f64 = probed.format.duration.parse().unwrap_or_default();
    let mut lines = vec![format!(
        "Length: {seconds:.2} s. Size: {:.20} bytes.",
        probed.format.size
    )];
    lines.extend(
        probed
            .streams
            .iter()
            .take(MAX_STREAMS)
            .map(|stream| format!("{:.200}", stream.describe())),
    );
    if probed.streams.iter().any(|stream| stream.codec_type == "audio") {
        let measured = run_script(sandbox, LOUDNESS, &[path]).await;
        let loudness = measured.ok().and_then(|summary| describe_loudness(&summary));
        lines.push(loudness.unwrap_or("The loudness could not be measured.".into()));
    } else {
        lines.push("The video has no sound track.".into());
    }
    let sheet = contact_sheet(sandbox, path, seconds).await;
    lines.push(match &sheet {
        Ok(_) => "Its frames, with their times:".into(),
        Err(error) => format!("Its frames can't be shown: {error}"),
    });
    [ContentBlock::text(lines.join("\n"))]
        .into_iter()
        .chain(sheet)
        .collect()
}

async fn probe(sandbox: &RunSandbox, path: &str) -> Result<Probed> {
    serde_json::from_str(&run_script(sandbox, PROBE, &[path]).await?).doing("read what ffprobe says")
}

async fn contact_sheet(sandbox: &RunSandbox, path: &str, seconds: f64) -> Result<ContentBlock> {
    let sheet = pictures::temporary_jpeg();
    // The last of them is just before the end, where a closing title is.
    let interval = (seconds * 0.97 / (SHEET_FRAMES - 1.0)).to_string();
    run_script(sandbox, SHEET, &[path, &sheet, &interval]).await?;
    let shown = pictures::show_file(sandbox, &sheet, MAX_BYTES_PER_REPLY).await;
    sandbox.client.remove(sandbox.id, &sheet).await?;
    shown
}

impl Stream {
    fn describe(&self) -> String {
        let codec = &self.codec_name;
        match self.codec_type.as_str() {
            "video" => {
                let rate = self.r_frame_rate.trim_end_matches("/1");
                format!(
                    "Video: {codec}, {}x{}, {rate} frames a second.",
                    self.width, self.height
                )
            }
            "audio" => format!("Sound: {codec}, {} channels, {} Hz.", self.channels, self.sample_rate),
            other => format!("Another stream: {other}, {codec}."),
        }
    }
}

fn describe_loudness(summary: &str) -> Option<String> {
    let number_after = |label: &str| {
        summary
            .rsplit_once(label)?
            .1
            .split_whitespace()
            .next()?
            .parse::<f64>()
            .ok()
    };
    let peak = number_after("Peak:")?;
    if peak < SILENCE {
        return Some("The sound track is silent.".into());
    }
    Some(format!(
        "Loudness: {:.1} LUFS, with a peak of {peak:.1} dBFS.",
        number_after(" I:")?
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_track_is_named() {
        let summary =
            |peak: &str| format!("Integrated loudness:\n    I:  -21.8 LUFS\n  Sample peak:\n    Peak:  {peak} dBFS");
        assert_eq!(
            describe_loudness(&summary("-inf")).unwrap(),
            "The sound track is silent."
        );
        assert_eq!(
            describe_loudness(&summary("-3.0")).unwrap(),
            "Loudness: -21.8 LUFS, with a peak of -3.0 dBFS."
        );
        assert_eq!(describe_loudness("no summary"), None);
    }
}
