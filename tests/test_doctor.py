import json
import socket
import sqlite3
import uuid
from contextlib import closing
from datetime import UTC, datetime, timedelta

import chromadb
import pytest
from support import chatter, say, serving, words
from typer.testing import CliRunner

from contextmode import Engine, InvalidInputError, Policy
from contextmode.cli import app
from contextmode.relay.request import ChatRequest

LOCKER = "My locker number is K-5821."


@pytest.fixture
def own(library, user):
    """A tenant of the test's own."""
    return library.for_tenant(user)


def problems(diagnosis):
    assert all(each.fix for each in diagnosis.findings if each.level != "ok")
    found = {each.cause: each for each in diagnosis.findings if each.level == "problem"}
    assert diagnosis.healthy == (not found)
    return found


def finding(engine, check, **asked):
    (found,) = (each for each in engine.doctor.check(**asked).findings if each.check == check)
    assert bool(found.fix) == (found.level != "ok")
    return found


def why(engine, expect, **asked):
    return finding(engine, "expect", expect=expect, **asked)


def doctor(*arguments):
    result = CliRunner().invoke(app, ["doctor", *map(str, arguments)], catch_exceptions=False)
    return result.exit_code, result.output


def refusal(folder):
    status, output = doctor("--data", folder, "--json")
    assert status == 1
    return next(each for each in json.loads(output)["findings"] if each["level"] == "problem")


def closed_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def test_a_healthy_session_raises_no_alarm_and_keeps_no_trace(engine, user):
    chat = engine.session(uuid.uuid4().hex, user=user, policy=Policy(window=2200))
    chat.add("user", f"My name is Ana. {LOCKER}")
    for turn in range(3):
        say(chat, *chatter(8 * turn + 8)[-16:])
        engine.settle()
        chat.context("What else is new?")
    before = chat.info()
    diagnosis = engine.doctor.check(session=chat.id, expect="k-5821", input="Which locker is mine?")
    assert not problems(diagnosis)
    checks = {each.check for each in diagnosis.findings}
    assert checks >= {"model", "database", "endpoint", "jobs", "index", "identity", "summary"}
    assert checks >= {"injection", "truncation", "slots", "growth"}
    assert diagnosis.findings[-1].cause == "in_prompt"
    assert "no_session" in problems(engine.doctor.check(session=f"{user}-2", user=user, expect="x"))
    assert engine.sessions(user=user) == [before]
    assert "3 traces" in finding(engine, "injection", session=chat.id).message


def test_text_out_of_reach_is_located(engine, user):
    stranger, mark = f"{user}-other", user[-8:]
    engine.session(f"{user}-1", user=stranger).add("user", f"My parrot is called P{mark}.")
    engine.session(f"{user}-2").add("user", f"我的猫叫C{mark}。")
    engine.session(f"{user}-3", user=user).add("system", f"Never mention S{mark}.")
    engine.documents.add_text(f"The code is D{mark}.", id="a", collection=user)
    engine.documents.add_text(f"The code is E{mark}.", id="b", user=stranger)
    engine.group(user).set("plan", f"G{mark}")
    for text, cause, named in [
        (f"p{mark}", "other_user", stranger),
        (f"猫叫 ｃ{mark}", "anonymous_session", f"{user}-2"),
        (f"s{mark}", "system_message", f"{user}-3"),
        (f"d{mark}", "unused_collection", user),
        (f"e{mark}", "other_user", stranger),
        (f"g{mark}", "other_group", user),
        (f"z{mark}", "never_stored", "never"),
    ]:
        found = why(engine, text, user=user)
        assert (found.cause, named in found.message) == (cause, True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ＯＲＤＥＲ  a-1042", "in_prompt"),
        ("i’m in Zürich", "in_prompt"),
        ("订单 B-77 坏了,请退款", "in_prompt"),
        ("kettle", "in_prompt"),
        ("A-104", "never_stored"),
        ("ket", "never_stored"),
        ("it was it", "never_stored"),  # in the input only
        ("100%_(", "never_stored"),
    ],
)
def test_text_is_matched_as_people_type_it(own, text, cause):
    say(own.session("one"), "Order A-1042, two kettles. I'm in ZÜRICH.", "订单B-77坏了，请退款。")
    assert why(own, text, session="one", input="Which, it was it?").cause == cause


def test_an_input_that_was_stored_counts(own):
    own.session("one").add("user", LOCKER)
    assert why(own, "K-5821", session="one", input=LOCKER).cause == "in_prompt"


def test_another_tenant_is_invisible(own, library):
    library.for_tenant("neighbour").session("one", user="Ana").add("user", LOCKER)
    own.session("two", user="bo").add("user", "Hello")
    diagnosis = own.doctor.check(session="one", user="ana", expect="K-5821")
    assert set(problems(diagnosis)) == {"no_session", "never_stored"}
    assert "Ana" not in str(diagnosis)


