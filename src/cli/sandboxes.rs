//! `create`, `ls`, `rm` and `hosts`.

use super::{
    runs,
    table::{table, to_the_second},
    text::{Format, print, printable, variable},
};
use crate::{
    Client, Command, CreateOptions, ExecutionId, Result, RunOutcome, RunQuery, RunUsage, RunningCommand, SandboxInfo,
    model::Size,
};
use indicatif::HumanBytes;
use serde_json::json;
use std::{process::ExitCode, time::Duration};

#[derive(clap::Args)]
pub struct Create {
    /// The run's id, a UUID [default: a new one]
    id: Option<ExecutionId>,
    /// Start with a copy of this sandbox's workspace
    #[arg(long, value_name = "ID")]
    from: Option<ExecutionId>,
    /// Another image than the daemon's own
    #[arg(long)]
    image: Option<String>,
    /// Folders of the image that the run may change, with commas between them
    #[arg(long, value_name = "FOLDERS", value_delimiter = ',')]
    writable: Option<Vec<String>>,
    /// Where its commands start
    #[arg(long, value_name = "FOLDER")]
    workdir: Option<String>,
    /// Restore the work of this name, and save it at the end
    #[arg(long)]
    key: Option<String>,
    /// Check this repository out, with the credential in SANDBOX_GIT_CREDENTIAL if that is set
    #[arg(long, value_name = "URL")]
    repo: Option<String>,
    /// Let the sandbox fetch from it and push to it, without holding the credential
    #[arg(long, requires = "repo")]
    push: bool,
    /// Its branch, tag or commit
    #[arg(long = "ref", value_name = "REF", requires = "repo")]
    reference: Option<String>,
    /// Its folder in the workspace [default: repo]
    #[arg(long, requires = "repo")]
    dir: Option<String>,
    /// A variable for the run's commands. A name alone takes its value from here
    #[arg(short, long, value_name = "NAME[=VALUE]", value_parser = variable)]
    env: Vec<(String, String)>,
    /// Narrow egress to these hosts, with commas between them. Empty means no egress
    #[arg(long, value_name = "HOSTS", value_delimiter = ',')]
    egress: Option<Vec<String>>,
    /// End the run after this long, such as 30m
    #[arg(long, value_parser = humantime::parse_duration)]
    time_limit: Option<Duration>,
    /// A lower memory limit, such as 512m
    #[arg(long)]
    memory: Option<Size>,
    /// A lower CPU limit
    #[arg(long)]
    cpus: Option<f64>,
    /// The pool of a fleet
    #[arg(long)]
    pool: Option<String>,
    /// A note by which `ls --label` finds the run
    #[arg(short, long, value_name = "KEY=VALUE")]
    label: Vec<String>,
    #[command(flatten)]
    format: Format,
    /// A command that sets the workspace up
    #[arg(last = true)]
    setup: Vec<String>,
}

pub async fn create(client: &Client, asked: Create) -> Result<()> {
    let options = CreateOptions {
        from: asked.from,
        image: asked.image,
        writable: asked.writable,
        workdir: asked.workdir,
        workspace_key: asked.key,
        repository: asked.repo,
        reference: asked.reference,
        checkout_dir: asked.dir,
        push: asked.push,
        credential: std::env::var("SANDBOX_GIT_CREDENTIAL").ok(),
        setup: asked
            .setup
            .split_first()
            .map(|(program, arguments)| Command::new(program, arguments)),
        env: asked.env.into_iter().collect(),
        egress: asked
            .egress
            .map(|hosts| hosts.into_iter().filter(|host| !host.is_empty()).collect()),
        time_limit: asked.time_limit,
        memory: asked.memory.map(|size| size.0),
        cpus: asked.cpus,
        pool: asked.pool,
        labels: asked
            .label
            .iter()
            .map(|label| label.split_once('=').unwrap_or((label, "")))
            .map(|(key, value)| (key.into(), value.into()))
            .collect(),
        ..CreateOptions::default()
    };
    let sandbox = client
        .create(asked.id.unwrap_or_else(ExecutionId::random), &options)
        .await?;
    if let Some(warning) = &sandbox.warning {
        eprintln!("warning: {}", printable(warning));
    }
    if asked.format.json {
        print(json!(sandbox))
    } else {
        print(sandbox.workflow_execution_id)
    }
    Ok(())
}

