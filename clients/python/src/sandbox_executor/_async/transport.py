"""Sends requests, and sends them again where that is safe."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Any
from urllib.parse import quote

import httpx

from .._errors import SandboxError, show_warning
from .._settings import api_token, daemon_url
from .._waiting import async_sleep

SANDBOXES = "/api/v1/sandboxes"
MAX_PAUSE_SECONDS = 60

Query = Mapping[str, str | bool | Sequence[str]]


def segment(text: str) -> str:
    """Makes a caller's text one segment of a path. The HTTP library would resolve `.` and `..`."""
    if text in ("", ".", ".."):
        raise ValueError(f"{text!r} is no possible name")
    return quote(text, safe="")


class AsyncTransport:
    def __init__(self, url: str | None, token: str | None, retries: int) -> None:
        self.url = daemon_url(url)
        self.headers = {"Authorization": f"Bearer {api_token(token)}"}
        self.retries = retries
        self._http = httpx.AsyncClient(
            headers=self.headers,
            # A transport of our own turns off proxies from the environment, which would be shown the token.
            # Each running command holds a connection, and must not keep another from being cancelled.
            transport=httpx.AsyncHTTPTransport(limits=httpx.Limits(max_connections=None)),
        )

    async def aclose(self) -> None:
        await self._http.aclose()

    async def call(self, method: str, path: str, **options: Any) -> Any:
        """Gives the JSON of the reply, and shows its warning. It takes the options of `send`."""
        reply = (await self.send(method, path, **options)).json()
        # The reply to a GET only repeats the warning of an earlier request.
        if method != "GET" and isinstance(reply, dict):
            show_warning(reply.get("warning"))
        return reply

    async def send(
        self,
        method: str,
        path: str,
        *,
        query: Query | None = None,
        json: object = None,
        content: Callable[[], bytes | AsyncIterator[bytes]] | None = None,
        headers: Mapping[str, str] | None = None,
        read_timeout: float | None = None,
        stream: bool = False,
        repeatable: bool = True,
        repeatable_after_503: bool = False,
        retries: int | None = None,
    ) -> httpx.Response:
        """A request that is not `repeatable` is sent again only if it has certainly had no effect."""
        retries = self.retries if retries is None else retries
        attempt = 0
        while True:
            request = self._http.build_request(
                method,
                self.url + path,
                params=query,
                json=json,
                content=content() if content else None,
                headers=headers,
                # A create takes as long as its `setup`, so a reply usually has no deadline.
                timeout=httpx.Timeout(None, connect=10, read=read_timeout),
            )
            pause = backoff(attempt)
            try:
                response = await self._http.send(request, stream=stream)
                if response.is_success:
                    return response
                error = SandboxError.from_reply(response.status_code, await response.aread())
                may_retry = error.status == 429 or (error.status == 503 and (repeatable or repeatable_after_503))
                if (retry_after := response.headers.get("Retry-After", "")).isdigit():
                    pause = min(int(retry_after), MAX_PAUSE_SECONDS)
            except httpx.TransportError as cause:
                error = self.no_answer(cause)
                may_retry = repeatable or isinstance(cause, httpx.ConnectError | httpx.ConnectTimeout)
            if not may_retry or attempt >= retries:
                raise error
            await async_sleep(pause)
            attempt += 1

    def no_answer(self, cause: Exception) -> SandboxError:
        error = SandboxError(f"no answer from {self.url} (SANDBOX_URL): {str(cause) or type(cause).__name__}")
        error.__cause__ = cause
        return error


def backoff(attempt: int) -> float:
    return min(0.1 * 2.0**attempt, MAX_PAUSE_SECONDS)
