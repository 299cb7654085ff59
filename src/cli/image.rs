//! `image build` and `image pull`.

use super::{
    process::start_logging,
    text::{print, variable},
};
use crate::{
    ErrorKind, Result, Settings,
    config::E2B_IMAGE,
    engine::{Build, Engine, EngineClient},
    error::Doing,
    model::ImageName,
};
use serde::Deserialize;
use std::{fs, path::PathBuf, time::Duration};

/// Each file that a build needs, with its path. `build.rs` lists them.
const FILES: &[(&str, &[u8])] = &include!(concat!(env!("OUT_DIR"), "/image_files.rs"));
const GENERAL_IMAGE: &str = "sandbox-executor-general:local";
const USUAL_KINDS: [&str; 2] = ["runtime", "git"];
const LOCK: &str = include_str!("../../runtime-image/runtime-image.lock");

#[derive(clap::Subcommand)]
pub enum Action {
    /// Build SANDBOX_IMAGE and SANDBOX_GIT_IMAGE from the files in this program
    Build(BuildArguments),
    /// Fetch the runtime image that this release names by its digest, as SANDBOX_IMAGE
    Pull {
        /// Where it is published or mirrored, with no tag
        repository: ImageName,
        /// Another release's runtime-image.lock
        #[arg(long, value_name = "FILE")]
        lock: Option<PathBuf>,
    },
}

#[derive(clap::Args)]
pub struct BuildArguments {
    /// Debian 12 with Node 22 and a `node` user [default: node:22-bookworm-slim]
    #[arg(long, value_name = "IMAGE")]
    base_image: Option<ImageName>,
    /// The network of the build's steps, such as host
    #[arg(long)]
    network: Option<String>,
    /// A CA, in PEM, for npm and pip to trust during the build
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Such as https_proxy. A name alone takes its value from here
    #[arg(long, value_name = "NAME[=VALUE]", value_parser = variable)]
    build_arg: Vec<(String, String)>,
    /// Build this one alone. `general`, for coding agents, and `e2b` are built only when they are named
    #[arg(long, value_parser = ["runtime", "git", "general", "e2b"])]
    kind: Option<String>,
}

#[derive(Deserialize)]
struct Lock {
    version: String,
    digest: String,
}

pub async fn run(action: Action) -> Result<()> {
    start_logging()?;
    let settings = Settings::from_env()?;
    let connect = EngineClient::connect(settings.engine.clone(), String::new());
    match action {
        Action::Build(asked) => {
            let ca = asked
                .ca_file
                .as_ref()
                .map(|file| fs::read(file).doing(format_args!("read {}", file.display())))
                .transpose()?;
            let context = context(ca.as_deref()).doing("pack the build's files")?;
            let engine = connect.await?;
            let general = GENERAL_IMAGE.parse()?;
            let e2b = E2B_IMAGE.parse()?;
            let images = [
                ("runtime", "runtime-image/Dockerfile", &settings.images.default),
                ("git", "deploy/git.Dockerfile", &settings.git.image),
                ("general", "deploy/general.Dockerfile", &general),
                ("e2b", "deploy/e2b/Dockerfile", &e2b),
            ];
            for (_, dockerfile, name) in images.into_iter().filter(|(kind, ..)| {
                asked
                    .kind
                    .as_deref()
                    .map_or(USUAL_KINDS.contains(kind), |asked| asked == *kind)
            }) {
                let base = asked.base_image.as_ref();
                let network = asked.network.as_deref();
                let arguments = asked.build_arg.iter().cloned().collect();
                let build = Build {
                    context: context.clone(),
                    dockerfile,
                    name,
                    base,
                    network,
                    arguments,
                };
                engine
                    .build(build, |text| eprint!("{text}"))
                    .await
                    .map_err(|error| error.context(format_args!("can't build {}", name.as_str())))?;
                print(format_args!("built {}", name.as_str()));
            }
        }
        Action::Pull { repository, lock } => {
            let lock = lock
                .map_or(Ok(LOCK.into()), fs::read_to_string)
                .doing("read the lock")?;
            let Lock { version, digest } =
                serde_json::from_str(lock.trim_start_matches('\u{feff}')).doing("read the lock")?;
            if digest.is_empty() {
                return Err(ErrorKind::Setup
                    .error("no runtime image has been released yet: use `sandbox-executor image build`"));
            }
            let (pinned, engine): (ImageName, _) =
                (format!("{}@{digest}", repository.repository()).parse()?, connect.await?);
            engine
                .pull(&pinned, Duration::from_secs(120))
                .await
                .map_err(|error| error.context(format_args!("can't pull {}", pinned.as_str())))?;
            engine.tag(&pinned, &settings.images.default).await?;
            print(format_args!(
                "{} is now version {version}, {digest}",
                settings.images.default.as_str()
            ));
        }
    }
    Ok(())
}

fn context(ca: Option<&[u8]>) -> std::io::Result<Vec<u8>> {
    let mut tar = tar::Builder::new(Vec::new());
    for (path, content) in FILES
        .iter()
        .copied()
        .chain(ca.map(|ca| ("runtime-image/extra-ca.crt", ca)))
    {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        header.set_uid(0);
        header.set_gid(0);
        // Fixed, so that the engine's cache holds from one build to the next.
        header.set_mtime(1_000_000_000);
        tar.append_data(&mut header, path, content)?;
    }
    tar.into_inner()
}
