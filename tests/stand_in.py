"""A chat model's endpoint on loopback, whose replies a test scripts."""

import json
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class StandInModel:
    """`reply` takes the request's body, and gives text, a message, a status and a message, or an
    iterator of the choices to stream."""

    def __init__(self):
        self.requests = []
        self.headers = []
        self.reply = lambda _: (500, "no reply was scripted")
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def asked_to(self, verb):
        """The requests whose instructions begin with this word."""
        return [r for r in self.requests if r["messages"][0]["content"].startswith(verb)]


class _Server(ThreadingHTTPServer):
    request_queue_size = 512


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        model = self.server.model
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        model.requests.append(request)
        model.headers.append(str(self.headers))
        reply = model.reply(request)
        if isinstance(reply, Iterator):
            return self._stream(reply)
        if isinstance(reply, tuple):
            status, body = reply[0], {"error": {"message": reply[1]}}
        else:
            message = {"content": reply} if isinstance(reply, str) else reply
            choice = {
                "index": 0,
                "finish_reason": "stop",
                "message": {"role": "assistant"} | message,
            }
            status, body = 200, {"choices": [choice], "usage": {"completion_tokens": 900_000}}
        self._send(status, body)

    def do_GET(self):
        self._send(200, {"object": "list", "data": [{"id": "small", "object": "model"}]})

    def _stream(self, choices):
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for choice in choices:
            self.wfile.write(
                f"data: {json.dumps({'choices': [{'index': 0} | choice]})}\n\n".encode()
            )
            if choice.get("finish_reason"):
                self.wfile.write(b"data: [DONE]\n\n")

    def _send(self, status, body):
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass
