"""A command in a sandbox. It outlives any one connection."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import cast

import httpx

from .. import wire
from .._errors import SandboxError, show_warning
from .._events import Event, EventParser, Exit, Gap, Output, Progress
from .._options import bytes_of
from .._results import Result, Transcript
from .._waiting import async_sleep
from .transport import AsyncTransport, backoff, segment

# The daemon sends a comment after 10 quiet seconds, so a longer silence is a dead connection.
MAX_SILENCE_SECONDS = 45


class AsyncCommand:
    def __init__(self, transport: AsyncTransport, sandbox_path: str, command_id: str) -> None:
        self.id = command_id
        self._transport = transport
        self._path = f"{sandbox_path}/execs/{segment(command_id)}"

    async def events(self) -> AsyncGenerator[Event, None]:
        """Gives all events from the start, and ends with the `Exit`. A broken connection repeats and skips none."""
        last_id: str | None = None
        failures = 0
        while True:
            parser = EventParser(last_id)
            headers = {"Last-Event-ID": last_id} if last_id else None
            response = await self._transport.send(
                "GET", f"{self._path}/events", headers=headers, stream=True, read_timeout=MAX_SILENCE_SECONDS
            )
            has_exited = False
            cause: Exception = EOFError("the connection closed before the command had ended")
            try:
                # Reading on after the exit lets the connection be used again.
                async for piece in response.aiter_raw():
                    failures = 0
                    for event in parser.feed(piece):
                        has_exited = isinstance(event, Exit)
                        yield event
            except httpx.TransportError as error:
                cause = error
            finally:
                await response.aclose()
            if has_exited:
                return
            if failures >= self._transport.retries:
                raise self._transport.no_answer(cause)
            await async_sleep(backoff(failures))
            failures += 1
            last_id = parser.last_id

    async def wait(
        self,
        *,
        on_output: Callable[[str], object] | None = None,
        on_progress: Callable[[Progress], object] | None = None,
    ) -> Result:
        """Follows the command to its end."""
        transcript = Transcript()
        async with aclosing(self.events()) as events:
            async for event in events:
                match event:
                    case Output():
                        transcript.add(event)
                        if on_output:
                            on_output(event.text)
                    case Progress() if on_progress:
                        on_progress(event)
                    case Gap():
                        transcript.truncated = True
                    case Exit():
                        ending = event
        show_warning(ending.warning)
        return transcript.finish(ending)

    async def state(self) -> wire.ExecState:
        return cast(wire.ExecState, await self._transport.call("GET", self._path))

    async def write(self, content: str | bytes = b"", *, close: bool = False) -> None:
        """Writes to an input that is open, and waits while the command does not read. `close` then ends the input."""
        await self._transport.send(
            "POST", f"{self._path}/stdin", query={"close": close}, content=lambda: bytes_of(content), repeatable=False
        )

    async def signal(self, name: str) -> None:
        """Sends a signal such as `SIGINT` to the command's process group."""
        body: wire.SignalRequest = {"signal": name}
        await self._transport.send("POST", f"{self._path}/signal", json=body, repeatable=False)

    async def resize(self, cols: int, rows: int) -> None:
        body: wire.SizeRequest = {"cols": cols, "rows": rows}
        await self._transport.send("POST", f"{self._path}/resize", json=body)

    async def cancel(self) -> None:
        """Returns once none of the command's processes is left."""
        await self._transport.send("DELETE", self._path)


async def start(transport: AsyncTransport, sandbox_path: str, request: wire.ExecRequest) -> None:
    """Starts the command at most once."""
    path = f"{sandbox_path}/execs"
    try:
        await transport.call("POST", path, json=request, repeatable=False, repeatable_after_503=True)
    except SandboxError as error:
        if error.status is not None:
            raise
        # The daemon knows a repeat by its id, unless it has restarted. That takes longer than this
        # one try at once, so there must be no later one.
        await transport.call("POST", path, json=request, retries=0)
