"""What differs between the blocking and the asynchronous client, beyond `await`."""

import builtins
import time
from contextlib import AbstractContextManager, nullcontext

import anyio

open = builtins.open
async_open = anyio.open_file
sleep = time.sleep
async_sleep = anyio.sleep


def uncancellable() -> AbstractContextManager[object]:
    return nullcontext()


def async_uncancellable() -> AbstractContextManager[object]:
    """Lets a task that is being cancelled still end its command or its sandbox."""
    return anyio.CancelScope(shield=True)
