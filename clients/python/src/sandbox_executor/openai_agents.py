"""A sandbox client for the OpenAI Agents SDK. It needs the `openai-agents` extra."""

import asyncio
import io
import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Literal, Unpack, cast

from agents.sandbox import Manifest
from agents.sandbox.errors import ExecTimeoutError, ExecTransportError, WorkspaceReadNotFoundError
from agents.sandbox.session import BaseSandboxSession, SandboxSession, SandboxSessionState
from agents.sandbox.session.sandbox_client import BaseSandboxClient
from agents.sandbox.session.workspace_payloads import coerce_write_payload
from agents.sandbox.snapshot import SnapshotBase, SnapshotSpec, resolve_snapshot
from agents.sandbox.types import ExecResult, User

from ._async.client import AsyncClient
from ._async.sandbox import AsyncSandbox
from ._errors import SandboxError
from ._options import CreateOptions

NAME: Literal["sandbox-executor"] = "sandbox-executor"
WORKSPACE = "/workspace"


class SessionState(SandboxSessionState):
    """Its `session_id` is the sandbox's id. It is stored with a run's state, so it has none of the create's options."""

    type: Literal["sandbox-executor"] = NAME


class Session(BaseSandboxSession):
    def __init__(self, state: SandboxSessionState, sandbox: AsyncSandbox, *, has_earlier_files: bool) -> None:
        self.state = state
        self.sandbox = sandbox
        self._set_start_state_preserved(has_earlier_files)

    async def _exec_internal(self, *command: str | Path, timeout: float | None = None) -> ExecResult:
        argv = [str(word) for word in command]
        try:
            result = await self.sandbox.exec(argv, cwd=WORKSPACE, timeout=timeout, keep_children=True)
        except SandboxError as error:
            raise ExecTransportError(command=command, message=str(error), cause=error) from error
        if result.code == "TIMEOUT":
            raise ExecTimeoutError(command=command, timeout_s=timeout)
        stderr = result.stderr + result.explanation
        return ExecResult(stdout=result.stdout.encode(), stderr=stderr.encode(), exit_code=result.exit_code)

    async def read(self, path: Path, *, user: str | User | None = None) -> io.IOBase:
        _refuse_user(user)
        try:
            return io.BytesIO(await self.sandbox.files.read_bytes(self.normalize_path(path).as_posix()))
        except SandboxError as error:
            if error.message == "path not found":
                raise WorkspaceReadNotFoundError(path=path, cause=error) from error
            raise

    async def write(self, path: Path, data: io.IOBase, *, user: str | User | None = None) -> None:
        _refuse_user(user)
        content = coerce_write_payload(path=path, data=data).stream.read()
        await self.sandbox.files.write(self.normalize_path(path, for_write=True).as_posix(), content)

    async def running(self) -> bool:
        """A daemon that does not answer is an error, or the SDK would replace work that is still there."""
        return not self.sandbox._is_closed and (await self.sandbox.status())["exists"]

    async def persist_workspace(self) -> io.IOBase:
        # A comma would end the pattern, so any character may stand in its place.
        skipped = (re.sub(r"[\\*?\[]", r"\\\g<0>", path.as_posix()) for path in self._persist_workspace_skip_relpaths())
        patterns = ["/" + path.replace(",", "?") for path in skipped]
        with tempfile.TemporaryDirectory() as folder:
            archive = Path(folder, "workspace.tar.gz")
            await self.sandbox.export_archive(archive, exact=True, exclude=patterns)
            # The open file outlives its name.
            return await asyncio.to_thread(io.FileIO, archive)

    async def hydrate_workspace(self, data: io.IOBase) -> None:
        with tempfile.NamedTemporaryFile() as archive:
            shutil.copyfileobj(cast(BinaryIO, data), archive)
            archive.flush()
            await self.sandbox.import_archive(archive.name, exact=True)

    async def _clear_workspace_root_on_resume(self) -> None:
        """The import that follows replaces the files. The SDK's own way would also remove the image's packages."""

    async def _shutdown_backend(self) -> None:
        await self.sandbox.close()


class SandboxClient(BaseSandboxClient[None]):
    """Gives each session a sandbox that is created with these options."""

    backend_id = NAME
    supports_default_options = True

    def __init__(self, *, client: AsyncClient | None = None, **options: Unpack[CreateOptions]) -> None:
        if "id" in options:
            raise ValueError("each session needs a sandbox of its own, so the options can't have an id")
        self._client = client
        self._options = options

    async def create(
        self,
        *,
        snapshot: SnapshotSpec | SnapshotBase | None = None,
        manifest: Manifest | None = None,
        options: None = None,
    ) -> SandboxSession:
        manifest = self._validate_manifest_for_create(manifest or Manifest())
        if manifest.root != WORKSPACE:
            raise ValueError(f"the manifest's root must be {WORKSPACE}, not {manifest.root}")
        state = SessionState(manifest=manifest, snapshot=resolve_snapshot(None, ""))
        state.snapshot = resolve_snapshot(snapshot, str(state.session_id))
        return await self._start_session(state, has_earlier_files=False)

    async def resume(self, state: SandboxSessionState) -> SandboxSession:
        try:
            sandbox = await AsyncSandbox.connect(str(state.session_id), client=self._client)
        except SandboxError as error:
            if error.status != 404:
                raise
            # A key brings back the session's files, and the manifest must not overwrite them.
            has_saved_files = state.workspace_root_ready and bool(self._options.get("workspace_key"))
            state.workspace_root_ready = has_saved_files
            return await self._start_session(state, has_earlier_files=has_saved_files)
        return self._wrap_session(Session(state, sandbox, has_earlier_files=True))

    async def delete(self, session: SandboxSession) -> SandboxSession:
        await session.shutdown()
        return session

    def deserialize_session_state(self, payload: dict[str, object]) -> SandboxSessionState:
        return self._deserialize_session_state_payload(payload, SessionState)

    async def _start_session(self, state: SandboxSessionState, *, has_earlier_files: bool) -> SandboxSession:
        env = {**self._options.get("env", {}), **await state.manifest.environment.resolve()}
        options: CreateOptions = {**self._options, "id": str(state.session_id), "env": env}
        try:
            sandbox = await AsyncSandbox.create(client=self._client, **options)
        except asyncio.CancelledError:
            # A create leaves a sandbox whose id it was given, and nobody else knows this one's.
            with suppress(SandboxError):
                await AsyncSandbox(self._client, str(state.session_id)).close()
            raise
        return self._wrap_session(Session(state, sandbox, has_earlier_files=has_earlier_files))


def _refuse_user(user: str | User | None) -> None:
    if user is not None:
        raise ValueError("a sandbox has one user, and can't act as another")
