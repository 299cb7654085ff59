//! What a render's arguments ask for. All that can be wrong with them is found here, before a sandbox is made.

use super::arguments::Arguments;
use crate::{
    ExecutionId, Result,
    cli::project::{Project, invalid, locate, read_text},
};
use std::path::{Path, PathBuf};

pub const PROPS_FILE: &str = "tmp/input-props.json";
pub const STILL_FORMATS: [&str; 5] = ["png", "jpeg", "jpg", "webp", "pdf"];

pub struct Plan {
    pub project: Project,
    /// JSON, which is sent as `PROPS_FILE`.
    pub props: Option<String>,
    /// None if the compositions are to be listed.
    pub product: Option<Product>,
    /// The user's own options for Remotion.
    options: Vec<String>,
}

/// What Remotion is to make.
pub struct Product {
    pub remote_path: String,
    pub local_path: PathBuf,
    pub is_folder: bool,
    subcommand: &'static str,
    option: Option<String>,
}

impl Plan {
    pub fn new(asked: &Arguments) -> Result<Self> {
        let project = Project::read(&asked.dir, asked.entry.as_deref(), &asked.include)?;
        let mut options = asked.options.clone();
        // A file that this option names is on this machine.
        let props = take_option(&mut options, "--props").or(asked.props.clone());
        let is_sequence = asked.sequence || options.iter().any(|option| option == "--sequence");
        options.retain(|option| option != "--sequence");
        Ok(Self {
            product: if asked.list {
                None
            } else {
                Some(Product::new(asked, is_sequence)?)
            },
            props: props.map(|props| read_props(&project.dir, &props)).transpose()?,
            project,
            options,
        })
    }

    pub fn listing(&self) -> Vec<String> {
        self.arguments("compositions", self.options.iter().cloned())
    }

    /// The project may need the user's options to load, but a level of logging would change what this prints.
    pub fn quiet_listing(&self) -> Vec<String> {
        let mut options = self.options.clone();
        take_option(&mut options, "--log");
        options.extend(["--log=info".into(), "--quiet".into()]);
        self.arguments("compositions", options)
    }

    pub fn rendering(&self, product: &Product, composition: &str) -> Vec<String> {
        let names = [composition.to_owned(), product.remote_path.clone()];
        self.arguments(
            product.subcommand,
            names
                .into_iter()
                .chain(product.option.clone())
                .chain(self.options.clone()),
        )
    }

    fn arguments(&self, subcommand: &str, rest: impl IntoIterator<Item = String>) -> Vec<String> {
        let mut arguments = vec![subcommand.to_owned()];
        arguments.extend(self.project.entry.clone());
        arguments.extend(rest);
        if self.props.is_some() {
            arguments.push(format!("--props={PROPS_FILE}"));
        }
        arguments
    }
}

impl Product {
    fn new(asked: &Arguments, is_sequence: bool) -> Result<Self> {
        if is_sequence {
            let local_path = output_or(asked, "frames")?;
            if local_path.is_file() {
                return Err(invalid("with --sequence, --output must name a folder"));
            }
            // The project may bring an `out` of its own, whose files must not come back as frames.
            let remote_path = format!("out/frames-{}", ExecutionId::random());
            let option = Some("--sequence".into());
            return Ok(Self {
                remote_path,
                local_path,
                is_folder: true,
                subcommand: "render",
                option,
            });
        }
        let default = if asked.frame.is_some() {
            "still.png"
        } else {
            "video.mp4"
        };
        let local_path = output_or(asked, default)?;
        let extension = local_path.extension().filter(|_| !local_path.is_dir());
        let extension = extension.ok_or_else(|| invalid(format!("--output must name a file, such as {default}")))?;
        let extension = extension.to_string_lossy().to_lowercase();
        let is_still = STILL_FORMATS.contains(&extension.as_str());
        if asked.frame.is_some() && !is_still {
            return Err(invalid(format!(
                "--frame makes a still, so --output must end in {}",
                STILL_FORMATS.join(", ")
            )));
        }
        Ok(Self {
            remote_path: format!("out/video.{extension}"),
            local_path,
            is_folder: false,
            subcommand: if is_still { "still" } else { "render" },
            option: asked.frame.map(|frame| format!("--frame={frame}")),
        })
    }
}

/// Someone else's project may bring a link of the default name, to have a file written elsewhere.
fn output_or(asked: &Arguments, default: &str) -> Result<PathBuf> {
    match &asked.output {
        None if Path::new(default).is_symlink() => {
            Err(invalid(format!("{default} is a link: name the output with --output")))
        }
        output => Ok(output.clone().unwrap_or(default.into())),
    }
}

/// Removes `NAME=value` or `NAME value` from Remotion's options, and returns the value.
fn take_option(options: &mut Vec<String>, name: &str) -> Option<String> {
    let position = options
        .iter()
        .position(|option| option.split('=').next() == Some(name))?;
    let option = options.remove(position);
    match option.split_once('=') {
        Some((_, value)) => Some(value.into()),
        None => (position < options.len()).then(|| options.remove(position)),
    }
}

fn read_props(project: &Path, props: &str) -> Result<String> {
    let json = if props.trim_start().starts_with('{') {
        props.into()
    } else {
        read_text(&locate(project, props.as_ref()))?
    };
    let json = json.trim_start_matches('\u{feff}');
    match serde_json::from_str::<serde::de::IgnoredAny>(json) {
        Ok(_) => Ok(json.into()),
        Err(error) => Err(invalid(format!("--props is not valid JSON: {error}"))),
    }
}
