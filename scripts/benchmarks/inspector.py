"""What tracing costs a prompt, and how long the inspector's requests take on a large store."""

import statistics
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import httpx
from sqlalchemy import delete

from benchmarks import data
from benchmarks.report import header, milliseconds, p50, row
from contextmode import Engine
from contextmode.assembly.prompt import build_context
from contextmode.memory.storage.tables import jobs
from contextmode.memory.workers import Workers
from contextmode.settings import load_settings, opened_database

ROUNDS = 20
LONG_SESSION, SESSIONS, SESSION_EVENTS, USERS = 50_000, 5000, 10, 2500


def run():
    data.cache_model()
    _tracing()
    print()
    _pages()


def _tracing():
    """Each timed block ends with its traces written, so the writer's work counts in full."""
    history = data.rows("recall/locomo")[0]
    questions = [question["text"] for question in history["questions"]][:100]
    header("Budget", "context() without (ms)", "with tracing (ms)", "Cost")
    with data.engine_with([history]) as engine:
        chat = engine.session("asking", user=history["id"])

        def block(traced, budget, mark):
            bare = mock.patch("contextmode.session.traced_context", build_context)
            with nullcontext() if traced else bare:
                start = time.perf_counter()
                for question in questions:
                    # A new input each time, as a repeated one would skip the encoder.
                    chat.context(f"{question} {mark}", max_tokens=budget)
                engine._store.recorder.flush()
                return 1000 * (time.perf_counter() - start) / len(questions)

        block(True, 2000, "")
        marks = iter(range(100, 1000))
        for budget in (1000, 2000, 6800):
            orders = [(False, True), (True, False)] * (ROUNDS // 2)
            pairs = [{on: block(on, budget, next(marks)) for on in order} for order in orders]
            cost = statistics.median(pair[True] / pair[False] - 1 for pair in pairs)
            row(budget, *(p50([pair[on] for pair in pairs]) for on in (False, True)), f"{cost:.1%}")


def _pages():
    with tempfile.TemporaryDirectory() as folder:
        trace = _fill(Path(folder))
        with data.serving(folder) as url, httpx.Client(base_url=url, trust_env=False) as http:
            http.post("/v1/settle", timeout=120)
            header("Page, with 100,000 events", "First (ms)", "Then (ms)")
            for page, requests in _requests(trace).items():
                first, *later = milliseconds(lambda each: _send(http, each), [requests] * 8)
                row(page, f"{first:.0f}", f"{p50(later):.0f}")


def _send(http, requests):
    """One after another, though a page sends them at once."""
    for path, *body in requests:
        answer = http.post(path, json=body[0], timeout=60) if body else http.get(path, timeout=60)
        answer.raise_for_status()


def _requests(trace):
    def read(*paths):
        return [[path if path.startswith("/") else f"/v1/inspect/{path}"] for path in paths]

    def tried(session):
        asked = {"session": session, "input": "What did she paint?"}
        return [*read("policies", "users", "sessions"), ["/v1/inspect/playground", asked]]

    return {
        "Overview": read("overview?hours=720", "traces", "/v1/jobs", "/healthz"),
        "Sessions": read("sessions"),
        "Users": read("users"),
        "Find": read("users?search=999", "sessions?search=999"),
        "A session of 50,000, newest": read("timeline?session=long", "traces?session=long"),
        "The same, oldest": read("timeline?session=long&next=41", "traces?session=long"),
        "Trace": read(f"trace?id={trace}"),
        "User": read(
            "/v1/facts/profile?user=7", "/v1/conflicts?user=7", "/v1/fields", "sessions?user=7"
        ),
        "Conflicts": read("/v1/conflicts?limit=26", "/v1/sources"),
        "Documents": read("collections", "documents", "chunks?id=7"),
        "Playground": tried("7"),
        "Playground, the session of 50,000": tried("long"),
        "/metrics": read("/metrics"),
    }


def _fill(folder):
    """With no background work: embedding it all would take minutes, and pages read no vectors."""
    said = [message["content"] for _, message in data.turns(data.rows("recall/locomo")[0])]

    def turns(first, count):
        return [
            {"role": ("user", "assistant")[number % 2], "content": said[number % len(said)]}
            for number in range(first, first + count)
        ]

    idle = mock.patch.multiple(Workers, start=mock.DEFAULT, join=mock.DEFAULT)
    with idle, Engine.open(folder) as engine:
        for first in range(0, LONG_SESSION, 10_000):
            engine.session("long", user="talker").extend(turns(first, 10_000))
        for number in range(SESSIONS):
            chat = engine.session(str(number), user=str(number % USERS), defer=True)
            chat.extend(turns(number * SESSION_EVENTS, SESSION_EVENTS))
            chat.context("Hello")
        for number in range(200):
            engine.documents.add_text("\n\n".join(said[number : number + 40]), id=str(number))
            engine.facts.add("membership", "silver", user=str(number), source="crm")
            engine.facts.add("membership", "gold", user=str(number))
        traces = [engine.session("long").context(text).trace_id for text in said[:60]]
    with (
        opened_database(folder, load_settings(folder, {})) as database,
        database.writing() as connection,
    ):
        connection.execute(delete(jobs))
    return traces[-1]
