"""A scripted model on loopback, which has Codex run one shell command."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Model(ThreadingHTTPServer):
    def __init__(self, command):
        super().__init__(("127.0.0.1", 0), Handler)
        self.command, self.keys = command, set()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.keys.add(self.headers["authorization"])
        if b'"custom_tool_call_output"' in self.body():
            text = {"type": "output_text", "text": "Done."}
            item = {"type": "message", "id": "end", "role": "assistant", "content": [text]}
        else:
            call = json.dumps({"cmd": self.server.command, "yield_time_ms": 30000})
            item = {"type": "custom_tool_call", "id": "call", "call_id": "call", "name": "exec"}
            item["input"] = (
                f'// @exec: {{"yield_time_ms": 120000}}\ntext(await tools.exec_command({call}));'
            )
        usage = {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10}
        response = {"id": item["id"], "usage": usage}
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for event in [
            {"type": "response.created", "response": response},
            {"type": "response.output_item.done", "output_index": 0, "item": item},
            {"type": "response.completed", "response": response},
        ]:
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    def body(self):
        if length := self.headers["content-length"]:
            return self.rfile.read(int(length))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def log_message(self, *_):
        pass
