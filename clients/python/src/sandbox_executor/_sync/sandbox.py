# Generated from ../_async by make_sync.py. Do not edit.
"""One run: a container and its workspace."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Self, Unpack, cast

from .. import wire
from .._errors import SandboxError
from .._events import Progress
from .._options import CommandOptions, CreateOptions, create_request, exec_request, list_of
from .._results import Result
from .._waiting import uncancellable
from .client import Client
from .commands import Command, start
from .files import Files
from .ports import PortConnection, open_port
from .transfers import LocalPath, download, pieces_of
from .transport import SANDBOXES, Query, segment


class Sandbox:
    """Get one from `create` or `connect`. Leaving its `with` block ends it."""

    def __init__(self, client: Client | None, sandbox_id: str) -> None:
        self.id = sandbox_id
        self._path = f"{SANDBOXES}/{segment(sandbox_id)}"
        self._owns_client = client is None
        self._client = client or Client()
        self._transport = self._client._transport
        self._is_closed = False
        self.files = Files(self._transport, self._path)

    @classmethod
    def create(cls, *, client: Client | None = None, **options: Unpack[CreateOptions]) -> Self:
        """Without a `client`, it finds the daemon by `SANDBOX_URL` and `SANDBOX_API_TOKEN`."""
        return cls._create(client, options, source="")

    @classmethod
    def connect(cls, sandbox_id: str, *, client: Client | None = None) -> Self:
        """Finds a sandbox that is running."""
        sandbox = cls(client, sandbox_id)
        try:
            sandbox.info()
        except BaseException:
            sandbox._release_client()
            raise
        return sandbox

    def fork(self, **options: Unpack[CreateOptions]) -> Self:
        """Creates a sandbox that starts with a copy of this one's files."""
        return self._create(None if self._owns_client else self._client, options, source=self.id)

    def exec(
        self,
        command: str | Sequence[str],
        *,
        on_output: Callable[[str], object] | None = None,
        on_progress: Callable[[Progress], object] | None = None,
        **options: Unpack[CommandOptions],
    ) -> Result:
        """Runs a list of arguments, or a string through `sh -c`. An error or an interrupt cancels the command."""
        request = exec_request(command, options)
        running = self.command(request["id"])
        try:
            start(self._transport, self._path, request)
            return running.wait(on_output=on_output, on_progress=on_progress)
        except BaseException:
            with uncancellable(), suppress(SandboxError):
                running.cancel()
            raise

    def start(
        self,
        command: str | Sequence[str],
        *,
        service: bool = False,
        stdin: bool = False,
        tty: wire.TtyRequest = False,
        **options: Unpack[CommandOptions],
    ) -> Command:
        """Starts a command without waiting. A `service` has no deadline, and `stdin` keeps the input open."""
        request = exec_request(command, options)
        request.update({"service": service, "stdin": stdin, "tty": tty})
        running = self.command(request["id"])
        try:
            start(self._transport, self._path, request)
        except BaseException:
            # The command may have started, and the caller gets nothing by which to end it.
            with uncancellable(), suppress(SandboxError):
                running.cancel()
            raise
        return running

    def command(self, command_id: str) -> Command:
        return Command(self._transport, self._path, command_id)

    def commands(self) -> list[wire.ExecState]:
        return cast(list[wire.ExecState], self._transport.call("GET", f"{self._path}/execs"))

    def install(self, packages: Sequence[str]) -> wire.Ran:
        """Adds npm packages to the project. A failure is an error with npm's `output`."""
        body: wire.PackagesRequest = {"packages": list_of(packages)}
        return cast(wire.Ran, self._transport.call("POST", f"{self._path}/packages", json=body, repeatable=False))

    def connect_to_port(self, port: int) -> PortConnection:
        return open_port(self._transport, self._path, port)

    def export_archive(
        self, target: LocalPath, *, path: str = "", exact: bool = False, exclude: Sequence[str] = ()
    ) -> None:
        """Saves the workspace, or its folder `path`, as a gzipped tar."""
        query: Query = {"path": path, "exact": exact, "exclude": list_of(exclude)}
        download(self._transport, f"{self._path}/workspace/archive", query, target)

    def import_archive(
        self, source: LocalPath, *, replace: bool = True, exact: bool = False, exclude: Sequence[str] = ()
    ) -> wire.Restored:
        """Unpacks a tar into the workspace. With `replace`, what the archive lacks is removed."""
        query: Query = {"replace": replace, "exact": exact, "exclude": list_of(exclude)}
        path = f"{self._path}/workspace/archive"
        reply = self._transport.call("PUT", path, query=query, content=lambda: pieces_of(source))
        return cast(wire.Restored, reply)

    def info(self) -> wire.Sandbox:
        return cast(wire.Sandbox, self._transport.call("GET", self._path))

    def pause(self, *, keep_processes: bool = True) -> wire.Sandbox:
        """Freezes its processes, or else removes its container and keeps its files."""
        body: wire.PauseRequest = {"keepProcesses": keep_processes}
        return cast(wire.Sandbox, self._transport.call("POST", f"{self._path}/pause", json=body, repeatable=False))

    def resume(self) -> wire.Sandbox:
        return cast(wire.Sandbox, self._transport.call("POST", f"{self._path}/resume"))

    def set_time_limit(self, seconds: int) -> wire.Sandbox:
        """Replaces its time limit with one that counts from now."""
        body: wire.TimeLimitRequest = {"timeLimitSeconds": seconds}
        return cast(wire.Sandbox, self._transport.call("PUT", f"{self._path}/time-limit", json=body))

    def status(self) -> wire.Status:
        return cast(wire.Status, self._transport.call("GET", f"{self._path}/status"))

    def stats(self) -> wire.Stats:
        return cast(wire.Stats, self._transport.call("GET", f"{self._path}/stats"))

    def egress_log(self) -> list[wire.EgressDecision]:
        return cast(list[wire.EgressDecision], self._transport.call("GET", f"{self._path}/egress"))

    def put_secret(self, env: str, value: str) -> None:
        body: wire.SecretValueRequest = {"value": value}
        self._transport.send("PUT", f"{self._path}/secrets/{segment(env)}", json=body)

    def create_token(self) -> str:
        """Makes a token that works for this run alone."""
        reply: wire.Token = self._transport.call("POST", f"{self._path}/tokens")
        return reply["token"]

    def close(self) -> None:
        """Ends the run, which saves its work if it has a key. It is no error if it has ended already."""
        if self._is_closed:
            return
        with uncancellable():
            try:
                self._transport.call("DELETE", self._path)
            except SandboxError as error:
                if error.status != 404:
                    raise
            self._is_closed = True
            self._release_client()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @classmethod
    def _create(cls, client: Client | None, options: CreateOptions, source: str) -> Self:
        request = create_request(options)
        request["from"] = source
        sandbox = cls(client, request["workflowExecutionId"])
        try:
            sandbox._transport.call("POST", SANDBOXES, json=request)
        except BaseException as error:
            # An id of the caller's own may name a sandbox that was there before, with work in it.
            was_refused = isinstance(error, SandboxError) and error.status is not None
            if not was_refused and "id" not in options:
                with suppress(SandboxError):
                    sandbox.close()
            sandbox._release_client()
            raise
        return sandbox

    def _release_client(self) -> None:
        if self._owns_client:
            self._client.close()
