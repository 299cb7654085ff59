//! The steps from a create, or from what an earlier daemon left, to a sandbox that is ready.

use super::{
    Sandbox, cell::Cell, checkout, host::Host, manifest::Manifest, options::Options, pool::Pool, root::Folders, tokens,
};
use crate::{
    engine::Image,
    error::{Error, ErrorCode, ErrorKind, Result},
    model::{Command, ExecutionId, Lowered},
    protocol::PROXY_ADDRESS,
    store::Version,
    task::{catching, lock},
};
use std::{collections::BTreeMap, sync::Arc, time::SystemTime};
use tokio_util::sync::CancellationToken;

/// After a failure nothing is left.
pub async fn launch(
    host: &Arc<Host>,
    pool: &Pool,
    id: ExecutionId,
    options: Options,
    cancel: &CancellationToken,
) -> Result<Sandbox> {
    let settings = &host.ground.settings;
    let name = options.image.as_ref().unwrap_or(&settings.image);
    let (image, warning) = host.ground.current_image(name).await.map_err(|error| match error {
        error if error.has_code(ErrorCode::NoImage) => error.with_code(ErrorCode::PullFailed).context("pull failed"),
        error => error,
    })?;
    let cell = match *name == settings.image && options.limits == Lowered::default() {
        true => pool.claim(&image).await?,
        false => Cell::create(host.clone(), &image, settings.limits.lowered(options.limits)).await?,
    };
    let furnished = catching(furnish(&cell, id, &image, warning, options, cancel)).await;
    if let Err(error) = &furnished {
        // In case it was the manifest's writing that failed, halfway.
        let _ = Manifest::remove(&cell.folders);
        cell.discard(error).await;
    }
    furnished
}

async fn furnish(
    cell: &Arc<Cell>,
    id: ExecutionId,
    image: &Image,
    warning: Option<String>,
    options: Options,
    cancel: &CancellationToken,
) -> Result<Sandbox> {
    let host = &cell.host;
    let restored = host
        .keeper
        .restore(cell, id, &options)
        .await
        .map_err(|error| error.at_step("restore", ErrorCode::RestoreFailed))?;
    let commit = match &options.checkout {
        Some(asked) => checkout::check_out(cell, asked, restored.is_some())
            .await
            .map_err(|error| error.at_step("checkout", ErrorCode::CheckoutFailed))?,
        None => None,
    };
    let now = SystemTime::now();
    let micros = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_micros() as u64;
    let stamp = micros.max(restored.map_or(0, |version| version.stamp + 1));
    let manifest = Manifest {
        execution_id: id,
        created_at: now,
        ends_at: options.time_limit.and_then(|limit| now.checked_add(limit)),
        image: image.name.clone(),
        image_id: image.id.clone(),
        image_digest: image.digest.clone().unwrap_or_else(|| image.id.clone()),
        overlay: cell.container.overlay.is_some(),
        limits: options.limits,
        egress: options.egress,
        commit,
        key: options.key,
        retain: host.ground.settings.retain.is_some(),
        version: Version { stamp, epoch: options.claim.map_or(0, |claim| claim.epoch) },
        restored: Some(restored.unwrap_or_default()),
        inject_token: options.inject_token,
        token_hashes: Vec::new(),
        ended: false,
    };
    let sandbox = assemble(cell.clone(), manifest, options.env, warning).await?;
    if restored.is_some() || options.checkout.is_some() {
        // Otherwise the first command would be taken to have written all that is there.
        sandbox.measure_disk().await;
    }
    if let Some(mut setup) = options.setup {
        let limit = setup.timeout.unwrap_or(host.ground.settings.exec_timeout);
        setup.timeout = Some(options.time_limit.map_or(limit, |whole| whole.min(limit)));
        lock(&host.setting_up).insert(sandbox.id().into(), sandbox.clone());
        // Dropping the command cancels it. The steps before this one are left to end by themselves.
        let result = cancel.run_until_cancelled(catching(set_up(&sandbox, setup))).await;
        lock(&host.setting_up).remove(sandbox.id());
        result.ok_or_else(cancelled)?.map_err(|error| error.at_step("setup", ErrorCode::SetupFailed))?;
    }
    sandbox.persist(false).await.map(|()| sandbox)
}

pub fn cancelled() -> Error {
    ErrorKind::Conflict
        .error("the sandbox was deleted while it was being created")
        .with_code(ErrorCode::CreateCancelled)
}

async fn set_up(sandbox: &Sandbox, setup: Command) -> Result<()> {
    let output = sandbox.exec(setup).await?;
    output.exit.failure().map_or(Ok(()), |(_, why)| Err(ErrorKind::Failed.error(why).with_output(output.text)))
}

/// Gives a run that an earlier daemon left new containers, under today's settings.
pub async fn adopt(
    host: &Arc<Host>,
    folders: Folders,
    manifest: Manifest,
    last_activity: SystemTime,
) -> Result<Sandbox> {
    let image = host.ground.local_image(&manifest.image_id.parse()?).await?;
    let limits = host.ground.settings.limits.lowered(manifest.limits);
    let cell = Cell::describe(host.clone(), folders, &image, limits, manifest.overlay).await?;
    let adopted = async {
        cell.host_view()?.unlock()?;
        cell.open().await?;
        let sandbox = assemble(cell.clone(), manifest, BTreeMap::new(), None).await?;
        sandbox.0.activity.backdate(last_activity);
        sandbox.measure_disk().await;
        sandbox.persist(false).await.map(|()| sandbox)
    };
    let adopted = adopted.await;
    if adopted.is_err() {
        let _ = cell.close().await;
    }
    adopted
}

/// Opens the exit, and adds what the run's commands are told to `env`.
async fn assemble(
    cell: Arc<Cell>,
    mut manifest: Manifest,
    env: BTreeMap<String, String>,
    warning: Option<String>,
) -> Result<Sandbox> {
    let (policy, mut all) = (&cell.host.ground.settings.egress, BTreeMap::new());
    let mut rules = manifest.egress.clone().unwrap_or_else(|| policy.allow.clone());
    // The operator may have narrowed the list since an adopted run began.
    rules.retain(|rule| policy.covers(rule));
    if let Some(gate) = cell.gate.as_ref().filter(|_| !rules.is_empty()) {
        gate.open(rules).await.map_err(|error| error.at_step("opening the exit", ErrorCode::EgressFailed))?;
        let proxy = format!("http://{PROXY_ADDRESS}");
        for (name, value) in [("HTTP_PROXY", &*proxy), ("HTTPS_PROXY", &proxy), ("NO_PROXY", "localhost,127.0.0.1,::1")]
        {
            all.extend([name.to_owned(), name.to_lowercase()].map(|name| (name, value.to_owned())));
        }
    }
    all.extend(env);
    if manifest.inject_token {
        all.insert("SANDBOX_RUN_TOKEN".into(), tokens::mint(&mut manifest));
    }
    Ok(Sandbox::new(cell, manifest, all, warning))
}
