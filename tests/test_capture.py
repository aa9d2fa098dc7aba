from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai.types.chat import ChatCompletionMessage
from support import count, say, texts, tool_call

from contextmode import ConflictError, InvalidInputError, LimitError, NotFoundError, Policy

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}}


def test_roles_map_to_types_with_default_priorities(chat):
    chat.add("system", "Be brief.")
    chat.add("user", "Where is it?")
    chat.add("assistant", None, tool_calls=[tool_call("c1")])
    chat.add("tool", "In transit", tool_call_id="c1")
    chat.add("tool", "Shipping takes a week.", type="retrieved_doc")
    assert [(event.type, event.priority) for event in chat.events()] == [
        ("system_event", 10),
        ("user_input", 9),
        ("assistant_output", 7),
        ("tool_result", 6),
        ("retrieved_doc", 4),
    ]


@pytest.mark.parametrize(("relevance", "priority"), [(0, 0), (0.5, 4), (0.9, 7), (1, 8), (17, 8)])
def test_a_document_takes_its_priority_from_its_relevance(chat, relevance, priority):
    event = chat.add("tool", "text", type="retrieved_doc", metadata={"relevance": relevance})
    assert event.priority == priority


def test_every_field_comes_back(chat):
    fields = {"id": "m1", "name": "Ana", "source": "sms", "priority": 3, "pinned": True}
    added = chat.add(
        "user", "Hello there", at="2024-03-01T10:00+02:00", metadata={"a": [1]}, **fields
    )
    assert chat.events() == [added]
    assert {key: getattr(added, key) for key in fields} == fields
    assert added.at == datetime(2024, 3, 1, 8, tzinfo=UTC)
    assert (added.metadata, added.tokens) == ({"a": [1]}, count("Hello there"))


@pytest.mark.parametrize("at", ["2024-03-01T10:00:00", datetime(2024, 3, 1, 10)])  # noqa: DTZ001
def test_a_time_with_no_zone_is_utc(chat, at):
    chat.add("user", "hello", at=at)
    assert chat.events()[0].at == datetime(2024, 3, 1, 10, tzinfo=UTC)


def test_a_reply_from_the_openai_client_is_taken_as_it_is(chat):
    reply = ChatCompletionMessage(role="assistant", content=None, tool_calls=[tool_call("c1")])
    chat.extend([reply, reply.model_dump()])
    chat.add("assistant", reply.content, tool_calls=reply.tool_calls)
    assert [event.tool_calls for event in chat.events()] == [[tool_call("c1")]] * 3


def test_content_parts_are_searchable_and_come_back_unchanged(engine, chat, user):
    parts = [{"type": "text", "text": "I keep bees"}, {"type": "text", "text": "in Porto"}, IMAGE]
    chat.add("user", parts)
    assert chat.events()[0].content == parts
    assert chat.context().messages == [{"role": "user", "content": parts}]
    assert texts(engine.search("Porto", user=user)) == ["I keep bees\nin Porto"]


def test_special_tokens_are_plain_text(engine, chat, user):
    text = "What does <|endoftext|> or </s> mean?"
    assert chat.add("user", text).tokens == count(text)
    chat.add("tool", f"Manual: {text}", type="retrieved_doc")
    engine.settle()
    assert engine.search(text, user=user)[0].text == text
    assert chat.context(text).text.count(text) == 2


def test_a_nul_or_half_a_pair_is_replaced(engine, chat, user):
    chat.add("user", "a\0b \ud83d c \ud83d\ude00", metadata={"k\0": ["\ud83d"]})
    chat.add("user", "later writes work")
    first, _ = chat.events()
    assert (first.content, first.metadata) == ("a\ufffdb \ufffd c 😀", {"k\ufffd": ["\ufffd"]})
    engine.settle()
    assert chat.context("x\0\ud83d").messages[-1]["content"].endswith("x\ufffd\ufffd")
    assert engine.search("\ud83d later", user=user)


