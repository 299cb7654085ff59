//! Turns the client's arguments into the bodies of requests.

use crate::{
    api::{
        CheckoutRequest, CreateRequest, Credential, EgressRequest, ExecRequest, LimitsRequest, Memory, SecretOptions,
        SetupRequest, SizeRequest, TtyRequest,
    },
    model::{AtTimeLimit, Command, ExecutionId, Scope},
};
use std::{collections::BTreeMap, time::Duration};

/// What a create may ask for. `docs/api.md` describes each field.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct CreateOptions {
    /// A live run to fork.
    pub from: Option<ExecutionId>,
    /// Within the operator's `SANDBOX_IMAGE_ALLOW`.
    pub image: Option<String>,
    /// Folders of the image that the run may change, if not those that the image names.
    pub writable: Option<Vec<String>>,
    /// Where its commands start.
    pub workdir: Option<String>,
    /// Names work that outlives the run.
    pub workspace_key: Option<String>,
    /// The URL of a repository to check out.
    pub repository: Option<String>,
    /// Its branch, tag or commit.
    pub reference: Option<String>,
    /// Where in the workspace it goes.
    pub checkout_dir: Option<String>,
    /// A token or `user:password` for it.
    pub credential: Option<String>,
    /// Whether the run may fetch from it and push to it, through the egress proxy.
    pub push: bool,
    /// Runs last. Its program, arguments, folder and timeout count.
    pub setup: Option<Command>,
    /// For the run's commands.
    pub env: BTreeMap<String, String>,
    /// For their requests.
    pub secrets: Vec<SecretOptions>,
    /// Whether they get a `SANDBOX_RUN_TOKEN`.
    pub inject_token: bool,
    /// Narrows the operator's `SANDBOX_EGRESS_ALLOW`.
    pub egress: Option<Vec<String>>,
    /// Addresses and ranges that it may not reach.
    pub egress_deny: Vec<String>,
    /// Ends the run however busy it is.
    pub time_limit: Option<Duration>,
    /// What happens at that time.
    pub at_time_limit: AtTimeLimit,
    /// Lets the run live until then, however long it is idle.
    pub ignore_idleness: bool,
    /// Whether a fork also gets the `env` of its source.
    pub inherit_env: bool,
    /// A lower limit, in bytes.
    pub memory: Option<u64>,
    /// A lower limit.
    pub cpus: Option<f64>,
    /// A lower limit.
    pub pids: Option<u32>,
    /// The pool of a fleet.
    pub pool: Option<String>,
    /// Notes by which [`Client::list_with_labels`](crate::Client::list_with_labels) finds the run.
    pub labels: BTreeMap<String, String>,
}

impl CreateOptions {
    /// The API reads an empty text as absent.
    pub(super) fn to_request(&self, id: ExecutionId) -> CreateRequest {
        let options = self.clone();
        let checkout = options.repository.map(|url| CheckoutRequest {
            url,
            r#ref: options.reference.unwrap_or_default(),
            dir: options.checkout_dir.unwrap_or_default(),
            credential: options.credential.map(|text| Credential::Text(text.into())),
            push: options.push,
        });
        let setup = options.setup.map(|setup| {
            let ExecRequest {
                command,
                args,
                timeout_seconds,
                cwd,
                ..
            } = exec_request(&setup);
            SetupRequest {
                command,
                args,
                timeout_seconds,
                cwd,
            }
        });
        CreateRequest {
            workflow_execution_id: id.to_string(),
            from: options.from.map(|id| id.to_string()).unwrap_or_default(),
            image: options.image.unwrap_or_default(),
            writable: options.writable,
            workdir: options.workdir.unwrap_or_default(),
            checkout,
            workspace_key: options.workspace_key.unwrap_or_default(),
            setup,
            time_limit_seconds: whole_seconds(options.time_limit),
            at_time_limit: options.at_time_limit.to_string(),
            ignore_idleness: options.ignore_idleness,
            inherit_env: options.inherit_env,
            limits: LimitsRequest {
                memory: options.memory.map(Memory::Bytes),
                cpus: options.cpus,
                pids: options.pids,
            },
            env: options.env,
            secrets: options.secrets,
            inject_token: options.inject_token,
            egress: EgressRequest {
                allow: options.egress,
                deny: options.egress_deny,
            },
            pool: options.pool.unwrap_or_default(),
            labels: options.labels,
        }
    }
}

/// The request has all of the command but the first bytes of its stdin.
pub(super) fn exec_request<'a>(command: &Command) -> ExecRequest<'a> {
    let mut argv = command.argv.iter().cloned();
    ExecRequest {
        command: argv.next().unwrap_or_default(),
        args: argv.collect(),
        timeout_seconds: whole_seconds(command.timeout),
        env: command.env.clone(),
        cwd: command.cwd.clone(),
        scope: if command.cwd_scope == Scope::Container {
            "container"
        } else {
            ""
        }
        .into(),
        stdin: command.keeps_stdin_open,
        keep_children: command.keeps_children,
        service: command.is_service,
        tty: command.terminal.map(|size| {
            TtyRequest::Size(SizeRequest {
                cols: size.cols,
                rows: size.rows,
            })
        }),
        ..ExecRequest::default()
    }
}

/// A duration is rounded up, because 0 means that there is none.
fn whole_seconds(duration: Option<Duration>) -> i64 {
    duration.map_or(0, |duration| (duration.as_secs_f64().ceil() as i64).max(1))
}
