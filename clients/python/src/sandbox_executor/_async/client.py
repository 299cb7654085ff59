"""A daemon or a gateway, and what belongs to no one sandbox."""

from collections.abc import Sequence
from typing import Self, cast

from .. import wire
from .._options import list_of
from .transfers import LocalPath, download
from .transport import SANDBOXES, AsyncTransport, Query, segment

RUNS = "/api/v1/runs"
WORKSPACES = "/api/v1/workspaces"


class AsyncClient:
    """By default it reads `SANDBOX_URL`, and `SANDBOX_API_TOKEN`, `SANDBOX_API_TOKEN_FILE` or `SANDBOX_RUN_TOKEN`."""

    def __init__(self, url: str | None = None, token: str | None = None, *, retries: int = 6) -> None:
        self._transport = AsyncTransport(url, token, retries)

    async def sandboxes(self, *, labels: Sequence[str] = ()) -> list[wire.Sandbox]:
        """Lists those that match all `labels`, each of which is `key=value` or `key`."""
        return cast(list[wire.Sandbox], await self._transport.call("GET", SANDBOXES, query={"label": list_of(labels)}))

    async def runs(
        self,
        *,
        labels: Sequence[str] = (),
        workspace_key: str = "",
        outcome: wire.RunOutcome | None = None,
        since: str = "",
        before: str = "",
        limit: int = 50,
    ) -> wire.RunPage:
        """Gives a page of live and ended runs, newest first. Its `next` is the `before` of the page after it."""
        query: Query = {
            "label": list_of(labels),
            "workspaceKey": workspace_key,
            "outcome": outcome or "",
            "since": since,
            "before": before,
            "limit": str(limit),
        }
        return cast(wire.RunPage, await self._transport.call("GET", RUNS, query=query))

    async def run_events(self, run_id: str, *, after: int = 0, created_at: str = "") -> wire.Timeline:
        """Gives a run's record, and up to 1,000 of its events whose numbers are above `after`."""
        query: Query = {"after": str(after), "createdAt": created_at}
        return cast(wire.Timeline, await self._transport.call("GET", f"{RUNS}/{segment(run_id)}/events", query=query))

    async def workspaces(self) -> list[wire.StoredWorkspace]:
        return cast(list[wire.StoredWorkspace], await self._transport.call("GET", WORKSPACES))

    async def download_workspace(self, key: str, target: LocalPath) -> None:
        await download(self._transport, f"{WORKSPACES}/{segment(key)}", {}, target)

    async def delete_workspace(self, key: str) -> None:
        await self._transport.send("DELETE", f"{WORKSPACES}/{segment(key)}")

    async def hosts(self) -> list[wire.HostInfo]:
        return cast(list[wire.HostInfo], await self._transport.call("GET", "/api/v1/hosts"))

    async def metrics(self) -> str:
        return (await self._transport.send("GET", "/metrics")).text

    async def wait_until_ready(self) -> None:
        """Fails if the daemon can't run sandboxes after the usual retries."""
        await self._transport.send("GET", "/ready")

    async def close(self) -> None:
        """Closes the connections, and leaves the sandboxes running."""
        await self._transport.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
