# Generated from the OpenAPI document by generate.sh. Do not edit.

from __future__ import annotations

from typing import Literal, NotRequired, TypeAlias, TypedDict

AtTimeLimit: TypeAlias = Literal["end", "pause", "pauseFilesOnly"]
"""
What happens to a run at its time limit.
"""


Binary: TypeAlias = bytes


ChangeKind: TypeAlias = Literal["created", "written", "attributes", "moved", "deleted"]


class CommandExit(TypedDict):
    code: NotRequired[str | None]
    """
    A stable name for that, such as `TIMEOUT`.
    """
    durationMs: int
    """
    How long it ran.
    """
    error: NotRequired[str | None]
    """
    Why it failed, if it did.
    """
    exitCode: int
    """
    The exit status, 128 plus a signal, or -1 if it has none.
    """
    hint: NotRequired[str | None]
    """
    What may help after its failure.
    """
    id: str
    """
    Its id in its sandbox.
    """
    line: str
    """
    Its program and arguments.
    """
    output: NotRequired[str | None]
    """
    The end of a failed command's output, with `SANDBOX_HISTORY_OUTPUT`.
    """


class Credential1(TypedDict):
    password: str
    username: str


Credential: TypeAlias = str | Credential1


class Done(TypedDict):
    ok: bool
    warning: NotRequired[str | None]
    """
    Says that a file has probably not gone where it was meant to.
    """


class Egress(TypedDict):
    allow: NotRequired[list[str] | None]
    """
    Hosts that `SANDBOX_EGRESS_ALLOW` allows. An empty list means no egress.
    """
    deny: NotRequired[list[str]]
    """
    Addresses and ranges that are refused, whichever allowed name leads to them.
    """


class EgressDecision(TypedDict):
    allowed: bool
    host: str
    method: NotRequired[str | None]
    """
    This and the following are there for a request, and not for a tunnel that the proxy does not look into.
    """
    path: NotRequired[str | None]
    """
    Without its query.
    """
    port: int
    reason: str
    secret: NotRequired[str | None]
    """
    The name of the secret that was put into it. Several have commas between them.
    """
    status: NotRequired[int | None]
    time: str


class Ended(TypedDict):
    ok: bool
    saved: NotRequired[bool | None]
    """
    False if the workspace was to be saved and is still waiting for that.
    """
    warning: NotRequired[str | None]


class Error(TypedDict):
    code: NotRequired[str | None]
    error: str
    hint: NotRequired[str | None]
    """
    What to do about it.
    """
    output: NotRequired[str | None]


FileAction: TypeAlias = Literal["written", "deleted", "moved", "imported"]
"""
What was done to a file.
"""


class FileContent(TypedDict):
    contentBase64: str
    path: str


class Happening1(TypedDict):
    type: Literal["created"]


class Happening2(TypedDict):
    id: str
    """
    Its id in its sandbox.
    """
    line: str
    """
    Its program and arguments.
    """
    type: Literal["command"]


class Happening3(CommandExit):
    type: Literal["exit"]


class Happening4(TypedDict):
    action: FileAction
    """
    What was done to them.
    """
    count: int
    """
    How many they were.
    """
    paths: list[str]
    """
    The first ten.
    """
    type: Literal["files"]


class Happening5(TypedDict):
    allowed: bool
    """
    Whether it was let through.
    """
    count: int
    """
    How often the proxy has decided so. The event is not repeated.
    """
    host: str
    """
    Where it was to go.
    """
    port: int
    """
    The port there.
    """
    reason: str
    """
    Why.
    """
    type: Literal["egress"]


class Happening6(TypedDict):
    reason: str
    """
    Why.
    """
    type: Literal["restart"]


class Happening7(TypedDict):
    keepsProcesses: bool
    """
    Whether its processes were frozen, and not ended.
    """
    type: Literal["paused"]


class Happening8(TypedDict):
    type: Literal["resumed"]


class Happening10(TypedDict):
    type: Literal["other"]


class Health(TypedDict):
    status: str


