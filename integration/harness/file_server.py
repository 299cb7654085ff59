"""Serves the current folder to any origin: file_server.py HTTP_PORT HTTPS_PORT."""

import ssl
import sys
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread


class Handler(SimpleHTTPRequestHandler):
    def end_headers(self):
        self.send_header("Access-Control-Allow-Origin", "*")
        super().end_headers()


plain = ThreadingHTTPServer(("", int(sys.argv[1])), Handler)
Thread(target=plain.serve_forever, daemon=True).start()

context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("a.test.pem", "a.test.key")
secure = ThreadingHTTPServer(("", int(sys.argv[2])), Handler)
secure.socket = context.wrap_socket(secure.socket, server_side=True, do_handshake_on_connect=False)
secure.serve_forever()
