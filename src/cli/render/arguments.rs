//! The command line of `render`.

use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Arguments {
    /// The project's folder, with its package.json. What git would track is sent
    pub dir: PathBuf,
    /// A video, whose extension chooses the codec, or a still (.png, .jpeg, .webp, .pdf)
    /// [default: video.mp4, still.png or frames]
    #[arg(short, long)]
    pub output: Option<PathBuf>,
    /// Needed if the project has several
    #[arg(short, long)]
    pub composition: Option<String>,
    /// Make a still of this frame
    #[arg(long, allow_negative_numbers = true, conflicts_with = "sequence")]
    pub frame: Option<i64>,
    /// Make an image of each frame, in the folder that --output names
    #[arg(long)]
    pub sequence: bool,
    /// List the project's compositions, and render nothing
    #[arg(long, conflicts_with_all = ["output", "composition", "frame", "sequence"])]
    pub list: bool,
    /// The file that calls registerRoot, if Remotion does not find it
    #[arg(long, value_name = "FILE")]
    pub entry: Option<PathBuf>,
    /// The input props: JSON, or a JSON file anywhere on this machine
    #[arg(long, value_name = "JSON|FILE")]
    pub props: Option<String>,
    /// Also send this file or folder of the project, which would be skipped
    #[arg(long, value_name = "PATH")]
    pub include: Vec<PathBuf>,
    /// Show Remotion's own output
    #[arg(short, long)]
    pub verbose: bool,
    /// Keep the sandbox after a failure, to look into it
    #[arg(long)]
    pub keep: bool,
    /// The pool of a fleet
    #[arg(long)]
    pub pool: Option<String>,
    /// More options for Remotion
    #[arg(last = true)]
    pub options: Vec<String>,
}
