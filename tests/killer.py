"""`killer.py FOLDER KILLS`: kill a writing engine again and again, and print what it acknowledged.

Each engine is forked from this process, which has the imports and the model ready, so that a kill
can fall anywhere in its work rather than in its start.
"""

import itertools
import os
import random
import signal
import sys
import time
from pathlib import Path

import chromadb  # noqa: F401

from contextmode import Engine
from contextmode.retrieval.encoder.loader import Encoder
from contextmode.settings import load_settings


def write(folder, life):
    engine = Engine.open(folder)
    for number in itertools.count():
        chat = engine.session(f"session-{number % 3}", user=f"user-{number % 3}")
        id = f"{life}-{number}"
        # A batch, to be stored whole or not at all.
        chat.extend(
            {"id": f"{id}-{role}", "role": role, "content": f"My order is A-{life:03}{number:03}."}
            for role in ("user", "assistant")
        )
        os.write(1, f"{id}\n".encode())
        time.sleep(0.02)


folder, kills = Path(sys.argv[1]), int(sys.argv[2])
settings = load_settings(folder, {})
model = Encoder(settings.model, settings.cache_dir, "cpu").wait()
with Engine.open(folder) as engine:
    engine.session("warm").add("system", "Loads the token table.")
moments = random.Random(1)
for life in range(kills):
    if not (child := os.fork()):
        try:
            write(folder, life)
        finally:
            os._exit(1)
    time.sleep(moments.uniform(0.01, 0.4))
    os.kill(child, signal.SIGKILL)
    if not os.WIFSIGNALED(os.waitpid(child, 0)[1]):
        sys.exit(f"engine {life} failed by itself")
