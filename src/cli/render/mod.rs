//! `render`: a local project through a fresh sandbox.

mod arguments;
mod plan;

pub use arguments::Arguments;

use super::{
    copy::fetch,
    process::{INTERRUPTED, interruption},
    project::{Remote, packages},
    text::{print, printable},
};
use crate::{Client, ErrorKind, ExecutionId, Result};
use plan::{Plan, Product};
use std::{path::Path, process::ExitCode};

pub async fn run(client: &Client, asked: Arguments) -> Result<ExitCode> {
    let plan = Plan::new(&asked)?;
    let remote = Remote::new(client, ExecutionId::random(), asked.verbose);
    let interrupted = interruption()?;
    let mut was_created = false;
    let work = async {
        remote.create(asked.pool.clone()).await?;
        was_created = true;
        render(&remote, &plan, asked.composition.as_deref()).await
    };
    let result = tokio::select! {
        result = work => result.map(|()| ExitCode::SUCCESS),
        () = interrupted => Ok(INTERRUPTED.into()),
    };
    remote.bar.finish_and_clear();

    let id = remote.id;
    if asked.keep && was_created && result.is_err() {
        let hint = format!("the sandbox {id} is kept: give that id to `ls`, `cp` or `exec`, and then to `rm`");
        return result.map_err(|error| error.with_hint(hint));
    }
    remote.destroy(result.is_ok()).await;
    result
}

async fn render(remote: &Remote<'_>, plan: &Plan, composition: Option<&str>) -> Result<()> {
    plan.project.files.send(remote).await?;
    if let Some(props) = &plan.props {
        remote.write(plan::PROPS_FILE, props.clone()).await?;
    }
    packages::provide(remote, &plan.project).await?;

    let Some(product) = &plan.product else {
        let output = remote.remotion(plan.listing()).await?;
        let table = output
            .rsplit("The following compositions are available:")
            .next()
            .unwrap_or_default();
        remote.bar.suspend(|| print(printable(table.trim())));
        return Ok(());
    };
    let composition = match composition {
        Some(composition) => composition.to_owned(),
        None => only_composition(&remote.remotion(plan.quiet_listing()).await?)?,
    };
    remote.remotion(plan.rendering(product, &composition)).await?;

    remote.announce("fetching");
    let Product {
        remote_path,
        local_path,
        is_folder,
        ..
    } = product;
    if *is_folder {
        fetch_frames(remote, remote_path, local_path).await?;
    } else {
        fetch(remote.client, remote.id, remote_path, local_path, &remote.bar).await?;
    }
    remote.bar.suspend(|| print(local_path.display()));
    Ok(())
}

/// The project's own code can put anything in that folder, so only images are fetched from it.
async fn fetch_frames(remote: &Remote<'_>, from: &str, to: &Path) -> Result<()> {
    for file in remote.client.list_tree(remote.id, from).await? {
        let name = file
            .path
            .strip_prefix(from)
            .and_then(|rest| rest.strip_prefix('/'))
            .unwrap_or_default();
        let is_image = name
            .rsplit_once('.')
            .is_some_and(|(_, extension)| plan::STILL_FORMATS.contains(&extension));
        if is_image && !name.contains('/') && !to.join(name).is_symlink() {
            fetch(remote.client, remote.id, &file.path, &to.join(name), &remote.bar).await?;
        } else {
            remote.say(&format!(
                "warning: skipping {}, which is no frame or would replace a link",
                file.path
            ));
        }
    }
    Ok(())
}

fn only_composition(listed: &str) -> Result<String> {
    match listed
        .lines()
        .next_back()
        .unwrap_or_default()
        .split_whitespace()
        .collect::<Vec<_>>()[..]
    {
        [only] => Ok(only.into()),
        ref all => Err(ErrorKind::Invalid.error(format!(
            "choose with --composition among the project's {}: {}",
            all.len(),
            all.join(", ")
        ))),
    }
}
