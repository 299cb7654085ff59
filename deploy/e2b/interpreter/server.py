"""Serves the routes of E2B's code interpreter on the sandbox's loopback. The daemon starts it, and checks who may call it."""

import errno
import json
import select
import sys
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from context import HOME, Context, Refusal

PORT = 49999
MAX_BODY_BYTES = 64 << 20
MAX_CONTEXTS = 32
DEFAULT_ID = "default"

contexts = {DEFAULT_ID: Context(HOME)}
contexts_lock = threading.Lock()


def check_language(language: str | None) -> None:
    if (language or "python").lower() not in ("python", "python3"):
        raise Refusal(f"sandbox-executor's interpreter has only Python: run {language} with commands.run")


def describe(context_id: str, context: Context) -> dict[str, str]:
    return {"id": context_id, "language": "python", "cwd": context.cwd}


def find(context_id: str) -> Context:
    if context := contexts.get(context_id):
        return context
    raise Refusal(f"context {context_id} not found", HTTPStatus.NOT_FOUND)


def add_context(cwd: str) -> dict[str, str]:
    context = Context(cwd)
    with contexts_lock:
        if len(contexts) >= MAX_CONTEXTS:
            raise Refusal(f"this sandbox already has {MAX_CONTEXTS} contexts: remove one")
        contexts[context.id] = context
    try:
        context.restart()
    except Refusal:
        del contexts[context.id]
        raise
    return describe(context.id, context)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        self.answer()

    do_POST = do_DELETE = do_GET

    def answer(self) -> None:
        try:
            self.route(self.read_body())
        except Refusal as refusal:
            self.reply(str(refusal).encode(), "text/plain; charset=utf-8", refusal.status)
        except ConnectionError:
            self.close_connection = True

    def read_body(self) -> dict[str, Any]:
        length = int(self.headers.get("Content-Length", 0))
        if length > MAX_BODY_BYTES:
            raise Refusal("the body has over 64 MiB: write the data to a file")
        try:
            return dict(json.loads(self.rfile.read(length) or "{}"))
        except (TypeError, ValueError) as error:
            raise Refusal(f"invalid json body: {error}") from error

    def route(self, body: dict[str, Any]) -> None:
        check_language(body.get("language"))
        match [self.command, *self.path.strip("/").split("/")]:
            case ["POST", "execute"]:
                context = find(body.get("context_id") or DEFAULT_ID)
                self.stream(context, str(body.get("code", "")), body.get("env_vars") or {})
            case ["GET", "contexts"]:
                self.reply_json([describe(*item) for item in list(contexts.items())])
            case ["POST", "contexts"]:
                self.reply_json(add_context(body.get("cwd") or HOME))
            case ["POST", "contexts", context_id, "restart"]:
                find(context_id).restart()
                self.reply_json(None)
            case ["DELETE", "contexts", context_id]:
                context = find(context_id)
                if context_id != DEFAULT_ID:
                    contexts.pop(context_id, None)
                context.stop()
                self.reply_json(None)
            case ["GET", "health"]:
                self.reply_json("OK")
            case _:
                raise Refusal("route not found", HTTPStatus.NOT_FOUND)

    def reply_json(self, value: object) -> None:
        self.reply(json.dumps(value).encode(), "application/json", HTTPStatus.OK)

    def reply(self, body: bytes, media_type: str, status: HTTPStatus) -> None:
        self.send_response(status)
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def stream(self, context: Context, code: str, variables: dict[str, str]) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "application/jsonl")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()

        def send(output: dict[str, Any]) -> None:
            line = json.dumps(output).encode() + b"\n"
            self.wfile.write(b"%x\r\n%s\r\n" % (len(line), line))

        def has_left() -> bool:
            """A caller sends nothing more, so a connection that can be read has been closed."""
            readable, _, _ = select.select([self.connection], [], [], 0)
            return bool(readable)

        context.execute(code, variables, send, has_left)
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_: object) -> None:
        """Nobody reads this server's output."""


def main() -> None:
    ThreadingHTTPServer.request_queue_size = 128
    try:
        server = ThreadingHTTPServer(("127.0.0.1", PORT), Handler)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            sys.exit(0)
        raise
    server.serve_forever()


if __name__ == "__main__":
    main()
