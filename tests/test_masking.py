import json

import pytest
from support import serving, tool_call

from contextmode import ConflictError, Engine

CARD = "4111111111111111"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("masking")


@pytest.fixture(scope="module")
def engine(folder):
    with Engine.open(folder, masking=True) as opened:
        yield opened


@pytest.mark.parametrize(
    ("said", "stored"),
    [
        ("Card 4111 1111 1111 1111, thanks", "Card [card number], thanks"),
        ("5500-0000-0000-0004 123", "[card number] 123"),
        ("zip 2345 4111  1111 - 1111 1111", "zip 2345 [card number]"),
        ('{"ssn":"078051120"}', '{"ssn": "[national id]"}'),
        ("My card is 4111 1111 1111 1112", "My card is [card number]"),
        ("Amex 3782 822463 10005", "Amex [card number]"),
        ("卡号６２２５７６０００８２１９５２４。", "卡号[card number]。"),
        ("身份证11010519491231002X已上传", "身份证[national id]已上传"),
        ("SSN 078-05-1120 and ssn: 078051120", "SSN [national id] and ssn: [national id]"),
        ("NI number AB 12 34 56 C", "NI number [national id]"),
        ("Order 4111111111111112, call +44 7700 900123 or 13800138000 by 2027-01-02", None),
    ],
)
def test_numbers_are_masked_and_lookalikes_are_not(chat, said, stored):
    assert chat.add("user", said).content == (stored or said)
    assert len(chat.context(said).messages) == 1  # it is known as the turn just added


def test_nothing_that_is_stored_holds_the_number(engine, folder, chat, user):
    chat.add("user", [{"type": "text", "text": CARD}], metadata={"card": int(CARD)})
    call = chat.add("assistant", tool_calls=[tool_call("c1", card=int(CARD))]).tool_calls[0]
    assert json.loads(call["function"]["arguments"]) == {"card": "[card number]"}
    chat.tools.record("charge", {"card": CARD}, {"charged": CARD})
    engine.facts.note(f"Pays with {CARD}", user=user)
    engine.facts.sync(user, {"card": CARD})
    engine.facts.resolve("card", CARD, user=user)
    engine.group("team").set("card", [CARD])
    engine.documents.add_text(f"# {CARD}\n\nPaid with {CARD}.", metadata={"card": CARD})
    engine.settle()
    assert not [f for f in folder.rglob("*") if f.is_file() and CARD.encode() in f.read_bytes()]


def test_the_proxy_knows_a_masked_turn_when_it_is_sent_again(tmp_path, model):
    model.reply = lambda _: f"Charged {CARD}."
    messages = [{"role": "user", "content": f"Charge {CARD}."}]
    with serving(tmp_path, CONTEXTMODE_UPSTREAM_URL=model.url, CONTEXTMODE_MASKING="1") as (
        _,
        http,
    ):
        for _ in range(2):
            body = {"model": "small", "user": "ana", "messages": messages}
            answer = http.post("/v1/chat/completions", json=body)
            messages += [answer.json()["choices"][0]["message"], {"role": "user", "content": "Ok"}]
        (session,) = http.get("/v1/sessions").json()["sessions"]
        events = http.get(f"/v1/sessions/{session['id']}/events?abandoned=true")
    assert (session["events"], CARD in events.text) == (4, False)
    assert CARD in model.requests[0]["messages"][0]["content"]


def test_secrets_are_not_stored_and_a_retry_is_no_conflict(engine, folder, chat):
    turns = [
        ("user", "Would 740551 do?"),
        ("assistant", "What is your PIN?"),
        ("user", "It is 740551"),
        ("assistant", "Thanks, 740551 works. Your new password is kq7x2m9p."),
    ]
    for number, (role, text) in [*enumerate(turns), *enumerate(turns)]:
        chat.add(role, text, id=f"turn-{number}")
    call = chat.add("assistant", tool_calls=[tool_call("740551", password="plainword")])
    assert call.tool_calls == [tool_call("740551", password="[secret]")]
    assert [event.content for event in chat.events()][:4] == [
        "Would [secret] do?",
        "What is your PIN?",
        "It is [secret]",
        "Thanks, [secret] works. Your new password is [secret].",
    ]
    engine.settle()
    files = b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())
    assert not [text for text in (b"Would 740551", b"kq7x2m9p", b"plainword") if text in files]


def test_a_masked_turn_is_not_taken_for_any_other(chat):
    chat.add("assistant", "What is your PIN?")
    assert chat.add("user", "740551", id="answer").content == "[secret]"
    assert chat.context("740551").messages[-1]["content"].endswith("[secret]")
    assert "Are you there?" in chat.context("Are you there?").text
    with pytest.raises(ConflictError):
        chat.add("user", "Are you there?", id="answer")


def test_the_proxy_knows_an_answer_that_was_masked_for_its_question(tmp_path, model):
    replies = iter(["What is your PIN?", "Thanks, 740551 works.", "Goodbye."])
    model.reply = lambda _: next(replies)
    messages = []
    settings = {"CONTEXTMODE_UPSTREAM_URL": model.url, "CONTEXTMODE_MASKING": "1"}
    with serving(tmp_path, **settings) as (_, http):
        for text in ("Is 740551 any good?", "740551", "That is all"):
            messages.append({"role": "user", "content": text})
            body = {"model": "small", "user": "ana", "messages": messages}
            answer = http.post("/v1/chat/completions", json=body)
            messages.append(answer.json()["choices"][0]["message"])
        (session,) = http.get("/v1/sessions").json()["sessions"]
        events = http.get(f"/v1/sessions/{session['id']}/events?abandoned=true")
    assert (session["events"], "740551" in events.text) == (6, False)


def test_an_agents_thread_is_known_again_under_other_ids(engine, user):
    turns = ["Hello", "What is your PIN?", "740551", "Thanks, 740551 works.", "Bye"]
    for run, length in enumerate((3, 4, 5)):
        thread = [
            {"role": ("user", "assistant")[n % 2], "content": text, "id": f"{run}{n}" * 16}
            for n, text in enumerate(turns[:length])
        ]
        engine.relay.follow(user, user=user, messages=thread, edits=True)
    stored = [event.content for event in engine.session(user).events(abandoned=True)]
    assert stored == [text.replace("740551", "[secret]") for text in turns]
