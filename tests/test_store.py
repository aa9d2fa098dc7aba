import re
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import create_engine
from support import BEAGLE, SMALL_TALK, assert_recalls_by_vector, run_cli, say

from contextmode import Engine, InvalidInputError, Policy, StoreError
from contextmode.memory.storage import schema, tables
from contextmode.retrieval.chroma import Shelf
from contextmode.retrieval.chroma_embedded import EmbeddedChroma


def fill(folder, **settings):
    with Engine.open(folder, **settings) as engine:
        say(engine.session("first", user="ana"), *SMALL_TALK)
        say(engine.session("second", user="ana"), BEAGLE)
        engine.settle()


def test_a_cleanly_closed_store_answers_at_once(tmp_path):
    fill(tmp_path)
    for _ in range(2):
        with Engine.open(tmp_path) as engine:
            assert engine.health().backlog == 0
            assert_recalls_by_vector(engine)


def test_work_left_at_close_resumes(tmp_path):
    with Engine.open(tmp_path) as engine:
        say(engine.session("first", user="ana"), *SMALL_TALK * 20, BEAGLE)
    with Engine.open(tmp_path) as engine:
        engine.settle()
        assert_recalls_by_vector(engine)


def scramble(chroma):
    for file in chroma.rglob("*"):
        if file.is_file():
            file.write_bytes(b"\xa5" * file.stat().st_size)


@pytest.mark.parametrize("damage", [shutil.rmtree, scramble])
def test_a_damaged_index_is_rebuilt(tmp_path, damage):
    fill(tmp_path)
    damage(tmp_path / "chroma")
    with Engine.open(tmp_path) as engine:
        assert BEAGLE in engine.session("new", user="ana").context("the beagle").text
        engine.settle()
        assert_recalls_by_vector(engine)


def test_chroma_holds_no_text_and_no_names(tmp_path):
    with Engine.open(tmp_path, tenant="acme-corp") as engine:
        engine.session("ticket-heron", user="ana-heron").add("user", "heron-4471")
        engine.settle()
    stored = b"".join(f.read_bytes() for f in (tmp_path / "chroma").rglob("*") if f.is_file())
    assert stored
    assert b"heron" not in stored
    assert b"acme-corp" not in stored


def test_without_chroma_it_answers_by_keyword_and_says_so(tmp_path):
    with Engine.open(tmp_path) as engine:
        (tmp_path / "chroma").write_text("a file where its folder should be")
        say(engine.session("first", user="ana"), BEAGLE)
        engine.settle()
        context = engine.session("new", user="ana").context("the beagle")
        assert (BEAGLE in context.text, context.degraded) == (True, ["vector_index"])
        (tmp_path / "chroma").unlink()
        engine.settle()
        assert_recalls_by_vector(engine)


def test_a_second_owner_is_refused_and_told_how_to_share(tmp_path):
    with Engine.open(tmp_path):
        with pytest.raises(StoreError, match="contextmode serve"):
            Engine.open(tmp_path)
        assert "locked" in run_cli("search", "x", "--user", "ana", "--data", tmp_path).stderr
    Engine.open(tmp_path).close()


def test_a_closed_engine_says_so(tmp_path):
    with Engine.open(tmp_path) as engine:
        chat = engine.session("one")
    engine.close()
    with pytest.raises(StoreError, match="closed"):
        chat.add("user", "hello")


def test_a_large_scope_is_searched_in_chroma(tmp_path):
    fill(tmp_path, exact_search_limit=50)
    with Engine.open(tmp_path, exact_search_limit=50) as engine:
        chat = engine.session("third", user="ana")
        assert_recalls_by_vector(engine)
        say(chat, *(f"{SMALL_TALK[number % 8]} ({number})" for number in range(1300)))
        engine.settle()
        assert_recalls_by_vector(engine)
        chat.add("user", "My violin needs new strings.")
        engine.settle()
        assert "violin" in engine.search("小提琴要换新弦", user="ana")[0].text


