"""An API over TLS. It notes each request in the file `requests`, and never sends a key back."""

import base64
import hashlib
import socketserver
import ssl
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WEBSOCKET_GUID: str = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
first_part_seen = threading.Event()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def key(self) -> str:
        scheme, _, rest = self.headers.get("Authorization", "").partition(" ")
        return base64.b64decode(rest).decode() if scheme == "Basic" else rest or self.headers.get("X-Api-Key", "")

    def reply(self, body: str, status: int = 200, **headers: str) -> None:
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), "Access-Control-Allow-Origin": "*", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body.encode())

    def body(self) -> bytes:
        if "Content-Length" in self.headers:
            return self.rfile.read(int(self.headers["Content-Length"]))
        chunks = b""
        while chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
            chunks += chunk
        return chunks

    def stream(self) -> None:
        """The second part waits until the client has asked for /seen."""
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.wfile.write(b"6\r\nfirst\n\r\n")
        if first_part_seen.wait(60):
            self.wfile.write(b"7\r\nsecond\n\r\n")
        first_part_seen.clear()
        self.wfile.write(b"0\r\n\r\n")

    def echo_one_frame(self) -> None:
        digest = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + WEBSOCKET_GUID).encode()).digest()
        self.send_response(101)
        self.send_header("Connection", "Upgrade")
        self.send_header("Upgrade", "websocket")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(digest).decode())
        self.end_headers()
        length = self.rfile.read(2)[1] & 127
        mask = self.rfile.read(4)
        text = bytes(byte ^ mask[index % 4] for index, byte in enumerate(self.rfile.read(length)))
        self.wfile.write(bytes([0x81, length]) + text)
        self.close_connection = True

    def do_GET(self) -> None:
        with open("requests", "a") as notes:
            notes.write(f"{self.command} {self.headers.get('Host', '').split(':')[0]}{self.path} {self.key()}\n")
        path, _, query = self.path.partition("?")
        if path == "/stream":
            self.stream()
        elif path == "/socket":
            self.echo_one_frame()
        elif path == "/redirect":
            self.reply("", 307, Location=query)
        elif path == "/upload":
            self.reply(hashlib.sha256(self.body()).hexdigest())
        elif path == "/silent":
            self.rfile.read()
        elif path == "/port":
            self.reply(f"{self.client_address[1]}\n", Connection=query or "keep-alive")
        else:
            if path == "/seen":
                first_part_seen.set()
            self.reply("ok")

    def do_OPTIONS(self) -> None:
        self.reply("", **{"Access-Control-Allow-Headers": "*"})

    do_HEAD = do_POST = do_PUT = do_DELETE = do_GET


context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("cert.pem", "key.pem")
server: socketserver.TCPServer = ThreadingHTTPServer(("0.0.0.0", int(sys.argv[1])), Handler)
server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
server.serve_forever()
