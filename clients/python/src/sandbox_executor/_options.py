"""Keyword arguments, and the request bodies that they become."""

import base64
import math
import uuid
from collections.abc import Mapping, Sequence
from typing import TypedDict

from . import wire


class CreateOptions(TypedDict, total=False):
    """What a create may ask for. The daemon's `docs/runs.md` describes each."""

    id: str
    """A UUID. By default a random one."""
    image: str
    writable: Sequence[str]
    workdir: str
    workspace_key: str
    checkout: wire.CheckoutRequest
    setup: str | Sequence[str]
    setup_timeout: float
    env: Mapping[str, str]
    secrets: Sequence[wire.Secret]
    inject_token: bool
    egress: Sequence[str]
    time_limit: float
    """In seconds."""
    at_time_limit: wire.AtTimeLimit
    ignore_idleness: bool
    inherit_env: bool
    limits: wire.LimitsRequest
    pool: str
    labels: Mapping[str, str]


class CommandOptions(TypedDict, total=False):
    cwd: str
    env: Mapping[str, str]
    timeout: float | None
    """In seconds. By default the daemon's `SANDBOX_EXEC_TIMEOUT`."""
    input: str | bytes
    keep_children: bool
    """Lets what the command has started live on after it."""


def create_request(options: CreateOptions) -> wire.CreateRequest:
    _refuse_unknown(options, CreateOptions.__optional_keys__)
    request: wire.CreateRequest = {
        "workflowExecutionId": options.get("id") or str(uuid.uuid4()),
        "image": options.get("image", ""),
        "workdir": options.get("workdir", ""),
        "workspaceKey": options.get("workspace_key", ""),
        "checkout": options.get("checkout"),
        "env": dict(options.get("env") or {}),
        "secrets": list(options.get("secrets") or []),
        "injectToken": options.get("inject_token", False),
        "timeLimitSeconds": _whole_seconds(options.get("time_limit")),
        "atTimeLimit": options.get("at_time_limit", "end"),
        "ignoreIdleness": options.get("ignore_idleness", False),
        "inheritEnv": options.get("inherit_env", False),
        "limits": options.get("limits", {}),
        "pool": options.get("pool", ""),
        "labels": dict(options.get("labels") or {}),
    }
    if (writable := options.get("writable")) is not None:
        request["writable"] = list_of(writable)
    if (egress := options.get("egress")) is not None:
        request["egress"] = {"allow": list_of(egress)}
    if setup := options.get("setup"):
        program, *arguments = _argv(setup)
        timeout = _whole_seconds(options.get("setup_timeout"))
        request["setup"] = {"command": program, "args": arguments, "timeoutSeconds": timeout}
    return request


def exec_request(command: str | Sequence[str], options: CommandOptions) -> wire.ExecRequest:
    _refuse_unknown(options, CommandOptions.__optional_keys__)
    program, *arguments = _argv(command)
    return {
        "id": str(uuid.uuid4()),
        "command": program,
        "args": arguments,
        "scope": "container",
        "cwd": options.get("cwd", ""),
        "env": dict(options.get("env") or {}),
        "timeoutSeconds": _whole_seconds(options.get("timeout")),
        "stdinBase64": base64.b64encode(bytes_of(options.get("input") or b"")).decode(),
        "keepChildren": options.get("keep_children", False),
    }


def bytes_of(content: str | bytes) -> bytes:
    return content.encode() if isinstance(content, str) else content


def list_of(items: Sequence[str]) -> list[str]:
    """A single string is one item, and not a list of its letters."""
    return [items] if isinstance(items, str) else list(items)


def _argv(command: str | Sequence[str]) -> list[str]:
    if isinstance(command, str):
        return ["sh", "-c", command]
    if not command:
        raise ValueError("the command is an empty list")
    return list(command)


def _whole_seconds(seconds: float | None) -> int:
    """Rounds up, because the daemon reads 0 as no value."""
    return 0 if seconds is None else max(math.ceil(seconds), 1)


def _refuse_unknown(options: Mapping[str, object], known: frozenset[str]) -> None:
    if unknown := sorted(options.keys() - known):
        raise TypeError(f"unknown option {unknown[0]!r}: use one of {', '.join(sorted(known))}")
