"""Moves large content between local files and the daemon, a piece at a time."""

import os
import uuid
from collections.abc import AsyncIterator
from pathlib import Path

import httpx

from .._waiting import async_open, async_sleep
from .transport import AsyncTransport, Query, backoff

LocalPath = str | os.PathLike[str]
PIECE_BYTES = 1 << 20


async def pieces_of(source: LocalPath) -> AsyncIterator[bytes]:
    async with await async_open(source, "rb") as file:
        while piece := await file.read(PIECE_BYTES):
            yield piece


async def download(transport: AsyncTransport, path: str, query: Query, target: LocalPath) -> None:
    """Replaces `target` only once all of the content has arrived."""
    part = Path(target).with_name(f".part-{uuid.uuid4()}")
    try:
        await _download_with_resumes(transport, path, query, part)
        part.replace(target)
    finally:
        part.unlink(missing_ok=True)


async def _download_with_resumes(transport: AsyncTransport, path: str, query: Query, part: Path) -> None:
    resume: dict[str, str] = {}
    for attempt in range(transport.retries + 1):
        response = await transport.send("GET", path, query=query, headers=resume, stream=True)
        try:
            # The daemon sends the whole file again if it has changed.
            async with await async_open(part, "ab" if response.status_code == 206 else "wb") as file:
                async for piece in response.aiter_raw():
                    await file.write(piece)
            return
        except httpx.TransportError as cause:
            if attempt == transport.retries:
                raise transport.no_answer(cause) from cause
        finally:
            await response.aclose()
        if version := response.headers.get("ETag"):
            resume = {"Range": f"bytes={part.stat().st_size}-", "If-Range": version}
        await async_sleep(backoff(attempt))
