"""The one exception that the client raises, and its warning."""

import json
import warnings
from typing import Self


class SandboxError(Exception):
    """The daemon refused a request, or did not answer. A command that fails is a `Result` instead."""

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        code: str | None = None,
        hint: str | None = None,
        output: str | None = None,
    ) -> None:
        super().__init__(f"{message} ({hint})" if hint else message)
        self.message = message
        self.status = status
        """The HTTP status, or None if there was no answer."""
        self.code = code
        """A stable name for the cause, such as `DISK_LIMIT`, if the daemon gave one."""
        self.hint = hint
        self.output = output
        """What a failed `setup` or checkout wrote."""

    @classmethod
    def from_reply(cls, status: int, body: bytes) -> Self:
        try:
            fields = json.loads(body)
            message = fields["error"]
        except (ValueError, KeyError, TypeError):
            return cls(f"the server answered {status}, and not as sandbox-executor does", status=status)
        if status == 401:
            message = "unauthorized: the daemon does not take this token"
        return cls(
            message, status=status, code=fields.get("code"), hint=fields.get("hint"), output=fields.get("output")
        )


class SandboxWarning(UserWarning):
    """The daemon has done a request otherwise than it was asked to, such as with a shorter timeout."""


def show_warning(warning: str | None) -> None:
    if warning:
        warnings.warn(warning, SandboxWarning, stacklevel=3)
