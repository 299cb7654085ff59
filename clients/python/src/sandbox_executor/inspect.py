"""The Inspect sandbox provider `sandbox-executor`. It needs the `inspect` extra, and Inspect finds it by itself."""

import errno
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Literal, Unpack, cast, overload

import anyio
from inspect_ai.util import (
    ComposeConfig,
    ExecResult,
    OutputLimitExceededError,
    SandboxConnection,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    is_compose_yaml,
    is_dockerfile,
    parse_compose_yaml,
    sandboxenv,
)
from pydantic import BaseModel, model_serializer

from . import _compose
from ._async.commands import AsyncCommand
from ._async.sandbox import AsyncSandbox
from ._errors import SandboxError
from ._options import CreateOptions
from ._results import Result

CANNOT_EXECUTE = 126
SANDBOXES_AT_ONCE = 16
# Each counts as one of the sandbox's 32 commands, and one must stay free, or the model could not even end them.
MAX_BACKGROUND_JOBS = 31
KEEP_ALIVE_SECONDS = 20
# A label's value has up to 1,024 bytes.
MAX_LABEL_CHARACTERS = 256


class Config(BaseModel, frozen=True, extra="allow"):
    """The options of `Sandbox.create`, for each sample's sandbox."""

    def __init__(self, **options: Unpack[CreateOptions]) -> None:
        super().__init__(**options)

    @property
    def options(self) -> CreateOptions:
        return cast(CreateOptions, dict(self.model_extra or {}))

    @model_serializer
    def _without_secrets(self) -> dict[str, Any]:
        """Inspect writes a task's configuration to its logs."""
        # Inspect would read an empty configuration back as none of ours.
        shown: dict[str, Any] = {"image": "", **self.options}
        shown.pop("secrets", None)
        if checkout := shown.get("checkout"):
            shown["checkout"] = {**checkout, "credential": None}
        return shown

    def __repr_args__(self) -> Iterator[tuple[str, Any]]:
        return iter(self._without_secrets().items())

    def __hash__(self) -> int:
        return hash(self.model_dump_json())


@sandboxenv(name="sandbox-executor")
class Environment(SandboxEnvironment):
    """Gives each sample a sandbox. Its configuration is an image's name, a `Config`, or Compose with one service."""

    def __init__(self, sandbox: AsyncSandbox) -> None:
        super().__init__()
        self.sandbox = sandbox

    @classmethod
    def config_files(cls) -> list[str]:
        """A Dockerfile is refused. If it were not found, the task would run in another image without a word."""
        return ["compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml", "Dockerfile"]

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return ComposeConfig(**config) if "services" in config else Config(**config)

    @classmethod
    def default_concurrency(cls) -> int:
        return SANDBOXES_AT_ONCE

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        options = _options_of(config, metadata)
        if "id" in options:
            raise ValueError("each sample needs a sandbox of its own, so its options can't have an id")
        own_labels = {"inspect.task": task_name, "inspect.sample": metadata.get("__sample_id__", "")}
        shortened = {key: str(value)[:MAX_LABEL_CHARACTERS] for key, value in own_labels.items()}
        options["labels"] = {**shortened, **options.get("labels", {})}
        return {"default": cls(await AsyncSandbox.create(**options))}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            await environment.as_type(cls).sandbox.close()

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        await self._refuse_other_user(user)
        with _as_inspects_errors(cmd[0], *cmd, cwd or "", *(env or {}).values()):
            # A service is a command with no deadline.
            command = await self.sandbox.start(
                cmd,
                input=input or b"",
                cwd=cwd or "",
                env=env or {},
                timeout=timeout,
                service=timeout is None,
                keep_children=True,
            )
            result = await _wait_or_cancel(command)
            if result.children_running:
                await self._limit_background_jobs(command)
        limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        if result.code == "TIMEOUT":
            raise SandboxTimeoutError(str(result.error), result.output[-limit:], reason="command")
        if result.code in ("INTERRUPTED", "CANCELLED", "SANDBOX_NOT_RUNNING", "ENGINE_UNAVAILABLE"):
            raise SandboxUnavailableError(str(result.error))
        if result.exit_code == CANNOT_EXECUTE and result.stderr.startswith(f"can't start {cmd[0]}: Permission denied"):
            raise PermissionError(result.stderr)
        stderr = result.stderr + result.explanation
        return ExecResult(result.ok, result.exit_code, result.stdout[-limit:], stderr[-limit:])

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        await self._refuse_other_user(user)
        with _as_inspects_errors(file):
            await self.sandbox.files.write(file, contents)

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        await self._refuse_other_user(user)
        with _as_inspects_errors(file):
            content = await self.sandbox.files.read_bytes(file, max_bytes=SandboxEnvironmentLimits.MAX_READ_FILE_SIZE)
        return content.decode() if text else content

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        await self._refuse_other_user(user)
        try:
            container = (await self.sandbox.info())["containerName"]
        except SandboxError as error:
            raise ConnectionError(str(error)) from error
        command = f"sandbox-executor shell {self.sandbox.id}"
        return SandboxConnection(type="sandbox-executor", command=command, container=container)

    async def _refuse_other_user(self, user: str | None) -> None:
        if user in (None, "1000", "1000:1000"):
            return
        if user == "root" or user != (await self.exec(["id", "-un"])).stdout.strip():
            raise SandboxUserUnsupportedError(f"a sandbox has one user, and can't act as {user!r}")

    async def _limit_background_jobs(self, newest: AsyncCommand) -> None:
        jobs = [command for command in await self.sandbox.commands() if command.get("childrenRunning")]
        if len(jobs) > MAX_BACKGROUND_JOBS:
            await newest.cancel()
            raise SandboxUnavailableError(
                f"{MAX_BACKGROUND_JOBS} commands have left processes running, so those of this one were ended"
            )


def _options_of(config: SandboxEnvironmentConfigType | None, metadata: Mapping[str, object]) -> CreateOptions:
    if is_compose_yaml(config):
        config = parse_compose_yaml(config)
    elif is_dockerfile(config):
        raise ValueError("sandbox-executor builds no Dockerfile: build the image, and give its name")
    match config:
        case None | str():
            return {"image": config or ""}
        case Config():
            return config.options
        case ComposeConfig():
            return _compose.options_of(config, metadata)
    raise TypeError("the configuration of sandbox-executor is an image's name, a Config, or Compose with one service")


async def _wait_or_cancel(command: AsyncCommand) -> Result:
    async def keep_alive() -> None:
        """A command with no deadline does not keep its sandbox from expiring, but asking about it does."""
        while True:
            await anyio.sleep(KEEP_ALIVE_SECONDS)
            with suppress(SandboxError):
                await command.state()

    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(keep_alive)
            result = await command.wait()
            tasks.cancel_scope.cancel()
    except BaseException as error:
        with anyio.CancelScope(shield=True), suppress(SandboxError):
            await command.cancel()
        if isinstance(error, BaseExceptionGroup):
            raise error.exceptions[0] from None
        raise
    return result


@contextmanager
def _as_inspects_errors(path: str, *other_texts: str) -> Iterator[None]:
    """Inspect shows these errors to the model. Any other would end the sample."""
    if any("\0" in text for text in (path, *other_texts)):
        raise ValueError("embedded null byte")
    try:
        yield
    except SandboxError as error:
        if error.code == "FILE_TOO_LARGE":
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None) from error
        if error.code == "IS_FOLDER":
            number = errno.EISDIR
        elif error.status == 403:
            number = errno.EACCES
        elif error.message in ("path not found", "invalid path"):
            number = errno.ENOENT
        elif error.status in (400, 401):
            raise
        else:
            raise SandboxUnavailableError(str(error)) from error
        # Python picks the subclass, such as FileNotFoundError, by the number.
        raise OSError(number, os.strerror(number), path) from error
