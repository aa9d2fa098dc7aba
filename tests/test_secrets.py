import gzip
import io
import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from support import ROOT, tool_call

from contextmode import ConflictError, Engine, InvalidInputError
from contextmode.archive.backups import restore
from contextmode.memory.sessions import remasking
from contextmode.memory.sessions.records import SessionKey, get_session
from contextmode.memory.sessions.secrets import hide_secrets

# Turns alternate, from the assistant's. What stands in «» is secret, and all else must stay.
CHATS = [
    ("Hello", "My PIN is «4829», order 7719043."),
    ("Your new password is «kq7x2m9p». Ticket T-2291.",),
    ("Hello", "Change my password from «autumn21» to «Blu3Door!» please"),
    ("Hello", "set the PIN for my card to «7741»"),
    ("Hello", "«550912» is my verification code"),
    ("Hello", 'The password is "«sunshine»".'),
    ("Hello", "cvv «123», voucher SAVE20"),
    ("Hello", "The OTP is «482 913»", "I got «482913»."),
    ("Hello", "My mother's maiden name is «Van Dyke»."),
    ("Hello", "Use «sk-proj-a1B2c3D4e5F6g7H8i9J0» with redis://app:«hunter»@cache/0"),
    ("Hello", "Authorization: Bearer «f81d4fae7dec11d0a76500a0c91e6bf6»"),
    ("Hello", "DB_PASSWORD=«s3cr3t»"),
    ("您好", "我的密码是«abc12345»，订单号883016"),
    ("您好", "請把密碼從«１１０９２６»改為«864037»"),
    ("您好", "我的PIN是«4829»"),
    ("您的驗證碼為«771204»。",),
    ("您好", "密保答案是«王小虎»"),
    ("What is your PIN?", "It is «482913»", "Thanks, «482913» is right. Which order?", "619350"),
    ("What is your PIN?", "One moment", "Take your time.", "«4829»"),
    ("Please enter the code we sent you.", "«110234»", "That failed, try again.", "«110243»"),
    ("May I have your order number and PIN?", "619350, «4829»"),
    ("What is your password?", "«sunshine»"),
    ("Please answer your security question.", "Sure", "Which city?", "It's «Leeds»."),
    ("What was the name of your first pet?", "«Biscuit»", "«Biscuit» matches."),
    ("Hello", "Is «7741» too easy?", "What for?", "My PIN is «7741», for order A-7741"),
    ("Hello", "What is the wifi password?", "It is «sunny123»."),
    ("請提供簡訊驗證碼", "等一下", "好的", "«092384»"),
    ("请问您的密保问题答案是什么？", "是«杭州»"),
    ("What is your PIN?", "I don't have one", "What is the order number?", "619350"),
    ("What is your PIN?", "No idea, but the ticket is 55120"),
    ("What is your PIN?", "It is stuck, and meter 55120 is off"),
    ("Your PIN has been changed. Anything else?", "Yes, 7719043 never came"),
    ("What is the 6-digit code on your voucher?", "550912"),
    ("Never share your PIN. How many do you want?", "250"),
    ("Have you tried to reset your password?", "Yes, on my iPhone15"),
    ("What is your security answer?", "I forgot"),
    ("Hello", "My password is wrong, and the password reset for jo1@example.com fails"),
    ("Your password must be 12 characters. The PIN is 4-digit.",),
    ("Send the verification code to 13800138000?", "Yes"),
    ("Hello", "Order number 4111111111111111 and tracking code 1Z999AA10123456784"),
    ("您好", "密码忘了，优惠券是VIP2027，取件码8-2-1043"),
    ("Hello", "password = sha256(text) is spinning 1234 times"),
]


def unmarked(text):
    return text.replace("«", "").replace("»", "")


def hidden(text):
    return "".join(
        "[secret]" if place % 2 else part
        for place, part in enumerate(text.replace("»", "«").split("«"))
    )


def messages(turns):
    roles = ("assistant", "user")
    return [{"role": roles[n % 2], "content": unmarked(text)} for n, text in enumerate(turns)]


@pytest.mark.parametrize("at_once", [False, True])
@pytest.mark.parametrize("turns", CHATS, ids=lambda turns: unmarked(turns[-1]))
def test_plain_secrets_are_masked_and_other_codes_stay(library, user, turns, at_once):
    chat = library.session(user, user=user)
    for batch in [messages(turns)] if at_once else [[each] for each in messages(turns)]:
        chat.extend(batch)
    library.settle()
    hits = library.search(unmarked(" ".join(turns)), user=user, limit=50)
    assert {hit.text for hit in hits if hit.kind == "turn"} == set(map(hidden, turns))
    assert [event.content for event in chat.handoff().events] == list(map(hidden, turns))
    assert [event.content for event in chat.events()] == list(map(unmarked, turns))