class HostInfo(TypedDict):
    capacity: int
    """
    Its `MAX_SANDBOXES`.
    """
    engine: str
    """
    `docker` or `podman`.
    """
    id: str
    """
    Its `SANDBOX_HOST_ID`.
    """
    lastSeen: str
    """
    When it last reported in, in RFC 3339.
    """
    pool: str
    """
    The pool whose runs it takes.
    """
    running: int
    """
    How many sandboxes it has.
    """


class Listed(TypedDict):
    attributes: NotRequired[dict[str, str]]
    """
    Its extended attributes in the namespace `user`, with `scope=container`.
    """
    isDir: bool
    linkTarget: NotRequired[str | None]
    """
    What it holds, if it is a link.
    """
    modTime: str
    mode: str
    """
    Its permission bits in octal, such as `0644`.
    """
    name: str
    owner: NotRequired[int | None]
    """
    Its owner's uid, with `scope=container`.
    """
    path: NotRequired[str | None]
    """
    The path from the root of its scope. A listing that is not recursive leaves it out.
    """
    size: int


Memory: TypeAlias = int | str


class MkdirRequest(TypedDict):
    path: str
    scope: NotRequired[str]
    """
    The same as in the query.
    """


MoveRequest = TypedDict(
    "MoveRequest",
    {
        "from": str,
        "scope": NotRequired[str],
        "to": str,
    },
)


class OutputTail(TypedDict):
    output: str
    """
    Up to 8 KiB, with the values of variables and secrets masked.
    """


class PackagesRequest(TypedDict):
    packages: NotRequired[list[str]]


class PauseRequest(TypedDict):
    keepProcesses: NotRequired[bool | None]
    """
    With false, the container is removed and only the files stay. By default true.
    """


class Ran(TypedDict):
    childrenRunning: NotRequired[bool]
    code: NotRequired[str | None]
    durationMs: int
    error: NotRequired[str | None]
    exitCode: int
    hint: NotRequired[str | None]
    """
    What may help after its failure.
    """
    id: NotRequired[str | None]
    """
    Only a command with `keepChildren` has one.
    """
    output: str
    truncated: bool
    warning: NotRequired[str | None]
    """
    Says that it has less time than it asked for, or why the preview server has stepped aside.
    """


class Restored(TypedDict):
    bytes: int
    dependenciesMatchTemplate: bool
    directories: int
    extraDependencies: list[str]
    files: int
    templateCompared: bool


class RunEvent1(TypedDict):
    type: Literal["created"]


class RunEvent2(TypedDict):
    id: str
    """
    Its id in its sandbox.
    """
    line: str
    """
    Its program and arguments.
    """
    type: Literal["command"]


class RunEvent3(CommandExit):
    type: Literal["exit"]


class RunEvent4(TypedDict):
    action: FileAction
    """
    What was done to them.
    """
    count: int
    """
    How many they were.
    """
    paths: list[str]
    """
    The first ten.
    """
    type: Literal["files"]


class RunEvent5(TypedDict):
    allowed: bool
    """
    Whether it was let through.
    """
    count: int
    """
    How often the proxy has decided so. The event is not repeated.
    """
    host: str
    """
    Where it was to go.
    """
    port: int
    """
    The port there.
    """
    reason: str
    """
    Why.
    """
    type: Literal["egress"]


class RunEvent6(TypedDict):
    reason: str
    """
    Why.
    """
    type: Literal["restart"]


class RunEvent7(TypedDict):
    keepsProcesses: bool
    """
    Whether its processes were frozen, and not ended.
    """
    type: Literal["paused"]


class RunEvent8(TypedDict):
    type: Literal["resumed"]


class RunEvent10(TypedDict):
    type: Literal["other"]


class RunEvent11(TypedDict):
    number: int
    """
    A run's events are numbered from 1. The oldest may have been dropped.
    """
    time: str
    """
    When it happened, in RFC 3339.
    """


class RunEvent12(RunEvent1, RunEvent11):
    pass


class RunEvent13(RunEvent2, RunEvent11):
    pass


class RunEvent14(RunEvent3, RunEvent11):
    pass


class RunEvent15(RunEvent4, RunEvent11):
    pass


class RunEvent16(RunEvent5, RunEvent11):
    pass


class RunEvent17(RunEvent6, RunEvent11):
    pass


