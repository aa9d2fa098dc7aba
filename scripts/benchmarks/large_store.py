"""One user among a million events, and erasing a user among a hundred thousand."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from benchmarks import crowd, data
from benchmarks.report import header, milliseconds, p50, row
from contextmode import Engine

COLD_STARTS = 9


def run():
    data.cache_model()
    questions = [question["text"] for question in data.rows("recall/locomo")[-1]["questions"]]
    header("Measure", "Result")
    with crowd.store(1) as alone, crowd.store(10_000) as crowded:
        for name, measure in ("cold", _cold), ("warm", _warm):
            small, large = (
                p50(times) for times in zip(*measure([alone, crowded], questions), strict=True)
            )
            result = f"{small:.2f} / {large:.2f} = {large / small:.2f}x"
            row(f"context() alone / among 1,000,000 events, {name} (ms)", result)
    with crowd.store(1000) as folder, Engine.open(folder) as engine:
        _erase(engine, questions)


def _ask(engine, question, user=crowd.USER):
    context = engine.session(f"{user}/new", user=user).context(question, max_tokens=2000)
    if context.degraded:
        raise RuntimeError(f"degraded: {context.degraded}")


def _cold(folders, questions):
    """An engine's first prompt once its model has loaded: it opens Chroma and fills the caches."""

    def first(folder, question):
        with Engine.open(folder) as engine:
            engine.settle()
            return milliseconds(lambda text: _ask(engine, text), [question])[0]

    return [[first(folder, question) for folder in folders] for question in questions[:COLD_STARTS]]


def _warm(folders, questions):
    with ExitStack() as stack:
        engines = [stack.enter_context(Engine.open(folder)) for folder in folders]
        return [milliseconds(lambda engine, q=q: _ask(engine, q), engines) for q in questions]


def _erase(engine, questions):
    engine.settle()
    chat = engine.session("busy", user="2-first")
    for number in range(1, 901):  # opening a session is a write
        engine.session(f"{number}-first/new", user=f"{number}-first")
    calls = {
        "context()": lambda n: _ask(engine, questions[n % len(questions)], f"{1 + n % 900}-first"),
        "add()": lambda n: chat.add("user", f"This is message {n}."),
    }

    def keep_calling(call):
        taken = []
        while not purged:
            taken += milliseconds(call, [len(taken)])
            time.sleep(0.05)
        return taken

    purged = False
    with ThreadPoolExecutor() as pool:
        meanwhile = {name: pool.submit(keep_calling, call) for name, call in calls.items()}
        time.sleep(1)
        try:
            row(
                "forget() among 100,000 events (ms)",
                *milliseconds(lambda u: engine.forget(user=u), [crowd.USER]),
            )
            start = time.perf_counter()
            settling = pool.submit(engine.settle)  # it may go on for as long as the writes do
            while not settling.done() and (
                time.perf_counter() < start + 10 or engine.health().backlog > 3
            ):
                time.sleep(1)
            row("The purge, until the index is whole again (s)", time.perf_counter() - start)
        finally:
            purged = True
    for name, taken in meanwhile.items():
        times = taken.result()
        row(
            f"{name} meanwhile: calls, p50 / longest (ms)",
            f"{len(times)}, {p50(times):.1f} / {max(times):.0f}",
        )
