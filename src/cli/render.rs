//! `render`: a local project through a fresh sandbox.

use super::{
    copy::{fetch, progress_bar},
    print, printable,
    process::{INTERRUPTED, interruption},
};
use crate::{
    Client, Command, CreateOptions, ErrorKind, ExecutionId, RemoteEvent, Result,
    model::Transcript,
    task::blocking,
    workspace::{
        Modules, Workspace,
        archive::{Flavor, Limits},
    },
};
use futures::{TryStreamExt, stream};
use indicatif::ProgressBar;
use std::{
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

#[derive(clap::Args)]
pub struct Arguments {
    /// The project's folder, with its package.json
    dir: PathBuf,
    /// The video. Its extension chooses the codec
    #[arg(short, long, default_value = "video.mp4")]
    output: PathBuf,
    /// Needed if the project has several
    #[arg(short, long)]
    composition: Option<String>,
    /// The pool of a fleet
    #[arg(long)]
    pool: Option<String>,
    /// More options for `remotion render`
    #[arg(last = true)]
    options: Vec<String>,
}

pub async fn run(client: &Client, asked: Arguments) -> Result<ExitCode> {
    if !asked.dir.join("package.json").is_file() {
        return Err(ErrorKind::Invalid.error(format!("{} is no project: it has no package.json", asked.dir.display())));
    }
    let extension =
        asked.output.extension().and_then(|extension| extension.to_str()).filter(|_| !asked.output.is_dir());
    let video = format!(
        "out/video.{}",
        extension.ok_or_else(|| ErrorKind::Invalid.error("--output must name a file, such as video.mp4"))?
    );
    let (id, bar, interrupted) = (ExecutionId::random(), progress_bar("{percent:>3}%"), interruption()?);
    let render = async {
        announce(&bar, "creating");
        client.create(id, &CreateOptions { pool: asked.pool.clone(), ..CreateOptions::default() }).await?;
        announce(&bar, "uploading");
        let extra = upload(client, id, &asked.dir, &bar).await?;
        install_missing(client, id, extra, &bar).await?;
        let composition = match &asked.composition {
            Some(composition) => composition.clone(),
            None => only_composition(&remotion(client, id, &["compositions", "--quiet"], &bar).await?)?,
        };
        let options = asked.options.iter().map(String::as_str);
        remotion(client, id, &["render", &composition, &video].into_iter().chain(options).collect::<Vec<_>>(), &bar)
            .await?;
        announce(&bar, "fetching");
        fetch(client, id, &video, &asked.output, &bar).await?;
        bar.suspend(|| print(asked.output.display()));
        Ok(ExitCode::SUCCESS)
    };
    let result = tokio::select! {
        result = render => result,
        () = interrupted => Ok(INTERRUPTED.into()),
    };
    bar.finish_and_clear();
    let removed = tokio::time::timeout(Duration::from_secs(60), client.destroy(id)).await;
    if result.is_ok()
        && !removed.is_ok_and(|removed| removed.err().is_none_or(|error| error.kind() == ErrorKind::NotFound))
    {
        eprintln!("warning: the sandbox {id} could not be removed, and is left to expire");
    }
    result
}

/// With no terminal there is no bar, so each step gets a line.
fn announce(bar: &ProgressBar, step: &str) {
    if bar.message() != step {
        bar.set_message(step.to_owned());
        bar.update(|state| {
            state.set_pos(0);
            state.set_len(0);
        });
        if bar.is_hidden() {
            eprintln!("{step}");
        }
    }
}

async fn upload(client: &Client, id: ExecutionId, dir: &Path, bar: &ProgressBar) -> Result<Vec<String>> {
    let project = Workspace::open(dir, (0, 0), Modules::Plain)?;
    let packer = project.pack(Flavor::Exchange, &Limits::NONE)?;
    if packer.totals.skipped > 0 {
        bar.suspend(|| eprintln!("warning: {} links or special files are left out", packer.totals.skipped));
    }
    let pieces = stream::try_unfold((packer, project), |(mut packer, project)| {
        blocking(move || Ok(packer.piece(&project)?.map(|piece| (piece.into(), (packer, project)))))
    });
    client.import(id, pieces.map_err(std::io::Error::other)).await
}

/// The image's own version of a package is used wherever there is one, since Remotion's must all agree.
async fn install_missing(client: &Client, id: ExecutionId, extra: Vec<String>, bar: &ProgressBar) -> Result<()> {
    let mut missing = Vec::new();
    for (name, spec) in extra.iter().filter_map(|dependency| dependency.rsplit_once('@')) {
        if client.download(id, &format!("node_modules/{name}/package.json")).await.is_err() {
            missing.push(format!("{name}@{}", spec.trim_start_matches(['^', '~'])).replace("@*", ""));
        }
    }
    if !missing.is_empty() {
        announce(bar, "installing");
        if let Err(error) = client.install(id, &missing).await {
            // The video may not need them.
            bar.suspend(|| {
                eprintln!("warning: going on without {}: {}", missing.join(", "), printable(&error.to_string()))
            });
        }
    }
    Ok(())
}

/// Gives its stdout.
async fn remotion(client: &Client, id: ExecutionId, arguments: &[&str], bar: &ProgressBar) -> Result<String> {
    // The daemon cuts this to its own maximum.
    let command =
        Command::new("npx", ["remotion"].iter().chain(arguments).copied()).timeout(Duration::from_secs(7 * 86_400));
    announce(bar, "bundling");
    let mut execution = client.exec(id, &command).await?;
    let (mut stdout, mut all) = (Transcript::with_limit(64 << 10), Transcript::with_limit(8 << 10));
    while let Some(event) = execution.next().await? {
        match event {
            RemoteEvent::Stdout(bytes) => {
                [&mut stdout, &mut all].into_iter().for_each(|transcript| transcript.push(&bytes))
            }
            RemoteEvent::Stderr(bytes) => all.push(&bytes),
            RemoteEvent::Progress(progress) => {
                announce(bar, &format!("{:?}", progress.stage).to_lowercase());
                bar.set_length(progress.total.into());
                bar.set_position(progress.done.into());
            }
            RemoteEvent::Exit(exit) => match exit.error {
                Some(error) => return Err(ErrorKind::Failed.error(error).with_output(all.into_text())),
                None => break,
            },
        }
    }
    Ok(stdout.into_text())
}

fn only_composition(listed: &str) -> Result<String> {
    match listed.lines().next_back().unwrap_or_default().split_whitespace().collect::<Vec<_>>()[..] {
        [only] => Ok(only.into()),
        ref all => Err(ErrorKind::Invalid.error(format!(
            "choose with --composition among the project's {}: {}",
            all.len(),
            all.join(", ")
        ))),
    }
}
