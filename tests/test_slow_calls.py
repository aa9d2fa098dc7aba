"""Calls that wait, however many, leave a server free for quick ones."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import pytest
from stand_in import StandInModel
from support import serving

MANY = 40  # more than any pool has threads
HELLO = {"user": "ana", "events": [{"role": "user", "content": "Hello"}]}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slow")
    with StandInModel() as model, serving(folder, CONTEXTMODE_LLM_URL=model.url) as (_, http):
        model.reply = lambda _: "{}"
        http.post("/v1/documents", json={"text": "Refunds take five days."}).raise_for_status()
        http.post("/v1/sessions/quick/events", json=HELLO).raise_for_status()
        http.post("/v1/settle")
        yield http, model, folder


def answered(http, method, path, body=None):
    return http.request(method, path, json=body, timeout=15).is_success


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", "/v1/ask", {"question": "How long do refunds take?"}),
        ("GET", "/v1/doctor", None),
        ("POST", "/v1/settle", None),
    ],
)
def test_quick_calls_go_on_while_many_wait_for_the_model(server, user, method, path, body):
    http, model, _ = server
    reached, released = threading.Event(), threading.Event()
    model.reply = lambda _: (reached.set(), released.wait(60), "{}")[-1]
    if path == "/v1/settle":  # which waits for the model to read this
        said = [{"role": "user", "content": "My name is Ana, and I live in Lisbon."}]
        http.post(f"/v1/sessions/{user}/events", json={"user": user, "events": said})
    with ThreadPoolExecutor(MANY) as pool:
        slow = [pool.submit(http.request, method, path, json=body) for _ in range(MANY)]
        try:
            assert reached.wait(30)
            wait(slow, timeout=0.5)  # for the rest to arrive
            assert answered(http, "GET", "/healthz")
            assert answered(http, "POST", "/v1/sessions/quick/events", HELLO)
            assert answered(http, "POST", "/v1/sessions/quick/context", {"input": "Refunds?"})
            assert not any(call.done() for call in slow)
        finally:
            released.set()
        assert all(call.result().is_success for call in slow)


def test_health_is_told_while_every_reader_waits(server, user):
    """A prompt for a new session stores that session, and so waits for other writers."""
    http, _, folder = server
    with (
        ThreadPoolExecutor(MANY) as pool,
        closing(sqlite3.connect(folder / "contextmode.db", timeout=30)) as blocker,
    ):
        blocker.execute("BEGIN IMMEDIATE")
        paths = (f"/v1/sessions/{user}-{number}/context" for number in range(MANY))
        slow = [pool.submit(http.post, path, json={"input": "Hello"}) for path in paths]
        wait(slow, timeout=0.5)
        assert answered(http, "GET", "/healthz")
        blocker.rollback()
        assert all(call.result().is_success for call in slow)


@pytest.mark.parametrize(
    ("path", "sent"),
    [
        ("/v1/documents/upload", {"files": {"file": ("hours.md", b"We open at nine.")}}),
        ("/v1/documents", {"json": {"text": "We close at five." + " " * 300_000}}),
    ],
)
def test_writers_stay_free_while_uploads_and_large_bodies_wait(server, path, sent):
    http, _, folder = server
    with (
        ThreadPoolExecutor(MANY) as pool,
        closing(sqlite3.connect(folder / "contextmode.db", timeout=30)) as blocker,
    ):
        blocker.execute("BEGIN IMMEDIATE")
        slow = [pool.submit(http.post, path, **sent) for _ in range(12)]
        wait(slow, timeout=0.5)
        assert answered(http, "POST", "/v1/sessions/quick", {})  # as stored, so it needs no lock
        blocker.rollback()
        assert all(call.result().is_success for call in slow)
