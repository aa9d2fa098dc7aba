"""The evaluation data, which lives outside the project, and stores filled from it."""

import gzip
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

COMMAND = [sys.executable, "-m", "contextmode"]

folder = Path(__file__).resolve().parents[3] / "shared" / "data"
kept = None  # a folder in which large stores stay between runs


def rows(name):
    with gzip.open(folder / f"{name}.jsonl.gz", "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def turns(history):
    """Every message of a history, with its session's id and time."""
    return [
        (session["id"], message | {"at": session["at"]})
        for session in history["sessions"]
        for message in session["messages"]
    ]


def remember(engine, history):
    for session in history["sessions"]:
        chat = engine.session(f"{history['id']}/{session['id']}", user=history["id"])
        chat.extend(message | {"at": session["at"]} for message in session["messages"])
        chat.end()


@contextmanager
def serving(path, *options, **environment):
    """The URL of a server on a free loopback port."""
    command = [*COMMAND, "serve", "--data", path, "--port", "0", *options]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=os.environ | environment
    ) as server:
        try:
            url = re.search(r"http://\S+", server.stderr.readline())[0]
            threading.Thread(
                target=sys.stderr.writelines, args=[server.stderr], daemon=True
            ).start()
            yield url
        finally:
            server.terminate()


@contextmanager
def engine_with(histories=(), **settings):
    """A settled engine in which each history is one user's, with every session ended."""
    from contextmode import Engine

    with tempfile.TemporaryDirectory() as path, Engine.open(path, **settings) as engine:
        for history in histories:
            remember(engine, history)
        engine.settle()
        yield engine


def cache_model():
    """Download and export the encoder now, so that no timing includes it."""
    with engine_with():
        pass
