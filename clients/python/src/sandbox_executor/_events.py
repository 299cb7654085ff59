"""What a command does, and how that is read from the daemon's server-sent events."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Output:
    stream: Literal["stdout", "stderr"]
    text: str


@dataclass(frozen=True)
class Progress:
    """How far a Remotion render has come."""

    stage: str
    done: int
    total: int


@dataclass(frozen=True)
class Gap:
    """The daemon dropped some output before it was read."""


@dataclass(frozen=True)
class Exit:
    exit_code: int
    duration_ms: int
    code: str | None
    """Why the command failed, such as `EXIT_STATUS` or `TIMEOUT`."""
    error: str | None
    warning: str | None = field(default=None, kw_only=True)
    """Why the preview server has stepped aside."""
    hint: str | None = field(default=None, kw_only=True)
    """What may help after the failure."""
    children_running: bool = field(default=False, kw_only=True)
    """Whether it has left processes running, which takes `keep_children`."""


Event = Output | Progress | Gap | Exit


class EventParser:
    """Parses one connection's events, which may arrive in pieces of any size."""

    def __init__(self, last_id: str | None) -> None:
        self.last_id = last_id
        """The number of the last whole event, after which another connection can go on."""
        self._unfinished = b""

    def feed(self, piece: bytes) -> Iterator[Event]:
        # This splits bytes, because splitting text into lines would also split output at U+2028.
        *blocks, self._unfinished = (self._unfinished + piece).split(b"\n\n")
        for block in blocks:
            fields = dict(line.partition(": ")[::2] for line in block.decode().split("\n"))
            self.last_id = fields.get("id", self.last_id)
            if "data" in fields and (event := _parse(fields["event"], fields["data"])):
                yield event


def _parse(name: str, text: str) -> Event | None:
    data = json.loads(text)
    match name:
        case "stdout":
            return Output("stdout", data["text"])
        case "stderr":
            return Output("stderr", data["text"])
        case "progress":
            return Progress(data["stage"], data["done"], data["total"])
        case "gap":
            return Gap()
        case "exit":
            return Exit(
                exit_code=data["exitCode"],
                duration_ms=data["durationMs"],
                code=data.get("code"),
                error=data.get("error"),
                warning=data.get("warning"),
                hint=data.get("hint"),
                children_running=data.get("childrenRunning", False),
            )
    return None