def test_ranked_too_low_and_over_budget_are_told_apart(own):
    story = "The beagle that I adopted sleeps a lot, " + " and chews on old shoes" * 8
    say(own.session("old", user="ana"), *chatter(3), "The ferry to Hydra left at dawn.")
    own.session("pets", user="ana").add("user", story)
    own.settle()
    low = why(own, "ferry to Hydra", user="ana", input="Explain compound interest.")
    assert (low.cause, "would not help" in low.message) == ("ranked_too_low", True)
    asked = {"user": "ana", "input": "Tell me about the beagle."}
    assert why(own, "chews on old shoes", **asked, max_tokens=50).cause == "over_budget"
    assert why(own, "chews on old shoes", **asked).cause == "in_prompt"
    assert "The ferry to Hydra" in why(own, "The ferry to Hydra departed early", **asked).message
    assert "budget_too_small" in problems(own.doctor.check(**asked, max_tokens=5))
    own.session("closed", user="ana", policy=Policy(slots={"long_term": 0}))
    own.session("bare", user="ana", policy=Policy(mode="stateless"))
    assert why(own, "old shoes", session="closed", **asked).cause == "slot_closed"
    assert why(own, "old shoes", session="bare", **asked).cause == "stateless"


def test_a_passage_that_better_ones_crowd_out_and_a_part_that_was_cut(own):
    own.documents.add_text("Kettle warranty: the kettle warranty lasts two years.", id="a")
    own.documents.add_text("A kettle bought abroad has its warranty handled in Oslo.", id="b")
    own.settle()
    own.session("one", policy=Policy(max_passages=1))
    found = why(own, "Oslo", session="one", input="How long does the kettle warranty last?")
    assert (found.cause, "max_passages" in found.fix) == ("ranked_too_low", True)
    say(own.session("two"), f"{words(500)} heron {words(500)}", "Noted.")
    found = why(own, "heron", session="two", input="Go on.", max_tokens=200)
    assert (found.cause, "cut" in found.message) == ("over_budget", True)


def test_what_no_longer_holds_or_is_withheld(own):
    own.session("one", user="ana").add("user", "I live in Leeds.")
    own.session("two", user="ana").add("user", "I moved to Graz.")
    own.facts.add("risk", "fraud suspected", user="ana")
    own.facts.add("carrier", "DHL", subject="order:A-1042")
    own.documents.add_text("Refunds take 30 days.", id="old", valid_until="2020-01-01")
    own.settle()
    for text, input, cause in [
        ("Leeds", "Where do I live?", "outdated"),
        ("I live in Leeds", "Explain compound interest.", "outdated"),
        ("Graz", "Where do I live?", "in_prompt"),
        ("30 days", "How long do refunds take?", "outdated"),
        ("fraud", "Any fraud?", "internal_field"),
        ("DHL", "Who delivers it?", "subject_not_named"),
        ("DHL", "Who delivers A-1042?", "in_prompt"),
    ]:
        assert why(own, text, user="ana", input=input).cause == cause
    assert "Graz" in why(own, "Leeds", user="ana").message


def test_a_turn_that_the_client_edited_away(own):
    opening = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi!"}]
    for text in (LOCKER, "Never mind."):
        messages = [*opening, {"role": "user", "content": text}]
        own.relay.prepare(ChatRequest.of(messages=messages, user="ana", session="one"))
    assert why(own, "K-5821", session="one").cause == "abandoned"


def test_crossed_sessions(own):
    for session, user, text in [
        ("a", "desk", "My name is Ana Silva. My email is ana@example.com."),
        ("b", "desk", "我叫王小明，我的邮箱是wang@example.com。"),
        ("c", "Jon", "My name is Jon Smith. My email is jon@example.com."),
        ("d", "Jon", "My name is John Smith. My email is john@example.com."),
        ("e", "None", "Hello"),
        ("f", None, "Hello"),
    ]:
        own.session(session, user=user).add("user", text)
    own.settle()
    assert "王小明" in problems(own.doctor.check(session="a"))["several_people"].message
    for asked, causes in [
        ({"session": "d", "user": "Jon"}, set()),
        ({"session": "f"}, set()),
        ({"user": "newcomer"}, set()),
        ({"session": "c", "user": "desk"}, {"other_owner"}),
        ({"session": "e"}, {"placeholder_id"}),
        ({"session": "f", "user": "Jon"}, {"anonymous"}),
        ({"user": "jon"}, {"no_user"}),
    ]:
        assert set(problems(own.doctor.check(**asked))) == causes


