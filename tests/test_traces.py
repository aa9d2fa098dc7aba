"""Traces, traffic and the other calls of `engine.inspection`."""

import logging
import re
import sqlite3
import threading
from contextlib import closing
from datetime import UTC, datetime

import pytest
from support import BEAGLE, SMALL_TALK, chatter, count_request, say, serving

from contextmode import Client, Engine, InvalidInputError, NotFoundError, Policy

SYSTEM = {"role": "system", "content": "You are a shop's bot."}


def test_a_trace_tells_what_the_prompt_held_and_left_out(engine, open_session):
    earlier = open_session()
    said = earlier.add("user", BEAGLE, at="2025-03-01T09:30Z")
    chat = open_session(policy=Policy(overflow="drop"))
    say(chat, *chatter(12))
    engine.settle()
    context = chat.context("Which dog did I adopt?", max_tokens=400)
    recalled = next(item for item in context.items if item.id == said.id)
    assert recalled.at == datetime(2025, 3, 1, 9, 30, tzinfo=UTC)
    assert recalled.relevance > recalled.similarity > 0.3 and 0 < recalled.keywords < 1

    found = engine.inspection.trace(context.trace_id)
    assert engine.inspection.traces(session=chat.id).traces == [found.trace]
    assert (found.trace.tokens, found.trace.budget) == (context.tokens, 400)
    assert (found.trace.session, found.trace.position) == (chat.id, 24)
    assert sum(found.trace.slots.values()) == sum(item.tokens for item in context.items)
    assert [(i.id, i.tokens, i.reason) for i in found.items] == [
        (i.id, i.tokens, i.reason) for i in context.items
    ]
    texts = {item.id: item.text for item in found.items}
    assert (texts[said.id], texts["input"]) == (BEAGLE, None)
    assert found.trace.left_out > 0
    assert found.omitted[0].reason.startswith("over budget")


def test_a_trace_lists_omissions_of_every_slot(engine, open_session):
    open_session().extend(
        {"role": "user", "content": f"Kettle model {n} costs {7 * n}. {SMALL_TALK[n % 8]}"}
        for n in range(60)
    )
    chat = open_session(policy=Policy(mode="full"))
    say(chat, *chatter(60))
    engine.settle()
    say(chat, "Which kettle model costs what?", "I do not know.")
    context = chat.context("Which kettle model costs what?", max_tokens=1500)
    found = engine.inspection.trace(context.trace_id)
    slots = [item.slot for item in found.omitted if item.kind != "others"]
    assert (slots.count("recent"), slots.count("long_term")) == (15, 15)
    scores = {(item.session, item.id): item.score for item in context.items}
    assert all(abs(item.score - scores[item.session, item.id]) <= 0.005 for item in found.items)


@pytest.mark.parametrize("input_is_stored", [False, True])
def test_the_saving_is_against_an_independent_count_of_the_history(
    engine, open_session, input_is_stored
):
    chat = open_session(policy=Policy(system=SYSTEM["content"], collections=[]))
    expected, asked = [], {"role": "user", "content": "And the printer?"}
    for rounds in (1, 30, 2):
        say(chat, *chatter(rounds))
        history = [{"role": event.role, "content": event.content} for event in chat.events()]
        if input_is_stored:
            chat.extend([asked])
        context = chat.context(asked["content"], max_tokens=500)
        expected.insert(0, count_request([SYSTEM, *history, asked]) - context.tokens)
        if rounds == 30:  # so that the last is counted from what was counted before
            engine.inspection.traces()
    traces = engine.inspection.traces(session=chat.id).traces
    assert [trace.saved_tokens for trace in traces] == expected
    assert expected[0] > 1000 and expected[-1] <= 0


def test_a_preview_and_the_playground_store_nothing(engine, open_session, user):
    chat = open_session(policy=Policy(system="Be brief.", mode="full"))
    say(chat, BEAGLE, "Lovely.")
    assert chat.preview("Hello").trace_id is None
    trial = engine.inspection.playground("Hello", session=chat.id, mode="stateless", max_tokens=90)
    assert (trial.mode, trial.user, trial.context.budget) == ("stateless", user, 90)
    assert "Be brief." in trial.context.text and BEAGLE not in trial.context.text
    fresh = engine.inspection.playground("My beagle?", user=user)
    assert fresh.new_session and BEAGLE in fresh.context.text
    assert chat.policy.mode == "full"
    assert [each.id for each in engine.sessions(user=user)] == [chat.id]
    assert engine.inspection.traces(session=chat.id).traces == []
    with pytest.raises(InvalidInputError, match="mode"):
        engine.inspection.playground("Hello", mode="loud")


