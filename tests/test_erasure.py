import json
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta

import chromadb
import httpx
import pytest
from chromadb.config import Settings
from support import (
    ABOUT_THE_DOG,
    BEAGLE,
    SMALL_TALK,
    assert_recalls_by_vector,
    chatter,
    run_cli,
    say,
    serving,
    texts,
    tool_call,
)

from contextmode import ConflictError, Engine, InvalidInputError, NotFoundError, Policy


def stored_bytes(folder):
    return b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())


def vector_copies(folder, containing):
    with closing(sqlite3.connect(folder / "contextmode.db")) as database:
        query = "SELECT data FROM vector JOIN entry ON entry_id = id WHERE text LIKE ?"
        return [data[:64] for (data,) in database.execute(query, [f"%{containing}%"])]


def leave_every_trace(engine, user, mark):
    visitor = engine.session(f"{user}-visit")
    visitor.add("user", f"As a visitor I said {mark}.")
    engine.settle()
    visitor.identify(user)
    chat = engine.session(f"{user}-chat", user=user, group=f"{user}-trip")
    say(chat, f"My name is Ana and my email is {mark}@example.com.", *chatter(12))
    chat.tools.record("lookup", {"code": mark}, f"Parcel {mark} is in Lima.", task=mark)
    chat.context(f"Where is {mark}?")
    chat.end()
    engine.group(f"{user}-trip").set("hotel", f"Hotel {mark}", by="planner")
    engine.group("everyone").set(f"{user}-seat", mark, by=chat.id)
    engine.group(f"{user[::-1]}-club").set(mark, "Hello", by=user)
    engine.session(f"{user[::-1]}-host", group=f"{user[::-1]}-club").context("Hello")
    engine.facts.sync(user, {"membership": "gold", "locker": mark})
    engine.facts.add("membership", "diamond", user=user)
    engine.facts.resolve("membership", "gold", user=user)
    engine.facts.add("holder", mark, subject="parcel:77001", session=chat.id)
    engine.documents.add_text(f"The contract of {mark}.", id=f"{user}.md", user=user)
    engine.settle()


def test_no_file_holds_anything_of_an_erased_user(tmp_path):
    with Engine.open(tmp_path) as engine:
        say(engine.session("other", user="ben"), *SMALL_TALK, BEAGLE)
        leave_every_trace(engine, "ana-kestrel", "heron-4471")
        vectors = vector_copies(tmp_path, "heron-4471")
        assert all(vector in stored_bytes(tmp_path / "chroma") for vector in vectors[:3])
        erased = engine.forget(user="ana-kestrel")
        assert (erased.sessions, erased.events, erased.documents) == (2, 27, 1)
        assert erased.group_entries == 3
        assert erased.facts and erased.summaries
        engine.settle()
        left = stored_bytes(tmp_path)
        assert not [each for each in (b"heron", b"kestrel", *vectors) if each in left]
        assert_recalls_by_vector(engine, "ben")


def test_chromas_files_hold_none_of_the_processs_memory(tmp_path):
    for _ in range(2):  # a start makes them anew
        with Engine.open(tmp_path) as engine:
            say(engine.session("one", user="ana"), *SMALL_TALK)
            engine.settle()
            files = [
                *tmp_path.glob("chroma/*/data_level0.bin"),
                *tmp_path.glob("chroma/*/length.bin"),
            ]
            assert files and not any(any(file.read_bytes()) for file in files)


def test_rows_that_moved_between_pages_leave_no_copies(tmp_path):
    with Engine.open(tmp_path) as engine:
        for number in range(2500):
            user = f"user{number * 37 % 100:02}x"
            engine.group(user).set(f"key{number % 17}", user + "y" * (number % 300), by=user)
        for number in range(50):
            engine.forget(user=f"user{number:02}x")
        engine.settle()
        left = stored_bytes(tmp_path)
    assert [n for n in range(100) if f"user{n:02}x".encode() in left] == list(range(50, 100))


def test_a_purge_that_was_due_at_close_follows_at_the_next_start(tmp_path):
    with Engine.open(tmp_path) as engine:
        engine.session("one", user="ana").add("user", "heron-4471")
        engine.settle()
        vector, *_ = vector_copies(tmp_path, "heron-4471")
        engine.forget(user="ana")
    assert vector in stored_bytes(tmp_path)
    assert run_cli("forget", "--user", "ana", "--data", tmp_path).returncode == 0
    assert vector not in stored_bytes(tmp_path)


