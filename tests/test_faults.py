import resource
import shutil
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, suppress

import pytest
from servers import Chroma, Postgres
from support import (
    BEAGLE,
    ROOT,
    SMALL_TALK,
    assert_recalls_by_vector,
    run_cli,
    say,
    serving,
)

from contextmode import Client, Engine, UnavailableError


def test_a_hundred_kills_lose_and_double_nothing(tmp_path):
    command = [sys.executable, ROOT / "tests" / "killer.py", tmp_path, "100"]
    acknowledged = subprocess.run(
        command, stdout=subprocess.PIPE, text=True, check=True
    ).stdout.split()
    assert len({id.partition("-")[0] for id in acknowledged}) > 20
    with Engine.open(tmp_path) as engine:
        engine.settle()
        stored = []
        for number in range(3):
            events = engine.session(f"session-{number}").events()
            assert [event.role for event in events] == ["user", "assistant"] * (len(events) // 2)
            stored += [event.id.removesuffix("-user") for event in events[::2]]
            facts = engine.facts.history("order_id", user=f"user-{number}")
            assert sorted(fact.event for fact in facts) == sorted(e.id for e in events[::2])
        assert len(set(stored)) == len(stored)
        assert set(acknowledged) <= set(stored)
        health = engine.health()
        assert (health.status, health.failed_jobs, health.unindexed) == ("ok", 0, 0)


def test_a_full_disk_refuses_writes_and_recovers(tmp_path):
    with serving(tmp_path) as (process, http), Client(str(http.base_url)) as engine:
        chat = engine.session("one", user="ana")
        acknowledged = say(chat, *SMALL_TALK, BEAGLE)
        engine.settle()
        _, usual = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (1_000_000, usual))
        with pytest.raises(UnavailableError, match="database failed"):
            for number in range(1000):
                acknowledged.append(chat.add("user", f"{number} {SMALL_TALK[0]}"))
        assert acknowledged[-1].content in chat.context().text
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (usual, usual))
        acknowledged.append(chat.add("user", "There is room again."))
        engine.settle()
        assert_recalls_by_vector(engine)
    with Engine.open(tmp_path) as engine:
        assert [e.id for e in engine.session("one").events()] == [e.id for e in acknowledged]


def test_chromas_folder_may_be_deleted_while_it_is_open(tmp_path):
    with Engine.open(tmp_path) as engine:
        say(engine.session("one", user="ana"), *SMALL_TALK)
        engine.settle()
        shutil.rmtree(tmp_path / "chroma")
        say(engine.session("two", user="ana"), BEAGLE)
        engine.settle()
        assert_recalls_by_vector(engine)
    with Engine.open(tmp_path) as engine:
        assert_recalls_by_vector(engine)


def test_a_restart_of_postgresql_loses_and_doubles_nothing(tmp_path, postgres, chroma):
    with (
        Postgres() as server,
        Engine.open(tmp_path, database_url=server.new_database(), chroma_url=chroma.url) as engine,
    ):
        chat, refused, going = (
            engine.session("one", user="ana"),
            threading.Event(),
            threading.Event(),
        )

        def write():
            for number in range(60):
                for _ in range(3000):
                    with suppress(UnavailableError):
                        chat.add("user", SMALL_TALK[number % 8], id=str(number))
                        break
                    refused.set()
                    threading.Event().wait(0.02)
                going.set()

        with ThreadPoolExecutor(1) as pool:
            writing = pool.submit(write)
            going.wait(60)
            server.kill()
            with pytest.raises(UnavailableError):
                chat.context("Hello")
            server.start()
            writing.result()
        assert refused.is_set()
        assert [event.id for event in chat.events()] == [str(number) for number in range(60)]
        say(engine.session("two", user="ana"), BEAGLE)
        engine.settle()
        assert_recalls_by_vector(engine)


