"""A large collection against a small one, and where ingesting spends its time."""

import random
import threading
import time
from itertools import pairwise

from benchmarks import data
from benchmarks.report import header, milliseconds, p50, row
from contextmode import Policy
from contextmode.retrieval.encoder.onnx_model import OnnxModel


def run():
    data.cache_model()
    header("Measure", "Result")
    row("Ingesting CMRC: the share of the time that the encoder runs", _encoder_share())
    small, large = _passages()
    row(
        "context() over 1,000 / 100,000 passages (ms)",
        f"{small:.2f} / {large:.2f} = {large / small:.2f}x",
    )


def _encoder_share():
    """Of the time from the first document to `settle`, that in which a model run is under way."""
    embed, changes, lock = OnnxModel.embed, [], threading.Lock()

    def timed(model, texts, **options):
        with lock:
            changes.append((time.perf_counter(), 1))
        vectors = embed(model, texts, **options)
        with lock:
            changes.append((time.perf_counter(), -1))
        return vectors

    documents = data.rows("passages/cmrc.documents")
    with data.engine_with() as engine:
        OnnxModel.embed, start = timed, time.perf_counter()
        for each in documents:
            engine.documents.add_text(each["text"], id=each["id"], title=each["title"])
        engine.settle()
        OnnxModel.embed, total = embed, time.perf_counter() - start
    busy = running = 0
    for (at, change), (until, _) in pairwise(changes):
        running += change
        busy += (until - at) * (running > 0)
    return busy / total


def _passages():
    """Passages are ten words in a row from SciFact, short so that embedding them takes minutes."""
    words = " ".join(each["text"] for each in data.rows("passages/scifact.documents")).split()
    words = [word for word in words if word.isalpha()]
    rng = random.Random(0)
    questions = [question["text"] for question in data.rows("passages/scifact.questions")]
    with data.engine_with() as engine:
        for size in (1000, 100_000):
            for number in range(size // 100):
                starts = (rng.randrange(len(words) - 10) for _ in range(100))
                text = "\n\n".join(
                    f"# {n}\n\n{' '.join(words[at : at + 10])}" for n, at in enumerate(starts)
                )
                added = engine.documents.add_text(text, id=str(number), collection=str(size))
                if added.passages != 100:
                    raise RuntimeError(f"{added.passages} passages in place of 100")
        engine.settle()
        chats = [
            engine.session(size, policy=Policy(collections=[size])) for size in ("1000", "100000")
        ]
        pairs = [milliseconds(lambda chat, q=q: chat.context(q), chats) for q in questions]
    return [p50(times) for times in zip(*pairs, strict=True)]