class RunEvent18(RunEvent7, RunEvent11):
    pass


class RunEvent19(RunEvent8, RunEvent11):
    pass


class RunEvent21(RunEvent10, RunEvent11):
    pass


class RunLimits(TypedDict):
    cpus: float
    """
    Its cores.
    """
    memoryBytes: int
    """
    Its memory.
    """
    pids: int
    """
    Its processes and threads.
    """


RunOutcome: TypeAlias = Literal["starting", "running", "completed", "expired", "interrupted", "failed"]
"""
Whether a run is live, or how it ended.
"""


class RunUsage(TypedDict):
    diskBytes: int
    """
    What it has written.
    """
    memoryBytes: int
    """
    With the page cache, as the limit counts it.
    """


class SandboxInfo(TypedDict):
    atTimeLimit: NotRequired[AtTimeLimit | None]
    commit: NotRequired[str | None]
    """
    The commit that its checkout began at.
    """
    containerName: str
    """
    Its container's name on the engine.
    """
    createdAt: str
    """
    When it was created, in RFC 3339.
    """
    diskLimitBytes: NotRequired[int]
    """
    What it may write.
    """
    endsAt: NotRequired[str | None]
    """
    When its time limit is reached, in RFC 3339.
    """
    frozen: NotRequired[bool]
    """
    Whether it is paused with its processes.
    """
    id: str
    """
    Its own id, which no other sandbox ever has.
    """
    image: str
    """
    The name of its image.
    """
    imageDigest: str
    """
    The image's digest in its registry, or its id if it was built here.
    """
    labels: NotRequired[dict[str, str]]
    """
    The labels that it was created with.
    """
    lastActivity: str
    """
    When it was last used, in RFC 3339.
    """
    limits: NotRequired[RunLimits | None]
    openNetwork: NotRequired[bool]
    """
    Whether it has a network that leads outside, which no egress rule narrows.
    """
    pausedAt: NotRequired[str | None]
    """
    Since when it is paused, if it is, in RFC 3339.
    """
    warning: NotRequired[str | None]
    """
    Says that the image could not be pulled and the local copy is used, or names a create's unknown fields.
    """
    workflowExecutionId: str
    """
    The id that requests name it by.
    """
    workspaceKey: NotRequired[str | None]
    """
    The key that its work is saved under.
    """


class Secret(TypedDict):
    allow: NotRequired[list[str] | None]
    """
    The only requests that these hosts may be sent, such as `GET /v1/models/*`.
    """
    env: str
    """
    The variable in which commands find a placeholder.
    """
    hosts: list[str]
    """
    The hosts for which the placeholder is replaced. They must lie within the run's egress list.
    """
    value: str


class SecretValueRequest(TypedDict):
    value: str


class ServerEvent(TypedDict):
    data: str
    event: str
    """
    `start`, `stdout`, `stderr`, `progress`, `gap` or `exit`.
    """
    id: NotRequired[str | None]
    """
    Its number, in a replay.
    """


class Setup(TypedDict):
    args: NotRequired[list[str]]
    command: NotRequired[str]
    cwd: NotRequired[str]
    timeoutSeconds: NotRequired[int]


class SignalRequest(TypedDict):
    signal: str


class SizeRequest(TypedDict):
    cols: int
    rows: int


Stage: TypeAlias = Literal["bundling", "rendering", "encoding"]
"""
A step of a render.
"""


class Started(TypedDict):
    id: str
    warning: NotRequired[str | None]
    """
    Says that it has less time than it asked for.
    """


class Stats(TypedDict):
    cpuLimit: float
    cpuSeconds: NotRequired[float | None]
    """
    Since its container started.
    """
    diskBytes: int
    diskFiles: int
    memoryBytes: NotRequired[int | None]
    """
    With the page cache, as the limit counts it.
    """
    memoryLimitBytes: int
    pids: NotRequired[int | None]
    pidsLimit: int


class Status(TypedDict):
    containerName: NotRequired[str]
    createdAt: NotRequired[str]
    lastActivity: NotRequired[str]
    workspacePath: NotRequired[str]
    exists: bool
    hasNodeModules: NotRequired[bool | None]
    hasPackageJson: NotRequired[bool | None]
    ready: NotRequired[bool | None]


class StoredWorkspace(TypedDict):
    error: NotRequired[str | None]
    """
    Why the latest work is not saved.
    """
    key: str
    path: NotRequired[str | None]
    """
    Where that work is on the host.
    """
    savedAt: NotRequired[str | None]
    size: NotRequired[int | None]
    """
    The compressed size of the last save.
    """
    state: str
    """
    `saved`, `interrupted`, `live`, `pending` or `setAside`.
    """


class TimeLimitRequest(TypedDict):
    timeLimitSeconds: int | None
    """
    From now. With 0, the limit is reached at once.
    """


class Token(TypedDict):
    token: str


TtyRequest: TypeAlias = bool | SizeRequest
"""
Runs the command on a terminal. `true` means 80 by 24.
"""


class WatchRequest(TypedDict):
    path: NotRequired[str]
    """
    As a command sees it. By default the run's `workdir`.
    """
    recursive: NotRequired[bool]


class WatchStarted(TypedDict):
    id: str


class WriteRequest(TypedDict):
    contentBase64: NotRequired[str | None]
    mode: NotRequired[str | None]
    """
    The same as in the query. It is a text, because a number could be meant as octal or as decimal.
    """


class Change(TypedDict):
    path: str
    """
    From the watched folder.
    """
    type: ChangeKind


class CheckoutRequest(TypedDict):
    credential: NotRequired[Credential | None]
    dir: NotRequired[str]
    push: NotRequired[bool]
    """
    Lets the run fetch from the repository and push to it, without holding the credential.
    """
    ref: NotRequired[str]
    """
    A branch, tag, full ref or commit. By default, the default branch.
    """
    url: NotRequired[str]


class ExecRequest(TypedDict):
    args: NotRequired[list[str]]
    command: str
    cwd: NotRequired[str]
    encoding: NotRequired[str]
    """
    How events carry the output: `text` or `base64`.
    """
    env: NotRequired[dict[str, str]]
    id: NotRequired[str]
    """
    The id of a detached command. It makes a retry safe.
    """
    keepChildren: NotRequired[bool]
    """
    Lets the processes that it has started live on after it has exited.
    """
    scope: NotRequired[str]
    """
    With `container`, `cwd` is a path as a command sees it.
    """
    service: NotRequired[bool]
    """
    Gives a detached command no deadline.
    """
    stdin: NotRequired[bool]
    """
    Leaves stdin open, for the command's `stdin` and `attach` routes.
    """
    stdinBase64: NotRequired[str | None]
    timeoutSeconds: NotRequired[int]
    tty: NotRequired[TtyRequest | None]


class Happening9(TypedDict):
    outcome: RunOutcome
    """
    How.
    """
    reason: str
    """
    Why.
    """
    type: Literal["ended"]


Happening: TypeAlias = (
    Happening1
    | Happening2
    | Happening3
    | Happening4
    | Happening5
    | Happening6
    | Happening7
    | Happening8
    | Happening9
    | Happening10
)
"""
What happened in a run.
"""


class LimitsRequest(TypedDict):
    cpus: NotRequired[float | None]
    memory: NotRequired[Memory | None]
    pids: NotRequired[int | None]


class Progress(TypedDict):
    done: int
    """
    Frames, or per cent while bundling.
    """
    stage: Stage
    """
    What it is doing.
    """
    total: int
    """
    What `done` is at the end of the stage.
    """


class RunEvent9(TypedDict):
    outcome: RunOutcome
    """
    How.
    """
    reason: str
    """
    Why.
    """
    type: Literal["ended"]


class RunEvent20(RunEvent9, RunEvent11):
    pass


RunEvent: TypeAlias = (
    RunEvent12
    | RunEvent13
    | RunEvent14
    | RunEvent15
    | RunEvent16
    | RunEvent17
    | RunEvent18
    | RunEvent19
    | RunEvent20
    | RunEvent21
)
"""
One entry of a run's timeline.
"""


class RunningCommand(TypedDict):
    id: str
    """
    Its id in its sandbox.
    """
    line: str
    """
    Its program and arguments.
    """
    progress: NotRequired[Progress | None]
    startedAt: str
    """
    When it was started, in RFC 3339.
    """


