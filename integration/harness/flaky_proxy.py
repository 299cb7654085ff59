"""flaky_proxy.py PORT DAEMON_PORT: stands in front of a daemon, and fails as networks do.

It cuts each connection after 500 kB of replies. The first request with `lose-reply` in it reaches the daemon and gets
no answer, and the first with `busy-` gets 429. `GET /faults` counts what it has done.
"""

import asyncio
import json
import sys
from asyncio import StreamReader, StreamWriter
from contextlib import suppress

faults: dict[str, int] = {"cuts": 0, "lost": 0, "busy": 0}


def reply(status: str, body: object) -> bytes:
    text = json.dumps(body)
    head = f"HTTP/1.1 {status}\r\nRetry-After: 1\r\nConnection: close\r\nContent-Length: {len(text)}"
    return f"{head}\r\n\r\n{text}".encode()


async def serve(from_client: StreamReader, to_client: StreamWriter) -> None:
    from_daemon, to_daemon = await asyncio.open_connection("127.0.0.1", int(sys.argv[2]))
    loses_reply = False

    async def pass_requests() -> None:
        nonlocal loses_reply
        while piece := await from_client.read(1 << 16):
            if piece.startswith(b"GET /faults"):
                to_client.write(reply("200 OK", faults))
            elif b"busy-" in piece and not faults["busy"]:
                faults["busy"] += 1
                to_client.write(reply("429 Too Many Requests", {"error": "busy"}))
            else:
                if b"lose-reply" in piece and not faults["lost"]:
                    faults["lost"] += 1
                    loses_reply = True
                to_daemon.write(piece)
        to_daemon.close()

    requests = asyncio.create_task(pass_requests())
    allowance = 500_000
    with suppress(ConnectionError):
        while (piece := await from_daemon.read(min(allowance, 1 << 16))) and not loses_reply:
            to_client.write(piece)
            await to_client.drain()
            allowance -= len(piece)
    faults["cuts"] += allowance == 0
    requests.cancel()
    to_client.close()
    to_daemon.close()


async def main() -> None:
    server = await asyncio.start_server(serve, "127.0.0.1", int(sys.argv[1]))
    await server.serve_forever()


asyncio.run(main())