def test_the_timeline_is_paged_from_the_newest(engine, chat):
    events = say(chat, *chatter(12), "x" * 5000)
    chat.end()
    newest = engine.inspection.timeline(chat.id, limit=10)
    older = engine.inspection.timeline(chat.id, after=newest.next, limit=15)
    assert [line.id for line in older.events + newest.events] == [event.id for event in events]
    assert (older.next, newest.events[-1].cut, newest.events[-2].cut) == (None, True, False)
    assert newest.summaries == [each for each in chat.summaries() if each.last > 15] != []
    around = engine.inspection.timeline(chat.id, event=events[9].id, limit=3)
    assert [line.position for line in around.events] == [9, 10, 11]
    with pytest.raises(NotFoundError, match="event"):
        engine.inspection.timeline(chat.id, event="never")


def test_lists_are_searched_and_paged(engine, user):
    names = [f"{user}/{name}" for name in ("100%", "a", "b", "c")]
    for name in names:
        engine.session(name, user=name).add("user", "Hello")
    first = engine.inspection.users(search=user.upper(), limit=2)
    rest = engine.inspection.users(search=user, after=first.next, limit=2)
    assert [(each.id, each.sessions) for each in first.users + rest.users] == [
        (n, 1) for n in names
    ]
    assert rest.next is None
    assert engine.inspection.users(search=f"{user}/%").users == []
    page = engine.inspection.sessions(search=user, after=names[2])
    assert [each.id for each in page.sessions] == [names[1], names[0]]

    shelf = {"collection": "notes", "user": user}
    text = "\n\n".join(f"# Part {n}\n\n{line}" for n, line in enumerate(SMALL_TALK))
    engine.documents.add_text(text, id="a/b.md", **shelf)
    engine.settle()
    (status,) = engine.inspection.documents(search="B.MD", **shelf).documents
    assert (status.document.passages, status.unindexed) == (8, 0)
    chunks = engine.inspection.chunks("a/b.md", after=5, limit=2, **shelf)
    assert ([chunk.text for chunk in chunks.chunks], chunks.next) == (SMALL_TALK[5:7], 7)
    assert [chunk.place for chunk in chunks.chunks] == ["line 23", "line 27"]
    listed = engine.inspection.collections(limit=1000).collections
    assert [(each.name, each.documents) for each in listed if each.user == user] == [("notes", 1)]


def test_each_tenant_keeps_its_own_newest_traces(tmp_path, setup):
    with Engine.open(tmp_path, kept_traces=3, **setup) as engine:
        other = engine.for_tenant("other")
        theirs = other.session("chat", user="ana").context("Hello").trace_id
        contexts = [engine.session("chat").context(text) for text in SMALL_TALK]
        kept = [trace.id for trace in engine.inspection.traces().traces]
        assert kept == [context.trace_id for context in contexts[:-4:-1]]
        assert [trace.id for trace in other.inspection.traces().traces] == [theirs]
        with pytest.raises(NotFoundError):
            engine.inspection.trace(theirs)
        engine.session("chat").context("Hello")
        overview = engine.inspection.overview(hours=2)
        assert (overview.users, overview.sessions, len(overview.traffic)) == (0, 1, 2)
        assert sum(hour.prompts for hour in overview.traffic) == 9


def test_traces_can_be_switched_off(tmp_path):
    with Engine.open(tmp_path, kept_traces=0) as engine:
        tokens = engine.session("chat").context("Hello").tokens
        assert engine.inspection.traces().traces == []
        assert sum(hour.tokens for hour in engine.inspection.overview().traffic) == tokens


def test_neither_traces_nor_logs_hold_text(tmp_path, caplog):
    caplog.set_level(logging.INFO, "contextmode")
    with Engine.open(tmp_path) as engine:
        engine.documents.add_text("The heron lives by the river.", id="birds")
        engine.facts.add("name", "Heron", user="ana")
        chat = engine.session("one\ntwo", user="ana", policy=Policy(system="Say heron."))
        say(chat, *(f"heron {text}" for text in chatter(8)))
        context = chat.context("Where does the heron live?", max_tokens=300)
        assert {item.kind for item in context.items} >= {"passage", "fact", "turn", "input"}
    with closing(sqlite3.connect(next(tmp_path.glob("*.db")))) as database:
        (row,) = database.execute("SELECT * FROM trace")  # closing has written it
    assert "heron" not in f"{row} {caplog.text}".lower()
    figures = f"budget=300 tokens={context.tokens} items={len(context.items)}"
    assert f"trace={context.trace_id} session='one\\ntwo' {figures}" in caplog.text


