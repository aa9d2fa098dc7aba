"""What the proxy adds before the first byte, against the library's own calls.

Both sides settle between exchanges, as they would while a person reads and types.
"""

import json
import tempfile
import threading
import time
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from benchmarks import data
from benchmarks.report import header, milliseconds, p50, row
from contextmode import Engine

OPEN_STREAMS = 200
ROUNDS = 8  # to a conversation, each of which resends its whole history


class _Upstream(BaseHTTPRequestHandler):
    """Answers at once. For the model `held`, it then keeps the stream open."""

    released = threading.Event()

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self._send({"delta": {"content": "I see."}})
        if request["model"] == "held":
            self.released.wait(300)
        self._send({"delta": {}, "finish_reason": "stop"})

    def _send(self, choice):
        self.wfile.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())

    def log_message(self, *_):
        pass


def run():
    history = data.rows("recall/locomo")[0]
    questions = [question["text"] for question in history["questions"]]
    upstream = ThreadingHTTPServer(("127.0.0.1", 0), _Upstream)
    threading.Thread(target=upstream.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{upstream.server_port}"
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        with Engine.open(folder) as engine:
            # Each measurement has a user of its own, so that none recalls another's questions.
            for user in ("library", "alone", "crowded"):
                data.remember(engine, history | {"id": user})
            engine.settle()
            library = p50(list(_library(engine, questions)))
        served = stack.enter_context(data.serving(folder, CONTEXTMODE_UPSTREAM_URL=url))
        http = stack.enter_context(httpx.Client(trust_env=False, timeout=60, limits=httpx.Limits()))
        stack.callback(_Upstream.released.set)
        direct = p50(list(_first_bytes(http, served, url, "nobody", questions)))
        alone = p50(list(_first_bytes(http, served, f"{served}/v1", "alone", questions))) - direct
        # Its own client, whose pool of 200 connections must not slow the one that is timed.
        crowd = stack.enter_context(
            httpx.Client(trust_env=False, timeout=60, limits=httpx.Limits())
        )
        for number in range(OPEN_STREAMS):
            body = {
                "model": "held",
                "user": str(number),
                "messages": [{"role": "user", "content": "Hi"}],
            }
            stack.enter_context(crowd.stream("POST", f"{served}/v1/chat/completions", json=body))
        http.post(f"{served}/v1/settle")
        crowded = (
            p50(list(_first_bytes(http, served, f"{served}/v1", "crowded", questions))) - direct
        )
        _Upstream.released.set()
    upstream.shutdown()
    header("Measure", "p50 (ms)", "Ratio")
    row("Library add() and context()", f"{library:.2f}", "")
    row("Added by the proxy", f"{alone:.2f}", f"{alone / library:.2f}x")
    row(
        f"The same among {OPEN_STREAMS} open streams", f"{crowded:.2f}", f"{crowded / library:.2f}x"
    )


def _library(engine, questions):
    for number, question in enumerate(questions):
        chat = engine.session(f"live/{number // ROUNDS}", user="library")
        yield from milliseconds(
            lambda text, c=chat: (c.add("user", text), c.context(max_tokens=3000)), [question]
        )
        chat.add("assistant", "I see.")
        engine.settle()


def _first_bytes(http, served, base, user, questions):
    messages = []
    for number, question in enumerate(questions):
        messages = [*(messages if number % ROUNDS else []), {"role": "user", "content": question}]
        body = {"model": "quick", "stream": True, "user": user, "messages": messages}
        start = time.perf_counter()
        with http.stream("POST", f"{base}/chat/completions", json=body) as response:
            chunks = response.raise_for_status().iter_bytes()
            next(chunks)
            yield 1000 * (time.perf_counter() - start)
            list(chunks)
        messages.append({"role": "assistant", "content": "I see."})
        http.post(f"{served}/v1/settle")
