"""The Inspect sandbox provider `sandbox-executor`. It needs the `inspect` extra, and Inspect finds it by itself."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, overload

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUserUnsupportedError,
    sandboxenv,
)

from ._async.sandbox import AsyncSandbox
from ._errors import SandboxError

CANNOT_EXECUTE = 126


@sandboxenv(name="sandbox-executor")
class Environment(SandboxEnvironment):
    """Gives each sample a sandbox. The configuration, if there is one, is the name of an image."""

    def __init__(self, sandbox: AsyncSandbox) -> None:
        super().__init__()
        self.sandbox = sandbox

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        if not isinstance(config, str | None):
            raise TypeError("the configuration of sandbox-executor is the name of an image")
        return {"default": cls(await AsyncSandbox.create(image=config or ""))}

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
        _refuse_other_user(user)
        result = await self.sandbox.exec(
            cmd, input=input or b"", cwd=cwd or "", env=env or {}, timeout=timeout, keep_children=True
        )
        limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        if result.code == "TIMEOUT":
            raise SandboxTimeoutError(str(result.error), result.output[-limit:], reason="command")
        if result.exit_code == CANNOT_EXECUTE and result.stderr.startswith(f"can't start {cmd[0]}: Permission denied"):
            raise PermissionError(result.stderr)
        return ExecResult(result.ok, result.exit_code, result.stdout[-limit:], result.stderr[-limit:])

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        _refuse_other_user(user)
        with _as_inspects_errors(file):
            await self.sandbox.files.write(file, contents)

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        _refuse_other_user(user)
        with _as_inspects_errors(file):
            content = await self.sandbox.files.read_bytes(file, max_bytes=SandboxEnvironmentLimits.MAX_READ_FILE_SIZE)
        return content.decode() if text else content


def _refuse_other_user(user: str | None) -> None:
    if user is not None:
        raise SandboxUserUnsupportedError(f"a sandbox has one user, and can't act as {user!r}")


@contextmanager
def _as_inspects_errors(path: str) -> Iterator[None]:
    try:
        yield
    except SandboxError as error:
        if error.code == "FILE_TOO_LARGE":
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None) from error
        if error.code == "IS_FOLDER":
            number = errno.EISDIR
        elif error.status == 403:
            number = errno.EACCES
        elif error.message == "path not found":
            number = errno.ENOENT
        else:
            raise
        # Python picks the subclass, such as FileNotFoundError, by the number.
        raise OSError(number, os.strerror(number), path) from error