/// A sandbox with what the history knows of it.
#[derive(serde::Serialize)]
struct Listed {
    #[serde(flatten)]
    sandbox: SandboxInfo,
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<RunUsage>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    running: Vec<RunningCommand>,
}

pub async fn list(client: &Client, labels: &[String], format: Format) -> Result<()> {
    let filters: Vec<&str> = labels.iter().map(String::as_str).collect();
    let sandboxes = client.list_with_labels(&filters).await?;
    let live = RunQuery {
        labels: labels.into(),
        outcome: RunOutcome::Running.to_string(),
        ..RunQuery::default()
    };
    // The sandboxes are listed even if the history can't be read.
    let records = runs::fetch(client, live, sandboxes.len()).await.unwrap_or_default();
    let join = |sandbox: SandboxInfo| {
        let record = records
            .iter()
            .find(|record| record.workflow_execution_id == sandbox.workflow_execution_id);
        Listed {
            sandbox,
            usage: record.and_then(|record| record.usage),
            running: record.map(|record| record.running.clone()).unwrap_or_default(),
        }
    };
    let listed: Vec<Listed> = sandboxes.into_iter().map(join).collect();
    let head = [
        "ID",
        "CREATED",
        "LAST ACTIVITY",
        "IMAGE",
        "KEY",
        "LABELS",
        "MEMORY",
        "DISK",
        "RUNNING",
    ];
    table(
        format,
        &listed,
        head,
        |Listed {
             sandbox,
             usage,
             running,
         }| {
            [
                sandbox.workflow_execution_id.to_string(),
                to_the_second(&sandbox.created_at),
                to_the_second(&sandbox.last_activity),
                sandbox.image.clone(),
                sandbox.workspace_key.clone().unwrap_or_default(),
                runs::labels_cell(&sandbox.labels),
                usage
                    .map(|usage| HumanBytes(usage.memory_bytes).to_string())
                    .unwrap_or_default(),
                usage
                    .map(|usage| HumanBytes(usage.disk_bytes).to_string())
                    .unwrap_or_default(),
                runs::running_cell(running),
            ]
        },
    );
    Ok(())
}

pub async fn list_files(client: &Client, place: &str, format: Format) -> Result<()> {
    let (id, folder) = place.split_once(':').unwrap_or((place, ""));
    table(
        format,
        &client.list_tree(id.parse()?, folder).await?,
        ["SIZE", "PATH"],
        |file| {
            if file.is_dir {
                [String::new(), format!("{}/", file.path)]
            } else {
                [file.size.to_string(), file.path.clone()]
            }
        },
    );
    Ok(())
}

pub async fn hosts(client: &Client, format: Format) -> Result<()> {
    table(
        format,
        &client.hosts().await?,
        ["ID", "POOL", "ENGINE", "RUNNING", "LAST SEEN"],
        |host| {
            let running = format!("{}/{}", host.running, host.capacity);
            [
                host.id.clone(),
                host.pool.clone(),
                host.engine.clone(),
                running,
                to_the_second(&host.last_seen),
            ]
        },
    );
    Ok(())
}

/// It goes on after a failure.
pub async fn remove(client: &Client, ids: Vec<ExecutionId>) -> Result<ExitCode> {
    let mut code = ExitCode::SUCCESS;
    for id in ids {
        if let Some(problem) = client.destroy(id).await.unwrap_or_else(|error| Some(error.to_string())) {
            eprintln!("error: {id}: {}", printable(&problem));
            code = ExitCode::FAILURE;
        }
    }
    Ok(code)
}
