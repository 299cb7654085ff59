"""A client for sandbox-executor, which gives every AI-agent run a fresh, locked-down container."""

from . import wire
from ._async.client import AsyncClient
from ._async.commands import AsyncCommand
from ._async.files import AsyncFiles
from ._async.ports import AsyncPortConnection
from ._async.sandbox import AsyncSandbox
from ._errors import SandboxError, SandboxWarning
from ._events import Event, Exit, Gap, Output, Progress
from ._options import CommandOptions, CreateOptions
from ._results import Result
from ._sync.client import Client
from ._sync.commands import Command
from ._sync.files import Files
from ._sync.ports import PortConnection
from ._sync.sandbox import Sandbox

__all__ = [
    "AsyncClient",
    "AsyncCommand",
    "AsyncFiles",
    "AsyncPortConnection",
    "AsyncSandbox",
    "Client",
    "Command",
    "CommandOptions",
    "CreateOptions",
    "Event",
    "Exit",
    "Files",
    "Gap",
    "Output",
    "PortConnection",
    "Progress",
    "Result",
    "Sandbox",
    "SandboxError",
    "SandboxWarning",
    "wire",
]
