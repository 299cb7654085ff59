"""Serves the repositories in the working folder to the login user:sesame alone, over TLS if it is given a certificate."""

import base64
import os
import shutil
import ssl
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

LOGIN: str = "Basic " + base64.b64encode(b"user:sesame").decode()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.headers["Authorization"] != LOGIN:
            self.send_error(403)
            return
        path, _, query = self.path.partition("?")
        variables: dict[str, str] = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": os.getcwd(),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "user",
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
            "HTTP_GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
        }
        pipe = subprocess.PIPE
        with subprocess.Popen(["git", "http-backend"], env=variables, stdin=pipe, stdout=pipe) as backend:
            backend.stdin.write(self.rfile.read(int(self.headers.get("Content-Length", 0))))
            backend.stdin.close()
            first = backend.stdout.readline()
            is_status = first.startswith(b"Status:")
            self.wfile.write(b"HTTP/1.0" + first[7:] if is_status else b"HTTP/1.0 200 OK\r\n" + first)
            shutil.copyfileobj(backend.stdout, self.wfile)

    def finish(self) -> None:
        """A reply here has no length, so git needs TLS's last message to know that it is whole."""
        super().finish()
        if isinstance(self.connection, ssl.SSLSocket):
            self.connection.unwrap()

    do_POST = do_GET


server = ThreadingHTTPServer(("0.0.0.0", int(sys.argv[1])), Handler)
if sys.argv[2:]:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*sys.argv[2:])
    server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
server.serve_forever()
