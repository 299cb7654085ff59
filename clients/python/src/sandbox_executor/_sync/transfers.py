# Generated from ../_async by make_sync.py. Do not edit.
"""Moves large content between local files and the daemon, a piece at a time."""

import os
import uuid
from collections.abc import Iterator
from pathlib import Path

import httpx

from .._waiting import open, sleep
from .transport import Query, Transport, backoff

LocalPath = str | os.PathLike[str]
PIECE_BYTES = 1 << 20


def pieces_of(source: LocalPath) -> Iterator[bytes]:
    with open(source, "rb") as file:
        while piece := file.read(PIECE_BYTES):
            yield piece


def download(transport: Transport, path: str, query: Query, target: LocalPath) -> None:
    """Replaces `target` only once all of the content has arrived."""
    part = Path(target).with_name(f".part-{uuid.uuid4()}")
    try:
        _download_with_resumes(transport, path, query, part)
        part.replace(target)
    finally:
        part.unlink(missing_ok=True)


def _download_with_resumes(transport: Transport, path: str, query: Query, part: Path) -> None:
    resume: dict[str, str] = {}
    for attempt in range(transport.retries + 1):
        response = transport.send("GET", path, query=query, headers=resume, stream=True)
        try:
            # The daemon sends the whole file again if it has changed.
            with open(part, "ab" if response.status_code == 206 else "wb") as file:
                for piece in response.iter_raw():
                    file.write(piece)
            return
        except httpx.TransportError as cause:
            if attempt == transport.retries:
                raise transport.no_answer(cause) from cause
        finally:
            response.close()
        if version := response.headers.get("ETag"):
            resume = {"Range": f"bytes={part.stat().st_size}-", "If-Range": version}
        sleep(backoff(attempt))