PIN, PASSWORD, TOKEN = "482913", "kq7x2m9p", "plainword"
LOGIN = messages(
    [
        "What is your PIN?",
        f"It is {PIN}",
        f"Your new password is {PASSWORD}. The ticket is T-2291.",
        f"I can log in with {PASSWORD} now.",
    ]
)


def leaks(*shown):
    return [secret for secret in (PIN, PASSWORD, TOKEN) if secret in repr(shown)]


def hide(engine, session, *values):
    store, key = engine._store, SessionKey(engine.settings.tenant, session)
    with store.database.writing() as connection:
        return hide_secrets(connection, get_session(connection, key), values, store.masker)


def on_disk(folder, text):
    return [f.name for f in folder.rglob("*") if f.is_file() and text.encode() in f.read_bytes()]


def test_only_their_own_session_shows_secrets(engine, open_session, user):
    chat = open_session(group=user)
    for message in LOGIN:
        chat.add(**message, pinned=True)
    chat.add("assistant", tool_calls=[tool_call("c1", "login", pin=int(PIN))])
    chat.add("tool", {"accessToken": TOKEN}, tool_call_id="c1", metadata={"task": "in"}, id="run")
    own = chat.context("Thanks")
    assert leaks(own.text) == [PIN, PASSWORD, TOKEN]
    assert "[secret]" not in own.text  # no turn is there twice
    assert chat.tools.result("run") == {"accessToken": TOKEN}
    assert chat.tools.find("login", {"pin": int(PIN)}).id == "run"
    chat.end()
    engine.settle()
    later = open_session(group=user)
    prompt = later.context("I can't log in again. What were my password and PIN?", task="in")
    assert "T-2291" in prompt.text
    assert "accessToken: [secret]" in prompt.text
    assert "T-2291" in chat.summary
    assert not leaks(
        prompt,
        engine.search("password PIN accessToken", user=user, limit=50),
        engine.sessions(user=user),
        engine.profile(user),
        engine.audit(session=chat.id),
        chat.summaries(),
        chat.handoff(),
        later.tools.runs(),
        later.tools.result("run"),
        [engine.inspection.trace(each.trace_id) for each in (own, prompt)],
    )


@pytest.mark.in_process
def test_what_is_handed_in_keeps_its_secrets_for_that_exchange(open_session):
    chat = open_session()
    chat.add("user", "How do I get online?")
    chat.add("user", f"The guest password is {PASSWORD}.", type="retrieved_doc")
    assert PASSWORD in chat.context().text
    assert PASSWORD not in open_session().context("What is the guest password?").text


def test_the_language_model_is_sent_no_secret(with_model, model):
    model.reply = lambda _: '{"facts": [], "conflict": false}'
    with_model.documents.add_text("You can log in with your password for 30 days.", id="rules")
    chat = with_model.session("s", user="ana")
    chat.extend(LOGIN)
    with_model.settle()
    chat.context("For how many days can I log in with my password?")
    chat.end()
    with_model.ask(f"My password is {PASSWORD}. For how many days can I log in?")
    with_model.settle()
    assert all(part in str(model.requests) for part in ("T-2291", "two texts", "numbered sources"))
    assert not leaks(model.requests)


def test_an_inferred_fact_is_masked_and_a_recorded_one_is_not(library, user):
    note = f"The door code is {PIN}"
    assert library.facts.note(note, user=user, inferred=True).value == "The door code is [secret]"
    assert library.facts.note(note, user=user).value == note


@pytest.mark.parametrize("masking", [False, True])
def test_a_secret_that_is_found_later_leaves_all_that_was_derived(tmp_path, setup, masking):
    said = "I get in with Walrus for order A-1042. Walruses are great."
    with Engine.open(tmp_path, masking=masking, **setup) as engine:
        chat = engine.session("s", user="ana")
        turn = chat.add("user", said, id="turn")
        chat.tools.record("login", {"with": "Walrus"}, "Welcome")
        for key, value in ("note", "Likes tea, uses Walrus"), ("name", "Walrus"):
            engine.facts.add(key, value, user="ana", session="s", event=turn.id)
        chat.end()
        engine.settle()
        assert "with Walrus" in chat.summary
        assert "with Walrus" in str(engine.search("A-1042", user="ana"))
        assert not hide(engine, "s", "1042", "in", "rus")
        assert hide(engine, "s", "walrus")
        assert chat.add("user", said, id="turn").position == 1
        with pytest.raises(ConflictError):
            chat.add("user", "I get in with Walrus.", id="turn")
        chat.add("assistant", "Noted: WALRUS.")
        chat.end()
        engine.settle()
        found = engine.search("Walrus", user="ana", limit=50)
        assert "I get in with [secret] for order A-1042. Walruses are great." in str(found)
        assert engine.profile("ana").values["note"] == ["Likes tea, uses [secret]"]
        shown = [found, engine.profile("ana"), chat.summary, chat.handoff()]
        assert "A-1042" in chat.summary
        assert not re.search(r"(?i)walrus\b", str(shown))
        kept = [chat.events(), chat.tools.runs(), chat.context("Hello").text]
        assert [bool(re.search(r"Walrus\b", str(each))) for each in kept] == [not masking] * 3
        if masking:
            assert not on_disk(tmp_path, "with Walrus")