@pytest.mark.parametrize("limit", [5, 20_000], ids=["large", "small"])
def test_a_chroma_server_may_come_back_empty(tmp_path, limit):
    with (
        Chroma() as server,
        Engine.open(tmp_path, chroma_url=server.url, exact_search_limit=limit) as engine,
    ):
        say(engine.session("one", user="ana"), BEAGLE, *SMALL_TALK)
        engine.settle()
        assert_recalls_by_vector(engine)
        server.kill()
        engine.session("two", user="ana").add("user", "My violin needs new strings.")
        engine.settle()
        context = engine.session("three", user="ana").context("The violin?")
        assert ("new strings" in context.text, context.degraded) == (True, ["vector_index"])
        shutil.rmtree(server.folder / "data")
        server.start()
        engine.settle()
        engine.search("Anything", user="ana")  # finds out what is lost
        engine.settle()
        assert_recalls_by_vector(engine)


def test_sigterm_finishes_the_request_in_hand(tmp_path, model):
    with serving(tmp_path, CONTEXTMODE_UPSTREAM_URL=model.url) as (process, http):

        def reply(_):
            process.terminate()
            threading.Event().wait(1)
            return "It was A-1042."

        model.reply = reply
        body = {"model": "small", "user": "ana", "messages": [{"role": "user", "content": "Hi"}]}
        assert "A-1042" in http.post("/v1/chat/completions", json=body).text
        assert process.wait(60) == 0
    with Engine.open(tmp_path) as engine:
        assert engine.sessions()[0].events == 2


def test_a_job_that_always_fails_is_parked_and_blocks_no_other(tmp_path, model):
    model.reply = lambda request: "no JSON" if "poison" in str(request) else '{"facts": []}'
    with Engine.open(tmp_path, llm_url=model.url) as engine:
        engine.session("bad", user="ana").add("user", "The poison is in the cupboard.")
        for _ in range(8):
            engine.settle()
        tried = len(model.requests)
        engine.session("good", user="ben").add("user", BEAGLE)
        engine.settle()
        assert ["beagle" in str(request) for request in model.requests[tried:]] == [True]
        (job,) = engine.jobs.report().failures
        assert (job.kind, job.parked, engine.health().parked_jobs) == ("read", True, 1)
        assert engine.for_tenant("other").jobs.report().failures == []
    assert "failed 6x, parked" in run_cli("jobs", "--data", tmp_path).stdout
    model.reply = lambda _: '{"facts": []}'
    with Engine.open(tmp_path, llm_url=model.url) as engine:
        assert engine.jobs.retry() == 1
        engine.settle()
        assert engine.jobs.report().failed == 0


def test_memory_levels_off_under_searches(tmp_path):
    """Apart from mapped files: each new word brings in a little more of the model's weights."""
    program = f"""
import re
from contextmode import Engine
with Engine.open({str(tmp_path)!r}) as engine:
    for user in range(200):
        engine.session(str(user), user=str(user)).add("user", f"Parcel {{user}} went astray.")
    engine.settle()
    for round in range(5):
        for number in range(2000):
            assert engine.search(f"{{round}}{{number}}", user=str(number % 200))
        print(re.search(r"RssAnon:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    first, *_, last = map(int, done.stdout.split())
    assert last - first < 10_000  # kB: a leak of 1.3 kB a search would show


def test_reads_go_on_while_many_writers_wait(tmp_path):
    with (
        serving(tmp_path) as (_, http),
        ThreadPoolExecutor(40) as pool,
        closing(sqlite3.connect(tmp_path / "contextmode.db")) as blocker,
    ):
        blocker.execute("BEGIN IMMEDIATE")
        writes = [pool.submit(http.post, f"/v1/sessions/{n}", json={}) for n in range(40)]
        wait(writes, timeout=1)
        assert http.get("/v1/sessions", timeout=10).json()["sessions"] == []
        blocker.rollback()
        assert {write.result().status_code for write in writes} == {200}
