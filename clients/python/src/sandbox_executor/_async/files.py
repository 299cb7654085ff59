"""A sandbox's files."""

from collections.abc import Sequence
from typing import cast

import httpx

from .. import wire
from .._errors import SandboxError
from .._options import bytes_of, list_of
from .transfers import LocalPath, download, pieces_of
from .transport import AsyncTransport, Query

MAX_READ_BYTES = 256 << 20


class AsyncFiles:
    """A path means what it means to a command: `/tmp/x` is the container's, and `a/b` starts at the run's workdir."""

    def __init__(self, transport: AsyncTransport, sandbox_path: str) -> None:
        self._transport = transport
        self._path = f"{sandbox_path}/files"

    async def read(self, path: str) -> str:
        """Reads a file in UTF-8."""
        return (await self.read_bytes(path)).decode()

    async def read_bytes(self, path: str, *, max_bytes: int = MAX_READ_BYTES) -> bytes:
        """A file with more than `max_bytes` is an error with the code `FILE_TOO_LARGE`."""
        response = await self._transport.send("GET", f"{self._path}/raw", query=_query(path), stream=True)
        try:
            if (size := int(response.headers["Content-Length"])) > max_bytes:
                message = f"{path} has {size} bytes, and at most {max_bytes} are read into memory: use `download`"
                raise SandboxError(message, code="FILE_TOO_LARGE")
            return await response.aread()
        except httpx.TransportError as cause:
            raise self._transport.no_answer(cause) from cause
        finally:
            await response.aclose()

    async def write(self, path: str, content: str | bytes, *, mode: int | None = None) -> None:
        """Writes all or nothing, and makes the folders above. `mode` is such as `0o755`."""
        query = _query(path, mode)
        await self._transport.send("PUT", f"{self._path}/raw", query=query, content=lambda: bytes_of(content))

    async def upload(self, source: LocalPath, path: str, *, mode: int | None = None) -> None:
        """Like `write`, from a local file of any size."""
        query = _query(path, mode)
        await self._transport.send("PUT", f"{self._path}/raw", query=query, content=lambda: pieces_of(source))

    async def download(self, path: str, target: LocalPath) -> None:
        """Saves a file of any size locally, all or nothing."""
        await download(self._transport, f"{self._path}/raw", _query(path), target)

    async def list(self, path: str = ".", *, recursive: bool = False, exclude: Sequence[str] = ()) -> list[wire.Listed]:
        query: Query = {**_query(path), "recursive": recursive, "exclude": list_of(exclude)}
        return cast(list[wire.Listed], await self._transport.call("GET", self._path, query=query))

    async def stat(self, path: str) -> wire.Listed:
        return cast(wire.Listed, await self._transport.call("GET", f"{self._path}/stat", query=_query(path)))

    async def exists(self, path: str) -> bool:
        try:
            await self.stat(path)
        except SandboxError as error:
            if error.message != "path not found":
                raise
            return False
        return True

    async def make_dir(self, path: str) -> None:
        body: wire.MkdirRequest = {"path": path, "scope": "container"}
        await self._transport.send("POST", f"{self._path}/mkdir", json=body)

    async def move(self, source: str, target: str) -> None:
        body: wire.MoveRequest = {"from": source, "to": target, "scope": "container"}
        await self._transport.send("POST", f"{self._path}/move", json=body, repeatable=False)

    async def remove(self, path: str) -> None:
        """Removes a file or a whole folder. It is no error if there is none."""
        await self._transport.send("DELETE", self._path, query=_query(path))


def _query(path: str, mode: int | None = None) -> dict[str, str]:
    query = {"path": path, "scope": "container"}
    if mode is not None:
        query["mode"] = f"{mode:o}"
    return query
