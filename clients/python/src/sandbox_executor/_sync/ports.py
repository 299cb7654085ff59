# Generated from ../_async by make_sync.py. Do not edit.
"""One TCP connection to a sandbox's loopback, which a WebSocket carries."""

from typing import Self

from websockets.exceptions import ConnectionClosedOK, InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect

from .._errors import SandboxError
from .transport import Transport

MAX_MESSAGE_BYTES = 256 << 10


class PortConnection:
    def __init__(self, socket: ClientConnection) -> None:
        self._socket = socket

    def send(self, content: bytes) -> None:
        for start in range(0, len(content), MAX_MESSAGE_BYTES):
            self._send_message(content[start : start + MAX_MESSAGE_BYTES])

    def finish_sending(self) -> None:
        self._send_message(b"")

    def receive(self) -> bytes:
        """Gives the next bytes, or none once the sandbox's side has no more."""
        try:
            return self._socket.recv(decode=False)
        except ConnectionClosedOK:
            return b""
        except WebSocketException as cause:
            raise _broken(cause) from cause

    def close(self) -> None:
        self._socket.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send_message(self, message: bytes) -> None:
        try:
            self._socket.send(message)
        except WebSocketException as cause:
            raise _broken(cause) from cause


def open_port(transport: Transport, sandbox_path: str, port: int) -> PortConnection:
    url = f"ws{transport.url.removeprefix('http')}{sandbox_path}/ports/{port:d}"
    try:
        # No pings, because their answers would wait behind bytes that a slow peer has not read.
        socket = connect(url, additional_headers=transport.headers, proxy=None, ping_interval=None)
    except InvalidStatus as refusal:
        raise SandboxError.from_reply(refusal.response.status_code, bytes(refusal.response.body)) from None
    except (OSError, WebSocketException) as cause:
        raise transport.no_answer(cause) from cause
    return PortConnection(socket)


def _broken(cause: Exception) -> SandboxError:
    return SandboxError(f"the connection to the port has ended: {cause}")