@given(st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"])))
def test_any_text_counts_and_round_trips(open_session, text):
    chat = open_session(user=None)
    chat.add("user", text)
    (event,) = chat.events()
    assert (event.content, event.tokens) == (text, count(text))
    assert chat.context().messages == [{"role": "user", "content": text}]


@pytest.mark.in_process
def test_a_megabyte_of_spaces_is_counted(chat):
    assert chat.add("user", " " * 1_048_576).tokens > 1000


def test_repeating_an_id_is_a_no_op_unless_the_content_differs(chat):
    first = chat.add("user", "hello", id="m1")
    assert chat.add("user", "hello", id="m1") == first
    with pytest.raises(ConflictError, match="id: 'm1'"):
        chat.extend(
            [{"role": "user", "content": "new"}, {"role": "user", "content": "x", "id": "m1"}]
        )
    assert chat.events() == [first]


def test_ids_are_exact(engine, user):
    for name in (user, user.upper(), f"{user} "):
        engine.session(name, user=name).add("user", f"I am [{name}]")
    assert texts(engine.search(user, user=user.upper())) == [f"I am [{user.upper()}]"]


@pytest.mark.parametrize(
    ("fault", "named"),
    [
        ({"role": "robot"}, r"events\[1\].role.*robot"),
        ({"at": "last Tuesday"}, "at.*last Tuesday"),
        ({"at": 1700000000}, "at"),
        ({"priority": 11}, "priority"),
        ({"type": "memo"}, "type"),
        ({"contnet": "x"}, "contnet: unknown field"),
        ({"content": None}, "content"),
        ({"content": 7}, "content"),
        ({"content": ["loose text"]}, "content"),
        ({"id": ""}, r"\.id"),
        ({"id": 7}, r"\.id"),
        ({"id": "a\0"}, r"\.id"),
        ({"metadata": {"x": float("nan")}}, "metadata"),
        ({"metadata": {"x": object()}}, "object is not a JSON value"),
        ({"tool_calls": [tool_call("c1")]}, "tool_calls"),
        ({"role": "assistant", "tool_calls": [{"id": "c1"}]}, "tool_calls"),
    ],
)
def test_a_bad_event_is_named_and_its_batch_is_not_stored(chat, fault, named):
    good = {"role": "user", "content": "fine"}
    with pytest.raises(InvalidInputError, match=named):
        chat.extend([good, good | fault])
    assert chat.events() == []


def test_limits_are_refused(chat):
    with pytest.raises(LimitError, match="content.*1 MB"):
        chat.add("user", "字" * 350_000)
    with pytest.raises(LimitError, match="input.*1 MB"):
        chat.context("x" * 1_048_577)
    with pytest.raises(LimitError, match="32 MB"):
        chat.add("user", [{"type": "image_url", "image_url": {"url": "A" * 34_000_000}}])
    nested = {}
    nested["again"] = nested
    with pytest.raises(LimitError, match="^events: is over the limit of 10,000 items$"):
        chat.extend([{"role": "user", "content": "a"}] * 10_001)
    with pytest.raises(LimitError, match="^collections: is over the limit of 32 items$"):
        Policy(collections=["a"] * 33)
    with pytest.raises(LimitError, match="metadata.*nested"):
        chat.add("user", "x", metadata=nested)
    assert chat.events() == []


def test_a_session_never_changes_hands(engine, chat, user):
    with pytest.raises(ConflictError, match="user"):
        engine.session(chat.id, user="someone else", policy=Policy(system="changed"))
    with pytest.raises(ConflictError, match="user"):
        chat.identify("someone else")
    assert (engine.session(chat.id).user, chat.policy.system) == (user, None)


def test_identify_brings_an_anonymous_session_into_the_users_memory(engine, open_session, user):
    say(open_session(), "Do you sell gift cards?", "Yes.")
    visitor = open_session(user=None)
    visitor.add("user", "My parrot is called Kiwi.")
    engine.settle()
    later = open_session()
    assert "Kiwi" not in later.context("What is my bird's name?").text
    visitor.identify(user)
    assert "Kiwi" in later.context("What is my parrot called?").text
    engine.settle()
    assert "Kiwi" in later.context("我的鹦鹉叫什么名字？").text
    assert "gift cards" in visitor.context("Are there gift cards?").text


def test_an_ended_session_is_remembered_and_can_go_on(chat):
    say(chat, "My locker is 5821.", "Noted.")
    chat.end()
    chat.add("user", "Which was it?")
    assert "5821" in chat.context().text


def test_a_policy_is_kept_until_another_is_given(engine, open_session):
    chat = open_session(policy=Policy(system="One."))
    assert engine.session(chat.id).context("hi").messages[0]["content"] == "One."
    engine.session(chat.id, policy=Policy(system="Two."))
    assert chat.context("hi").messages[0]["content"] == "Two."


def test_reading_a_deferred_session_does_not_create_it(engine):
    with pytest.raises(NotFoundError):
        engine.session("never opened", defer=True).events()