def test_tiny_caches_give_the_same_answers(tmp_path):
    fill(tmp_path)
    with Engine.open(tmp_path, cache_mb=0.001) as engine:
        for _ in range(2):
            say(engine.session("other", user="ben"), "Hello")
            assert "Hello" in engine.session("other").context("Hi").text
            assert_recalls_by_vector(engine)


def test_tenants_share_nothing(tmp_path):
    fill(tmp_path, tenant="one")
    with Engine.open(tmp_path, tenant="two") as engine:
        assert engine.search("beagle", user="ana") == []
        assert engine.session("second", user="ben").events() == []


def test_threads_share_an_engine(engine, user):
    shared = engine.session(f"{user}-shared", user=user)

    def converse(number):
        own = engine.session(f"{user}-{number}", user=f"{user}-{number}")
        for turn in range(15):
            own.add("user", f"Speaker {number} says {turn}")
            shared.add("user", f"{number}/{turn}", id=f"{number}/{turn}")
            assert shared.context().messages
            assert set(re.findall(r"Speaker (\d)", own.context().text)) == {str(number)}

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(converse, range(6)))
    assert [event.position for event in shared.events()] == list(range(1, 91))


def test_a_prompt_keeps_its_memory_while_the_session_is_identified(engine, open_session, user):
    with ThreadPoolExecutor(1) as pool:
        for _ in range(10):
            visitor = open_session(user=None, policy=Policy(mode="summary", overflow="drop"))
            visitor.add("user", "I am allergic to penicillin.", pinned=True)
            say(visitor, *SMALL_TALK * 2)
            prompt = pool.submit(visitor.context, "Hello")
            visitor.identify(user)
            assert "penicillin" in prompt.result().text


def test_closing_waits_for_the_calls_in_hand(tmp_path):
    fill(tmp_path)
    engine = Engine.open(tmp_path)

    def work(number):
        with pytest.raises(StoreError):
            chat = engine.session(f"busy-{number}", user="ana")
            for _ in range(100_000):
                chat.add("user", "Hello")
                chat.context("The dog?")

    with ThreadPoolExecutor(4) as pool:
        running = pool.map(work, range(4))
        engine.search("dog", user="ana")
        engine.close()
        list(running)
    assert not (tmp_path / "contextmode.db-wal").exists()


def test_the_migrations_build_the_tables(tmp_path):
    Engine.open(tmp_path).close()
    with create_engine(f"sqlite:///{tmp_path}/contextmode.db").connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.Row.metadata) == []
    assert ScriptDirectory(schema.MIGRATIONS).get_current_head() == schema.REVISION


def test_a_store_from_a_newer_release_is_refused(tmp_path):
    Engine.open(tmp_path).close()
    with closing(sqlite3.connect(tmp_path / "contextmode.db")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(StoreError, match="newer release"):
        Engine.open(tmp_path)


def test_a_function_tokenizer_must_be_given_again_after_a_restart(tmp_path):
    with Engine.open(tmp_path) as engine:
        engine.session("one", policy=Policy(tokenizer=len))
    with Engine.open(tmp_path) as engine, pytest.raises(InvalidInputError, match="policy again"):
        engine.session("one").context("hello")


def test_a_new_folder_is_private(tmp_path):
    Engine.open(tmp_path / "new").close()
    assert (tmp_path / "new").stat().st_mode & 0o077 == 0


def test_chroma_is_unloaded_past_its_bound_and_loses_nothing(tmp_path):
    vectors = np.eye(384, dtype=np.float32)
    ids, shelves = [str(n) for n in range(384)], [Shelf(f"shared-{n}", False) for n in range(2)]
    with closing(EmbeddedChroma(tmp_path)) as index:
        for shelf in shelves:
            index.put(shelf, ids[:300], vectors[:300])  # past a sync, and then some that are not
            index.put(shelf, ids[300:], vectors[300:])
        assert [index.unload_beyond(bound) for bound in (10**9, 10**6, 10**6)] == [
            False,
            True,
            False,
        ]
        for shelf in shelves:
            found = index.get(shelf, ids)
            assert np.allclose([found[id] for id in ids], vectors)
