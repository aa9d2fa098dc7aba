"""One side of the speed comparison, in a process of its own. Prints its figures as JSON."""

import json
import re
import sys
import time
from itertools import cycle
from pathlib import Path

from benchmarks import data
from benchmarks.report import milliseconds, p50, p95

BUDGET = 2000
OTHERS_EVENTS = 100_000
ANSWER, FLOOR = "answer p50 (ms)", "embedding the query alone, p50 (ms)"


class Ours:
    def __init__(self, folder):
        from contextmode import Engine

        self.engine = Engine.open(folder)

    def add(self, user, session, message):
        self.engine.session(f"{user}/{session}", user=user).add(**message)

    def answer(self, user, question, session="new"):
        chat = self.engine.session(f"{user}/{session}", user=user)
        context = chat.context(question, max_tokens=BUDGET)
        if context.degraded:
            raise RuntimeError(f"degraded: {context.degraded}")

    def settle(self):
        self.engine.settle()

    def crowd(self):
        """Its folder comes filled."""

    def floor(self, questions):
        from contextmode.retrieval.encoder.loader import Encoder

        settings = self.engine.settings
        encoder = Encoder(settings.model, settings.cache_dir.resolve(), settings.device)
        return {FLOOR: p50(milliseconds(encoder.embed_query, questions))}


class Theirs:
    def __init__(self, folder):
        from benchmarks.peer import Mem0

        self.peer = Mem0(folder)

    def add(self, user, session, message):
        self.peer.add(user, message)

    def answer(self, user, question, session="new"):
        self.peer.search(user, question)

    def settle(self):
        """mem0 has indexed a turn by the time that `add` returns."""

    def crowd(self):
        self.peer.add_synthetic(OTHERS_EVENTS)

    def floor(self, _):
        return {}


def conversations():
    histories = data.rows("recall/locomo")[:2]
    turns = [(history["id"], *turn) for history in histories for turn in data.turns(history)]
    return turns, [
        (history["id"], q["text"]) for history in histories for q in history["questions"]
    ]


def measure(side):
    turns, asked = conversations()
    side.settle()
    start = time.perf_counter()
    adds = milliseconds(lambda turn: side.add(*turn), turns)
    side.settle()
    indexed = time.perf_counter() - start
    answers = milliseconds(lambda question: side.answer(*question), asked)
    floor = side.floor([question for _, question in asked])
    after_add = []
    # Long enough for background work to run many times, however long it waits to gather.
    for number, (turn, (user, question)) in enumerate(zip(turns, cycle(asked))):
        side.add(user, "live", turn[2] | {"id": f"live-{number}"})
        after_add += milliseconds(
            lambda text, user=user: side.answer(user, text, "live"), [question + " "]
        )
    side.settle()
    return floor | {
        ANSWER: p50(answers),
        "answer straight after an add, p95 (ms)": p95(after_add),
        "add p50 (ms)": p50(adds),
        f"{len(turns)} turns added and indexed (s)": indexed,
        "peak memory (MB)": peak_megabytes(),
    }


def measure_in_a_crowd(side):
    turns, asked = conversations()
    side.crowd()
    for turn in turns:
        side.add(*turn)
    side.settle()
    return p50(milliseconds(lambda question: side.answer(*question), asked))


def peak_megabytes():
    # Not getrusage, whose peak a process inherits from the one that started it.
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


if __name__ == "__main__":
    name, folder, data_folder, *task = sys.argv[1:]
    data.folder = Path(data_folder)
    contender = {"contextmode": Ours, "mem0": Theirs}[name](folder)
    if task == ["--crowded"]:
        print(json.dumps(measure_in_a_crowd(contender)))
    elif task:
        contender.answer(*task)
        print(json.dumps(time.time()))
    else:
        print(json.dumps(measure(contender)))
