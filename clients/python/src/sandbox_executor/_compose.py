"""Turns the one service of a Compose file into a create's options. It needs the `inspect` extra."""

import os
import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any, cast

from inspect_ai.util import ComposeConfig

from ._options import CreateOptions, list_of

OWN_OPTIONS = "x-sandbox-executor"
# These only keep a container running and stop it quickly, which a sandbox does anyway.
WITHOUT_EFFECT = {"init", "stop_grace_period", "tty", "stdin_open", "restart", "pull_policy"}
IDLE_COMMAND = re.compile(r"(/\S*/)?(tail -f /dev/null|sleep \S+|bash|sh)")
ALWAYS_WRITABLE = ("/workspace", "/tmp", "/var/tmp")
VARIABLE = re.compile(r"\$(?:\$|(?P<bare>\w+)|\{(?P<name>\w+)(?:(?P<operator>:?-)(?P<default>[^}]*))?\}|(?P<other>\{))")


def options_of(compose: ComposeConfig, metadata: Mapping[str, object]) -> CreateOptions:
    if len(compose.services) != 1:
        raise ValueError(f"sandbox-executor runs one Compose service, and this has {', '.join(compose.services)}")
    [described] = compose.services.values()
    variables = dict(os.environ)
    for key, value in metadata.items():
        variables[f"SAMPLE_METADATA_{key.replace(' ', '_').upper()}"] = str(value)
    service = _interpolate(described.model_dump(exclude_unset=True, by_alias=True), variables)

    options: dict[str, Any] = {"image": service.pop("image", ""), "limits": _take_limits(service)}
    options["env"] = _environment(service.pop("environment", None) or {}, variables)
    if workdir := service.pop("working_dir", None):
        options["workdir"] = workdir
    if service.get("network_mode") == "none":
        del service["network_mode"]
        options["egress"] = []
    for key in ("command", "entrypoint"):
        words = service.get(key) or "sh"
        if IDLE_COMMAND.fullmatch(words if isinstance(words, str) else " ".join(words)):
            service.pop(key, None)
    for name, value in service.pop(OWN_OPTIONS, {}).items():
        options[name] = options[name] | value if name in ("env", "limits") else value
    if workdir and workdir != "/" and not any(PurePosixPath(workdir).is_relative_to(own) for own in ALWAYS_WRITABLE):
        options["writable"] = [workdir, *list_of(options.get("writable", []))]
    if unsupported := [key for key in service if key not in WITHOUT_EFFECT and not key.startswith("x-")]:
        raise ValueError(f"sandbox-executor does not support {', '.join(unsupported)} in a Compose service")
    return cast(CreateOptions, options)


def _take_limits(service: dict[str, Any]) -> dict[str, Any]:
    """Leaves in the service whatever else its `deploy` has."""
    deployed: dict[str, Any] = {}
    match service.get("deploy"):
        case {"resources": {"limits": limits, **other_resources}, **others} if not other_resources and not others:
            deployed = limits
            del service["deploy"]
    memory = service.pop("mem_limit", deployed.get("memory"))
    cpus = service.pop("cpus", deployed.get("cpus"))
    pids = service.pop("pids_limit", None)
    return {"memory": memory, "cpus": float(cpus) if cpus else None, "pids": int(pids) if pids else None}


def _environment(given: list[str] | dict[str, str | None], variables: Mapping[str, str]) -> dict[str, str]:
    """As in Compose, a name with no value takes that of this process, if there is one."""
    if isinstance(given, list):
        parts = [item.partition("=") for item in given]
        given = {name: value if equals_sign else None for name, equals_sign, value in parts}
    values = {name: variables.get(name) if value is None else value for name, value in given.items()}
    return {name: value for name, value in values.items() if value is not None}


def _interpolate(value: Any, variables: Mapping[str, str]) -> Any:
    def replace(found: re.Match[str]) -> str:
        if found["other"]:
            raise ValueError("sandbox-executor reads only $A, ${A}, ${A-default} and ${A:-default} in a Compose file")
        name = found["bare"] or found["name"]
        if not name:
            return "$"
        is_unset = name not in variables or (found["operator"] == ":-" and not variables[name])
        return (found["default"] or "") if is_unset else variables[name]

    if isinstance(value, dict):
        return {key: _interpolate(item, variables) for key, item in value.items()}
    if isinstance(value, list):
        return [_interpolate(item, variables) for item in value]
    return VARIABLE.sub(replace, value) if isinstance(value, str) else value
