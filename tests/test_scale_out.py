"""Several engines on one PostgreSQL database and one Chroma server."""

import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import create_engine
from support import ABOUT_THE_DOG, BEAGLE, SMALL_TALK, chatter, run_cli, say, serving, variables

from contextmode import Engine, InvalidInputError, LimitError, StoreError, UnavailableError
from contextmode.memory.storage import tables


@pytest.fixture
def pair(tmp_path, on_servers):
    with ThreadPoolExecutor(2) as pool:  # so that both find the database empty
        one, other = pool.map(lambda _: Engine.open(tmp_path, **on_servers), range(2))
    with one, other:
        yield one, other


def test_a_change_through_one_is_in_the_next_prompt_of_the_other(pair):
    one, other = pair

    def prompt(input):
        return other.session("chat", user="ana").context(input).text

    assert "beagle" not in prompt("Hello")
    event = one.session("chat").add("user", "My locker is heron-4471.")
    assert "heron-4471" in prompt("Hello")
    one.forget(session="chat", event=event.id)
    assert "heron-4471" not in prompt("Hello")
    one.session("earlier", user="ana").add("user", BEAGLE)
    one.documents.add_text("Refunds take 30 days.", id="policy")
    other.settle()
    assert BEAGLE in prompt(ABOUT_THE_DOG)
    assert "30 days" in prompt("How long do refunds take?")
    one.documents.add_text("Refunds take 14 days.", id="policy")
    assert "30 days" not in prompt("How long do refunds take?")
    one.forget(user="ana")
    assert BEAGLE not in prompt("The beagle?")


def test_credibility_learned_through_one_holds_for_the_other(pair):
    one, other = pair
    for subject in ("first", "second"):
        one.facts.add("colour", "red", subject=subject, source="good")
        one.facts.add("colour", "blue", subject=subject, source="poor")
    assert other.facts.get("colour", subject="second").value == "blue"
    one.facts.resolve("colour", "red", subject="first")
    assert other.facts.get("colour", subject="second").value == "red"


def test_writers_on_both_lose_and_double_nothing(pair):
    def write(number):
        engine = pair[number % 2]
        for turn in range(12):
            visitor = engine.session(f"visitor-{turn}")
            visitor.add("user", f"{number} came by.")
            if number == turn % 6:
                visitor.identify("ana")
            engine.session("shared", user="ana").add("user", f"Order A-{1000 + turn}", id=str(turn))
            engine.group("team").set("count", number)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(write, range(6)))
    engine = pair[0]
    engine.settle()
    assert [event.position for event in engine.session("shared").events()] == list(range(1, 13))
    assert sorted(each.events for each in engine.sessions(user="ana")) == [6] * 12 + [12]
    assert len(engine.facts.history("order_id", user="ana")) == 12
    assert engine.group("team").get("count").version == 72
    health = engine.health()
    assert (health.backlog, health.failed_jobs, health.unindexed) == (0, 0, 0)


def test_a_job_is_leased_to_one_worker_and_outlives_it(tmp_path, on_servers, model):
    settings, asked, killed = (
        on_servers | {"llm_url": model.url},
        threading.Event(),
        threading.Event(),
    )

    def reply(_):
        asked.set()
        killed.wait(60)
        return '{"facts": [{"key": "note", "value": "has a dog", "quote": "adopted a beagle"}]}'

    model.reply = reply
    program = f"""
from contextmode import Engine
engine = Engine.open({str(tmp_path)!r}, **{settings})
engine.session("one", user="ana").add("user", {BEAGLE!r})
engine.settle()
"""
    with subprocess.Popen([sys.executable, "-c", program]) as worker:
        assert asked.wait(60)
        with Engine.open(tmp_path, **settings) as engine:
            settling = threading.Thread(target=engine.settle)
            settling.start()
            settling.join(1)
            assert (settling.is_alive(), len(model.requests)) == (True, 1)
            worker.send_signal(signal.SIGKILL)
            worker.wait()
            killed.set()
            settling.join()
            assert len(model.requests) == 2
            assert "has a dog" in engine.profile("ana").values["note"]


def test_workers_share_the_store_and_stop_together(tmp_path, on_servers):
    with serving(tmp_path, "--workers", "2", **variables(on_servers)) as (process, http):
        alone = {"connection": "close"}  # so that either worker may get the next request
        for number in range(30):
            events = {"user": "ana", "events": [{"role": "user", "content": f"Turn {number}."}]}
            http.post("/v1/sessions/one/events", json=events, headers=alone).raise_for_status()
            context = http.post("/v1/sessions/one/context", json={}, headers=alone).json()
            assert context["messages"][-1]["content"].endswith(f"Turn {number}.")
        process.terminate()
        assert process.wait(60) == 0
        with pytest.raises(httpx.ConnectError):
            http.get("/healthz")


def test_embedded_chroma_is_not_shared_through_postgresql(tmp_path, on_servers):
    database = {"database_url": on_servers["database_url"]}
    assert "chroma_url" in run_cli("serve", "--workers", "2", "--data", tmp_path).stderr
    with Engine.open(tmp_path / "one", **database) as engine:
        say(engine.session("one", user="ana"), *SMALL_TALK, BEAGLE)
        engine.settle()
        for settings in (database, on_servers):
            with pytest.raises(StoreError, match="chroma_url"):
                Engine.open(tmp_path / "other", **settings)
    with Engine.open(tmp_path / "other", **on_servers) as engine:  # the vectors follow
        engine.settle()
        assert engine.search(ABOUT_THE_DOG, user="ana")[0].text == BEAGLE


def test_the_model_is_not_changed_under_other_workers(tmp_path, pair, on_servers):
    (tmp_path / "model").mkdir()
    with pytest.raises(StoreError, match="stop them all"):
        Engine.open(tmp_path, model=tmp_path / "model", cache_dir=tmp_path, **on_servers)


def test_stores_on_one_chroma_server_keep_apart(tmp_path, pair, postgres, chroma):
    say(pair[0].session("one", user="ana"), BEAGLE, *chatter(2))
    pair[0].settle()
    with Engine.open(
        tmp_path, database_url=postgres.new_database(), chroma_url=chroma.url
    ) as other:
        say(other.session("one", user="ana"), *chatter(2), BEAGLE)
        other.settle()
        for engine in (other, pair[1]):
            assert engine.search(ABOUT_THE_DOG, user="ana")[0].text == BEAGLE


def test_the_migrations_build_the_tables(pair, on_servers):
    with create_engine(on_servers["database_url"]).connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.Row.metadata) == []
    with pytest.raises(LimitError, match="2,700 bytes"):
        pair[0].documents.add_text(
            "Hello", id="".join(chr(0x4E00 + n * 7919 % 20000) for n in range(2000))
        )


def test_a_wrong_address_is_named_without_its_password(tmp_path, postgres):
    with pytest.raises(InvalidInputError, match="database_url"):
        Engine.open(tmp_path, database_url="mysql://app:hunter2@127.0.0.1/memory")
    with pytest.raises(UnavailableError, match="does not exist") as raised:
        Engine.open(tmp_path, database_url=f"postgresql://app:hunter2@127.0.0.1:{postgres.port}/x")
    assert "hunter2" not in str(raised.value)