def test_everything_is_hidden_at_once_and_others_keep_theirs(engine, user):
    leave_every_trace(engine, user, f"heron-{user[-6:]}")
    twin = user.upper()
    engine.documents.add_text("Another contract.", user=twin)
    engine.group("everyone").set(twin, "window", by=twin)
    engine.forget(user=user)
    assert engine.search("heron", user=user) == []
    assert engine.search("contract", user=user, collection="default", filter={"x": 1}) == []
    assert (engine.profile(user).values, engine.sessions(user=user)) == ({}, [])
    assert engine.documents.list(user=user) == engine.group(f"{user}-trip").entries() == []
    assert engine.facts.get("holder", subject="parcel:77001") is None
    assert "heron" not in engine.session(f"{user}-chat", user=user).context("Where is it?").text
    assert len(engine.documents.list(user=twin)) == 1
    assert engine.group("everyone").get(twin).value == "window"


def test_erasing_again_or_a_stranger_counts_nothing(engine, user):
    assert engine.forget(user=user).events == engine.forget(session=user).sessions == 0
    for nothing in ({}, {"event": "e1"}, {"user": ""}):
        with pytest.raises(InvalidInputError):
            engine.forget(**nothing)


def test_a_session_goes_with_its_facts_and_the_others_stay(engine, open_session, user):
    first, second = open_session(), open_session()
    say(first, "I live in Leeds.")
    say(second, "I moved to Graz.", "Noted.", *chatter(8))
    second.end()
    engine.settle()
    with pytest.raises(ConflictError):
        engine.forget(session=second.id, user="someone-else")
    assert engine.forget(session=second.id).events == 18
    assert engine.profile(user).values == {"city": ["Leeds"]}
    assert "Graz" not in open_session().context("Where did I move to? Graz?").text.split("Where")[0]
    with pytest.raises(NotFoundError):
        engine.session(second.id, defer=True).events()


@pytest.mark.parametrize("place", [0, 2, -1])
def test_an_event_goes_from_the_window_the_summary_and_the_facts(engine, open_session, user, place):
    chat = open_session(policy=Policy(mode="full"))
    turns = chatter(6)
    turns.insert(len(turns) if place < 0 else place, "My order is A-1042, and it is late.")
    secret = say(chat, *turns)[place]
    chat.end()
    engine.settle()
    assert "A-1042" in chat.summary
    assert "A-1042" in chat.context("Hello").text
    assert engine.forget(session=chat.id, event=secret.id).events == 1
    assert "A-1042" not in chat.context("Which order?").text
    engine.settle()
    assert chat.summary and "A-1042" not in chat.summary
    assert engine.facts.history("order_id", user=user) == []
    assert len(chat.events()) == chat.info().events == 12
    chat.add("user", "One more thing.")
    assert texts(chat.context().items, "recent")[-1] == "One more thing."


def test_a_session_goes_on_after_its_only_event_is_erased(engine, chat):
    engine.forget(session=chat.id, event=chat.add("user", "heron-4471").id)
    assert chat.context("Hello").messages == [{"role": "user", "content": "Hello"}]


def test_a_call_takes_its_results_along(engine, chat):
    chat.add("user", "Look it up.")
    call = chat.add("assistant", tool_calls=[tool_call("c1", code="heron-4471")])
    chat.add("tool", "Found.", tool_call_id="c1")
    assert engine.forget(session=chat.id, event=call.id).events == 2
    assert chat.tools.runs() == []


@pytest.mark.parametrize("what", ["user", "event"])
def test_a_job_in_flight_brings_nothing_back(with_model, model, tmp_path, what):
    asked, erased = threading.Event(), threading.Event()

    def reply(request):
        if "heron" not in json.dumps(request):
            return '{"facts": []}'
        asked.set()
        erased.wait(60)
        found = {"key": "note", "value": "keeps heron-4471", "quote": "My bird is heron-4471"}
        return json.dumps({"facts": [found]})

    model.reply = reply
    chat = with_model.session("one", user="ana")
    secret = say(chat, "My bird is heron-4471.", *chatter(3))[0]
    assert asked.wait(60)
    with_model.forget(
        **{"user": "ana"} if what == "user" else {"session": "one", "event": secret.id}
    )
    erased.set()
    with_model.settle()
    assert b"heron" not in stored_bytes(tmp_path)


@pytest.mark.parametrize("what", ["user", "event"])
def test_a_reply_under_way_is_not_stored_once_its_question_is_erased(tmp_path, model, what):
    def erase():
        session = "/v1/sessions/" + http.get("/v1/sessions").json()["sessions"][0]["id"]
        event = f"{session}/events/" + http.get(f"{session}/events").json()["events"][0]["id"]
        return http.delete("/v1/users/ana" if what == "user" else event).json()["events"]

    with serving(tmp_path, CONTEXTMODE_UPSTREAM_URL=model.url) as (_, http):
        model.reply = lambda _: erase() * "heron-4471"
        body = {"model": "small", "user": "ana", "messages": [{"role": "user", "content": "Hi"}]}
        assert "heron-4471" in http.post("/v1/chat/completions", json=body).text
        assert not any(each["events"] for each in http.get("/v1/sessions").json()["sessions"])