class Sandbox(SandboxInfo):
    workspacePath: str
    """
    Where the workspace is on the host.
    """


CreateRequest = TypedDict(
    "CreateRequest",
    {
        "atTimeLimit": NotRequired[str],
        "checkout": NotRequired[CheckoutRequest | None],
        "egress": NotRequired[Egress],
        "env": NotRequired[dict[str, str]],
        "from": NotRequired[str],
        "ignoreIdleness": NotRequired[bool],
        "image": NotRequired[str],
        "inheritEnv": NotRequired[bool],
        "injectToken": NotRequired[bool],
        "labels": NotRequired[dict[str, str]],
        "limits": NotRequired[LimitsRequest],
        "pool": NotRequired[str],
        "secrets": NotRequired[list[Secret]],
        "setup": NotRequired[Setup | None],
        "timeLimitSeconds": NotRequired[int],
        "workdir": NotRequired[str],
        "workflowExecutionId": str,
        "workspaceKey": NotRequired[str],
        "writable": NotRequired[list[str] | None],
    },
)


class ExecState(TypedDict):
    childrenRunning: NotRequired[bool]
    """
    Whether processes that it has started are still running, which takes `keepChildren`.
    """
    code: NotRequired[str | None]
    """
    A stable name for that, such as `TIMEOUT`.
    """
    durationMs: NotRequired[int]
    """
    How long it ran.
    """
    error: NotRequired[str | None]
    """
    Why it failed, if it did.
    """
    exitCode: NotRequired[int]
    """
    The exit status, 128 plus a signal, or -1 if it has none.
    """
    hint: NotRequired[str | None]
    """
    What may help after its failure.
    """
    warning: NotRequired[str | None]
    """
    Why the preview server has stepped aside, if it has.
    """
    detached: NotRequired[bool]
    """
    Whether it was started with `POST /execs`, so that its output can be replayed.
    """
    id: str
    """
    Its id in its sandbox.
    """
    lastEvent: NotRequired[int | None]
    """
    The number of a detached command's latest output or progress.
    """
    line: NotRequired[str]
    """
    Its program and arguments, shortened, and with the values of variables and secrets masked.
    """
    pid: NotRequired[int | None]
    """
    The id of a detached command's first process in its container.
    """
    progress: NotRequired[Progress | None]
    service: NotRequired[bool]
    """
    Whether it has no deadline.
    """
    startedAt: str
    """
    When it was started, in RFC 3339.
    """
    state: str
    """
    `running` or `exited`.
    """
    tty: NotRequired[bool]
    """
    Whether it has a terminal.
    """


RunRecord = TypedDict(
    "RunRecord",
    {
        "commands": int,
        "commit": NotRequired[str | None],
        "createdAt": str,
        "endedAt": NotRequired[str | None],
        "failedCommands": int,
        "from": NotRequired[str | None],
        "host": str,
        "image": NotRequired[str | None],
        "imageDigest": NotRequired[str | None],
        "labels": dict[str, str],
        "lastEvent": int,
        "lastFailure": NotRequired[CommandExit | None],
        "limits": NotRequired[RunLimits | None],
        "outcome": RunOutcome,
        "paused": NotRequired[bool],
        "peak": RunUsage,
        "reason": NotRequired[str | None],
        "refusedHosts": list[str],
        "restarts": int,
        "running": NotRequired[list[RunningCommand]],
        "saved": NotRequired[bool | None],
        "usage": NotRequired[RunUsage | None],
        "workflowExecutionId": str,
        "workspaceKey": NotRequired[str | None],
    },
)


class Timeline(TypedDict):
    events: list[RunEvent]
    """
    The events.
    """
    run: RunRecord
    """
    The run. More events follow if its `lastEvent` is above the last one here.
    """


class RunPage(TypedDict):
    next: NotRequired[str | None]
    """
    The `before` that gives the next page, if there is one.
    """
    runs: list[RunRecord]
    """
    The newest is first.
    """
    silentHosts: NotRequired[list[str]]
    """
    The hosts of a fleet that did not answer, so that their runs are missing.
    """