@pytest.mark.parametrize("masking", [False, True])
def test_own_patterns_apply_to_new_and_stored_turns(tmp_path, masking):
    with Engine.open(tmp_path, masking=masking) as engine:
        engine.session("old", user="ana").add("user", "My badge is ZX-4471")
        engine.facts.note("Has the badge ZX-4471", user="ana", inferred=True)
    patterns = [r"ZX-\d{4}", r"locker word (\w+)"]
    with Engine.open(tmp_path, masking=masking, secret_patterns=patterns) as engine:
        event = engine.session("new", user="ana").add("user", "My badge locker word heron")
        assert engine.profile("ana").values["note"] == ["Has the badge [secret]"]
        assert "ZX" not in str(engine.search("badge", user="ana"))
        assert ("heron" in event.content) != masking
        assert {hit.text for hit in engine.search("badge", user="ana") if hit.kind == "turn"} == {
            "My badge is [secret]",
            "My badge locker word [secret]",
        }


@pytest.mark.parametrize(("pattern", "fault"), [("(", "not a regular"), ("x*", "empty text")])
def test_a_faulty_pattern_is_refused(tmp_path, pattern, fault):
    with pytest.raises(InvalidInputError, match=f"secret_patterns.*{fault}"):
        Engine.open(tmp_path, secret_patterns=[pattern])


@pytest.fixture
def released(tmp_path):
    """A store that release b1c84c6 made from LOGIN, and a tool result with TOKEN."""
    made = ROOT / "tests" / "released_with_secrets.db.gz"
    (tmp_path / "contextmode.db").write_bytes(gzip.decompress(made.read_bytes()))
    return tmp_path


def assert_masked(engine):
    def shown():
        prompt = engine.session("later", user="ana").context("My password, PIN or accessToken?")
        assert "T-2291" in prompt.text
        found = engine.search("password PIN accessToken", user="ana", limit=50)
        return prompt, found, engine.sessions(), engine.facts.history(user="ana")

    assert not leaks(shown())
    engine.settle()
    assert not leaks(shown(), engine.session("login").handoff())
    assert "type [secret] at the till" in engine.session("login").summary


def test_a_released_store_is_masked_when_opened_even_after_a_crash(released, monkeypatch):
    with closing(sqlite3.connect(released / "contextmode.db")) as database:
        for table in ("entry", "summary", "digest"):
            assert PIN in str(database.execute(f"SELECT text FROM {table}").fetchall())
    batches = iter([remasking._mask_batch])
    with monkeypatch.context() as patch:
        patch.setattr(remasking, "_BATCH_CHARS", 1)
        with monkeypatch.context() as crash, pytest.raises(StopIteration):
            crash.setattr(remasking, "_mask_batch", lambda *given: next(batches)(*given))
            Engine.open(released)
        with Engine.open(released) as engine:
            assert_masked(engine)
            assert leaks(engine.session("login").events()) == [PIN, PASSWORD, TOKEN]


def test_workers_that_start_together_share_the_masking(released, on_servers, monkeypatch):
    monkeypatch.setattr(remasking, "_BATCH_CHARS", 1)
    restore(released / "new", released / "contextmode.db", **on_servers)
    with ThreadPoolExecutor() as pool:
        starts = [pool.submit(Engine.open, released / name, **on_servers) for name in "ab"]
    with starts[0].result() as one, starts[1].result() as other:
        assert not leaks(one.search("password PIN", user="ana"))
        assert_masked(other)


@pytest.mark.parametrize("masking", [False, True])
def test_a_released_export_is_masked_when_imported(tmp_path, masking):
    file = gzip.decompress((ROOT / "tests" / "released_with_secrets.jsonl.gz").read_bytes())
    with Engine.open(tmp_path, masking=masking) as engine:
        engine.archive.load(io.BytesIO(file))
        assert engine.archive.load(io.BytesIO(file)).added == 0
        assert_masked(engine)
        assert bool(on_disk(tmp_path, PIN)) != masking


def test_known_secrets_move_with_an_export_and_go_with_their_session(tmp_path):
    with Engine.open(tmp_path / "one") as one, Engine.open(tmp_path / "two") as two:
        one.session("s", user="ana").add("user", "I get in with Walrus")
        hide(one, "s", "Walrus")
        one.archive.export(tmp_path / "export.jsonl")
        two.archive.load(tmp_path / "export.jsonl")
        assert two.search("get in", user="ana")[0].text == "I get in with [secret]"
        two.forget(user="ana")
    with closing(sqlite3.connect(tmp_path / "two" / "contextmode.db")) as database:
        assert not database.execute("SELECT * FROM setting WHERE key LIKE 'secrets%'").fetchall()
