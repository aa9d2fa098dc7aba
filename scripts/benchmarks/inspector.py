"""What tracing costs a prompt, and how long the inspector's requests take on a large store."""

import tempfile
from itertools import cycle
from pathlib import Path
from unittest import mock

import httpx
from sqlalchemy import delete

from benchmarks import data
from benchmarks.report import header, milliseconds, p50, row
from contextmode import Engine, session
from contextmode.assembly.prompt import build_context
from contextmode.memory.storage.tables import jobs
from contextmode.memory.workers import Workers
from contextmode.settings import load_settings, opened_database
from contextmode.tracing import traced_context

ROUNDS = 20
LONG_SESSION, SESSIONS, SESSION_EVENTS, USERS = 50_000, 5000, 10, 2500


def run():
    data.cache_model()
    _tracing()
    print()
    _pages()


def _tracing():
    """Calls with and without it alternate, and all the writing is charged to those with it."""
    history = data.rows("recall/locomo")[0]
    questions = [question["text"] for question in history["questions"]][:100]
    header("Budget", "context() without (ms)", "with tracing (ms)", "Cost", "Of that, writing")
    on_demand = mock.patch("contextmode.memory.traces.recorder._GATHER_SECONDS", 3600)
    with on_demand, data.engine_with([history]) as engine:
        chat, marks = engine.session("asking", user=history["id"]), cycle(range(100, 1000))

        def timed(build, question, budget):
            # A new input each time, as a repeated one would skip the encoder.
            input = f"{question} {next(marks)}"
            session.traced_context = build
            return milliseconds(lambda text: chat.context(text, max_tokens=budget), [input])[0]

        def one_round(budget, order):
            taken = dict.fromkeys(order, 0.0)
            for question in questions:
                for build in order:
                    taken[build] += timed(build, question, budget)
                order = order[::-1]
            (writing,) = milliseconds(lambda _: engine._store.recorder.flush(), [None])
            totals = (taken[build_context], taken[traced_context] + writing, writing)
            return [total / len(questions) for total in totals]

        orders = [(build_context, traced_context), (traced_context, build_context)]
        one_round(2000, orders[0])
        for budget in (1000, 2000, 6800):
            rounds = [one_round(budget, orders[number % 2]) for number in range(ROUNDS)]
            bare, traced, writing = map(p50, zip(*rounds, strict=True))
            cost = p50([on / off - 1 for off, on, _ in rounds])
            row(budget, bare, traced, f"{cost:.1%}", f"{writing / bare:.1%}")
        session.traced_context = traced_context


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
