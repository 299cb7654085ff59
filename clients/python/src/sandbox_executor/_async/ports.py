"""One TCP connection to a sandbox's loopback, which a WebSocket carries."""

from typing import Self

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosedOK, InvalidStatus, WebSocketException

from .._errors import SandboxError
from .transport import AsyncTransport

MAX_MESSAGE_BYTES = 256 << 10


class AsyncPortConnection:
    def __init__(self, socket: ClientConnection) -> None:
        self._socket = socket

    async def send(self, content: bytes) -> None:
        for start in range(0, len(content), MAX_MESSAGE_BYTES):
            await self._send_message(content[start : start + MAX_MESSAGE_BYTES])

    async def finish_sending(self) -> None:
        await self._send_message(b"")

    async def receive(self) -> bytes:
        """Gives the next bytes, or none once the sandbox's side has no more."""
        try:
            return await self._socket.recv(decode=False)
        except ConnectionClosedOK:
            return b""
        except WebSocketException as cause:
            raise _broken(cause) from cause

    async def close(self) -> None:
        await self._socket.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _send_message(self, message: bytes) -> None:
        try:
            await self._socket.send(message)
        except WebSocketException as cause:
            raise _broken(cause) from cause


async def open_port(transport: AsyncTransport, sandbox_path: str, port: int) -> AsyncPortConnection:
    url = f"ws{transport.url.removeprefix('http')}{sandbox_path}/ports/{port:d}"
    try:
        # No pings, because their answers would wait behind bytes that a slow peer has not read.
        socket = await connect(url, additional_headers=transport.headers, proxy=None, ping_interval=None)
    except InvalidStatus as refusal:
        raise SandboxError.from_reply(refusal.response.status_code, bytes(refusal.response.body)) from None
    except (OSError, WebSocketException) as cause:
        raise transport.no_answer(cause) from cause
    return AsyncPortConnection(socket)


def _broken(cause: Exception) -> SandboxError:
    return SandboxError(f"the connection to the port has ended: {cause}")
