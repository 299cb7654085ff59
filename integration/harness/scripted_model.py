"""scripted_model.py PORT COMMAND...: answers as Anthropic's API does, with a call of `execute` for each command."""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

commands: list[str] = sys.argv[2:]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        print(request["messages"][-1], file=sys.stderr)
        block: dict[str, object] = {"type": "text", "text": "Done."}
        if commands:
            arguments = {"command": commands.pop(0)}
            block = {"type": "tool_use", "id": f"call{len(commands)}", "name": "execute", "input": arguments}
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"m{len(request['messages'])}", "type": "message", "role": "assistant", "usage": usage}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({**message, "model": request["model"], "content": [block]}).encode())


HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