@pytest.mark.parametrize(("slots", "level"), [({}, "note"), ({"long_term": 0}, "problem")])
def test_a_lost_entity_is_a_problem_only_if_recall_cannot_supply_it(own, slots, level):
    policy = Policy(mode="summary", recent_rounds=2, slots={"summary": 30, **slots})
    chat = own.session("one", user="ana", policy=policy)
    for number in range(12):
        say(chat, f"Crate Z-{4400 + number} went to the harbour.", "Noted.")
    say(chat, "My card number is 4111111111111111.", "Thanks.", *chatter(3))
    own.settle()
    found = finding(own, "summary", session="one")
    assert (found.cause, found.level) == ("lost_entity", level)
    named = found.message.split("lost ")[1].split(",")[0]
    assert named.startswith("z-44")
    assert named not in chat.summary.lower()
    assert "4111" not in found.message


def test_replies_that_no_prompt_preceded(own):
    def replies(session, minutes):
        for turn in range(1, 4):
            at = datetime.now(UTC) + timedelta(minutes=minutes * turn)
            say(own.session(session), "And then?", "I cannot recall.", at=at)
        found = finding(own, "injection", session=session)
        return found.cause, found.level

    assert replies("live", 1) == ("not_injected", "problem")
    assert replies("imported", -60) == ("not_injected", "note")
    own.session("live").context("And now?")
    assert finding(own, "injection", session="live").level == "ok"
    assert replies("live", 1) == ("not_injected", "problem")
    for _ in range(3):
        own.session("deaf").context("Hello?")
    assert finding(own, "injection", session="deaf").cause == "not_recorded"


@pytest.mark.parametrize(("kept", "cause"), [(0, "traces_off"), (2, "traces_rotated")])
def test_without_traces_it_says_that_it_cannot_tell(tmp_path, kept, cause):
    with Engine.open(tmp_path, kept_traces=kept) as engine:
        say(engine.session("old"), *chatter(4))
        for session in ("old", "new", "new"):
            engine.session(session).context("Hello")
        found = engine.doctor.check(session="old").findings
    assert [each.cause for each in found if each.check in ("traces", "injection")] == [cause]


def converse(chat, rounds, before=lambda turn: None, **options):
    turns = chatter(rounds)
    for turn in range(rounds):
        before(turn)
        chat.context(turns[2 * turn], **options)
        say(chat, *turns[2 * turn : 2 * turn + 2])


def test_truncation_is_judged_at_the_budget_that_the_application_passes(own):
    converse(own.session("small"), 8, max_tokens=150)
    assert "window=1350" in problems(own.doctor.check(session="small"))["truncated"].fix
    assert finding(own, "truncation", session="small", max_tokens=2000).level == "ok"
    converse(own.session("meant", policy=Policy(overflow="drop")), 8, max_tokens=150)
    assert finding(own, "truncation", session="meant").level == "note"


def test_a_slot_that_instructions_starve(own):
    own.documents.add_text(f"The kettle warranty lasts two years. {words(40)}", id="a")
    own.settle()
    for name, system in ("wordy", words(240)), ("brief", "Be kind."):
        for _ in range(3):
            chat = own.session(name, policy=Policy(system=system))
            chat.context("How long is the kettle warranty?", max_tokens=530)
    message = problems(own.doctor.check(session="wordy"))["starved"].message
    assert message.startswith("The retrieval slot")
    assert message.endswith("the system slot.")
    assert own.doctor.check(session="brief").healthy


def test_growth_that_nothing_will_stop(own):
    leaky = own.session("leaky")
    converse(leaky, 7, lambda turn: leaky.add("system", f"Turn {turn}. {words(20)}"))
    assert "instructions grew" in problems(own.doctor.check(session="leaky"))["growing"].message
    for name, policy, level in [
        ("usual", Policy(), "ok"),
        ("full", Policy(mode="full"), "note"),
        ("nearly", Policy(mode="full", window=1560), "problem"),
    ]:
        converse(own.session(name, policy=policy), 7)
        assert finding(own, "growth", session=name).level == level


def test_the_index_is_compared_with_sql(tmp_path, on_servers, chroma):
    server = chromadb.HttpClient("127.0.0.1", chroma.port)
    others = {each.name for each in server.list_collections()}
    with Engine.open(tmp_path, **on_servers) as engine:
        events = say(engine.session("one", user="ana"), *chatter(2))
        engine.settle()
        (held,) = (each for each in server.list_collections() if each.name not in others)
        before = held.get(include=["embeddings"])
        engine.forget(session="one", event=events[0].id)
        engine.settle()
        assert not problems(engine.doctor.check())
        held.upsert(before["ids"], embeddings=before["embeddings"])
        held.delete(before["ids"][-2:])
        found = problems(engine.doctor.check())
        assert set(found) == {"vectors_lost", "vectors_left"}
        assert "lacks 2 of" in found["vectors_lost"].message