def test_what_another_worker_erases_is_not_traced_afterwards(tmp_path, on_servers):
    with Engine.open(tmp_path, **on_servers) as one, Engine.open(tmp_path, **on_servers) as other:
        one.session("earlier", user="ana").add("user", BEAGLE)
        event = one.session("edited", user="ben").add("user", BEAGLE)
        for name, user in ("later", "ana"), ("edited", "ben"), ("gone", "cy"), ("kept", "di"):
            assert one.session(name, user=user).context("My beagle?").trace_id
        other.forget(session="earlier")
        other.forget(session="edited", event=event.id)
        other.forget(user="cy")
        assert [trace.session for trace in one.inspection.traces().traces] == ["kept"]


def test_nor_is_what_it_erases_from_a_group_of_several_users(tmp_path, on_servers):
    with Engine.open(tmp_path, **on_servers) as one, Engine.open(tmp_path, **on_servers) as other:
        one.session("scout", user="ana", group="runs").tools.record("hotels", {}, "80", task="stay")
        one.session("planner", user="ana", group="keys")
        one.group("keys").set("city", "Lima", by="ana")
        one.group("kept").set("city", "Quito", by="ben")
        for group in ("runs", "keys", "kept"):
            context = one.session(group, user="ben", group=group).context("Hello", task="stay")
            assert len(context.items) == 2
        other.forget(user="ana")
        assert [trace.session for trace in one.inspection.traces().traces] == ["kept"]


def test_prompts_do_not_wait_for_a_blocked_database_and_the_queue_is_bounded(tmp_path):
    with Engine.open(tmp_path) as engine:
        chat = engine.session("chat")
        with closing(sqlite3.connect(next(tmp_path.glob("*.db")))) as blocker:
            blocker.execute("BEGIN IMMEDIATE")
            chat.context("Hello")
            waiting = threading.Thread(target=engine.inspection.traces)
            waiting.start()
            for _ in range(2500):
                chat.context("Hello")
            assert waiting.is_alive()
        waiting.join()
        lost = float(re.search(r"\n\w+traces_lost_total (.*)", engine.inspection.metrics())[1])
        counted = sum(hour.prompts for hour in engine.inspection.overview().traffic)
        assert lost > 0 and lost + counted == 2501


def test_a_failed_write_loses_only_its_traces(tmp_path, caplog):
    with Engine.open(tmp_path) as engine:
        chat = engine.session("chat")
        with closing(sqlite3.connect(next(tmp_path.glob("*.db")))) as database:
            database.execute("ALTER TABLE trace RENAME TO aside")
            chat.context("Hello")
            assert "traces_lost_total 1.0" in engine.inspection.metrics()
            database.execute("ALTER TABLE aside RENAME TO trace")
        assert engine.inspection.trace(chat.context("Hello").trace_id).trace.session == "chat"
    assert "traces are being lost" in caplog.text


def test_the_proxy_names_its_trace_and_the_log_has_it(tmp_path, model):
    model.reply = lambda _: "Hello."
    settings = {"CONTEXTMODE_UPSTREAM_URL": model.url}
    with (
        serving(tmp_path, "--verbose", **settings) as (process, http),
        Client(str(http.base_url)) as memory,
    ):
        memory.session("earlier", user="ana").add("user", BEAGLE)
        messages = [{"role": "user", "content": "How old is my beagle?"}]
        headers = http.post(
            "/v1/chat/completions", json={"messages": messages, "user": "ana"}
        ).headers
        found = memory.inspection.trace(headers["x-trace-id"])
        assert (found.trace.session, found.trace.memory_only) == (headers["x-session-id"], True)
        assert BEAGLE in [item.text for item in found.items]
        assert found.trace.saved_tokens < 0  # the history went whole, and memory came on top
        process.terminate()
        log = process.stderr.read()
    assert f"trace={found.trace.id} session=" in log and "beagle" not in log