def test_others_recall_by_meaning_all_through_a_purge(tmp_path):
    with Engine.open(tmp_path, cache_mb=0.001) as engine:
        users = [f"user-{number}" for number in range(12)]
        for user in users:
            say(engine.session(user, user=user), *SMALL_TALK, BEAGLE)
        engine.settle()
        engine.forget(user=users.pop())
        purge = threading.Thread(target=engine.settle)
        purge.start()
        while purge.is_alive():
            for user in users:
                context = engine.session(f"{user}-new", user=user).preview(ABOUT_THE_DOG)
                assert (BEAGLE in context.text, context.degraded) == (True, [])


def test_a_chroma_server_no_longer_holds_the_vectors(tmp_path, on_servers):
    port = httpx.URL(on_servers["chroma_url"]).port
    chroma = chromadb.HttpClient("127.0.0.1", port, settings=Settings(anonymized_telemetry=False))
    before = {collection.name for collection in chroma.list_collections()}

    def held():
        return sum(each.count() for each in chroma.list_collections() if each.name not in before)

    with Engine.open(tmp_path, exact_search_limit=20, **on_servers) as engine:
        say(engine.session("other", user="ben"), *SMALL_TALK)
        leave_every_trace(engine, "ana", "heron-4471")
        assert held() > 30
        engine.forget(user="ana")
        engine.settle()
        assert held() == len(SMALL_TALK)


def test_retention_erases_what_is_old_and_no_more(tmp_path, setup):
    long_ago = datetime.now(UTC) - timedelta(days=31)
    with Engine.open(tmp_path, retention_days=30, **setup) as engine:
        engine.session("old", user="kestrel").add("user", "My order is A-1042.", at=long_ago)
        mixed = engine.session("mixed", user="ben")
        mixed.add("user", "heron-4471", at=long_ago)
        mixed.add("user", "Still here.")
        engine.facts.add("membership", "gold", user="ben", source="crm", at=long_ago)
        engine.settle()
        assert [each.id for each in engine.sessions()] == ["mixed"]
        assert [event.content for event in mixed.events()] == ["Still here."]
        assert engine.profile("ben").values == {"membership": ["gold"]}
        assert not [s for s in (b"heron", b"kestrel", b"A-1042") if s in stored_bytes(tmp_path)]


def test_a_namesake_keeps_their_group_entries(engine, user):
    other, group = f"{user}-42", engine.group(f"{user}-team")
    engine.session(other, user=user).add("user", "Hello")  # a session with the other's id
    engine.session(f"{user}-theirs", user=other, group=group.name)
    group.set("seat", "aisle", by=user)
    group.set("seat", "window", by=other, based_on=0)
    assert engine.forget(user=user).group_entries == 1
    assert (group.get("seat").value, group.get("seat").conflict) == ("window", None)
    group.set("hotel", "Adler")
    engine.forget(session=f"{user}-theirs")
    assert [entry.key for entry in group.entries()] == ["seat"]


def test_retention_keeps_what_hangs_on_an_old_session(tmp_path, setup):
    with Engine.open(tmp_path, retention_days=30, **setup) as engine:
        for name in ("cited", "grouped"):
            engine.session(name, user="ana", group=name).add("user", "Hello", at="2020-01-01")
        engine.facts.add("membership", "gold", user="ana", source="crm", session="cited")
        engine.group("grouped").set("hotel", "Adler")
        engine.settle()
        assert [each.events for each in engine.sessions()] == [0, 0]
        assert engine.profile("ana").values and engine.group("grouped").entries()


def test_the_purge_waits_for_a_long_read(tmp_path):
    with Engine.open(tmp_path) as engine:
        engine.session("one", user="ana").add("user", "heron-4471")
        reader = sqlite3.connect(tmp_path / "contextmode.db", check_same_thread=False)
        reader.executescript("BEGIN; SELECT * FROM event")
        engine.forget(user="ana")
        threading.Timer(1.5, reader.close).start()
        engine.settle()
        assert b"heron" not in stored_bytes(tmp_path)


def test_searches_go_on_while_their_user_is_erased(engine, user):
    def search():
        for _ in range(60):
            engine.search("contract", user=user, collection="default")

    with ThreadPoolExecutor(2) as pool:
        searches = [pool.submit(search) for _ in range(2)]
        while not all(each.done() for each in searches):
            engine.session(user, user=user).add("user", "About my contract.")
            engine.documents.add_text("The contract.", user=user)
            engine.forget(user=user)
        assert [each.exception() for each in searches] == [None, None]