def test_without_vectors_the_cause_is_named(tmp_path):
    url = f"http://admin:hunter2@127.0.0.1:{closed_port()}"
    (tmp_path / "file").touch()
    with Engine.open(tmp_path, chroma_url=url, cache_dir=tmp_path / "file", device="cpu") as engine:
        engine.session("one", user="ana").add("user", "I adopted a beagle.")
        diagnosis = engine.doctor.check(user="ana", expect="beagle", input="我养了什么狗？")
    assert set(problems(diagnosis)) == {"model_failed", "index_down", "not_embedded"}
    assert "hunter2" not in str(diagnosis)


def test_endpoints_and_failed_jobs(tmp_path, model):
    settings = {"llm_url": model.url, "llm_key": "sk-secret", "upstream_url": model.url}
    with Engine.open(tmp_path, **settings) as engine:
        model.reply = lambda _: "OK"
        assert not problems(engine.doctor.check())
        model.reply = lambda _: (401, "Incorrect key sk-secret")
        engine.session("one", user="ana").add("user", "My name is Ana and I keep bees in Porto.")
        engine.settle()
        found = problems(engine.doctor.check())
        assert set(found) == {"llm_failed", "jobs_failed"}
        assert "llm_key" in found["llm_failed"].fix
        assert "sk-secret" not in str(found)
        assert set(problems(engine.for_tenant("other").doctor.check())) == {"llm_failed"}
        for _ in range(6):
            engine.settle()
        assert "jobs_parked" in problems(engine.doctor.check())
    with Engine.open(tmp_path, upstream_url=f"http://127.0.0.1:{closed_port()}") as engine:
        assert "upstream_failed" in problems(engine.doctor.check())


def test_a_store_that_cannot_be_opened(tmp_path, monkeypatch):
    folder = tmp_path / "data"
    assert (refusal(folder)["cause"], folder.exists()) == ("no_store", False)
    with Engine.open(folder) as engine:
        say(engine.session("one"), *chatter(20))
        assert refusal(folder)["cause"] == "locked"
    status, output = doctor("--data", folder, "--session", "one")
    assert (status, output.splitlines()[-1]) == (0, "No problem found.")
    assert doctor("--data", folder, "--policy", "unknown")[0] == 2

    file = folder / "contextmode.db"
    whole = file.read_bytes()
    with closing(sqlite3.connect(file)) as database, database:
        root = "SELECT rootpage FROM sqlite_master WHERE name = 'verdict'"
        start = 4096 * (database.execute(root).fetchone()[0] - 1)
        database.execute("UPDATE alembic_version SET version_num = '9999'")
    assert refusal(folder)["cause"] == "newer_format"
    for damaged in (b"", b"text" * 999, whole[:start] + b"\xff" * 4096 + whole[start + 4096 :]):
        file.write_bytes(damaged)
        assert refusal(folder)["cause"] == "database_damaged"

    (folder / "contextmode.toml").write_text("modle = 'x'")
    assert refusal(folder)["cause"] == "bad_setting"
    url = f"postgresql://app:hunter2@127.0.0.1:{closed_port()}/store"
    monkeypatch.setenv("CONTEXTMODE_DATABASE_URL", url)
    found = refusal(tmp_path)
    assert (found["cause"], "hunter2" in str(found)) == ("database_down", False)


def test_the_command_goes_through_the_server_that_owns_the_folder(tmp_path, user):
    with serving(tmp_path) as (_, http):
        events = [{"role": "user", "content": f"{user} 好\x1b[2J"}]
        http.post(f"/v1/sessions/{user}/events", json={"user": user, "events": events})
        http.post("/v1/settle").raise_for_status()
        status, output = doctor("--data", tmp_path, "-s", user, "--expect", f"{user}-never")
        assert (status, "never stored" in output, "\x1b" in output) == (1, True, False)
        assert http.get("/v1/doctor").json()["healthy"] is True


def test_with_nobody_named_the_fix_is_to_name_the_owner(own):
    own.session("chat", user="ana").add("user", LOCKER)
    found = why(own, "K-5821")
    assert "'ana'" in found.message and "--user" in found.fix


@pytest.mark.parametrize("asked", [{"expect": " "}, {"expect": "x" * 1001}, {"max_tokens": 0}])
def test_a_wrong_question_is_an_error_and_no_finding(engine, asked):
    with pytest.raises(InvalidInputError, match=next(iter(asked))):
        engine.doctor.check(**asked)
