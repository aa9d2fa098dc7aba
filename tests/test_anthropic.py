import re
from collections.abc import Iterator

import pytest
from anthropic import Anthropic, BadRequestError
from anthropic.types import MessageParam
from pydantic import TypeAdapter

from contextmode import InvalidInputError, Policy


def text(words):
    return {"type": "text", "text": words}


def image(url):
    return {"type": "image_url", "image_url": {"url": url, "detail": "low"}}


def call(id, arguments):
    return {"id": id, "type": "function", "function": {"name": "track", "arguments": arguments}}


def in_full(value):
    """Pydantic checks an iterable only as it is read."""
    if isinstance(value, dict):
        return {key: in_full(item) for key, item in value.items()}
    return [in_full(item) for item in value] if isinstance(value, list | Iterator) else value


def checked(context):
    messages = context.to_anthropic()["messages"]
    adapter = TypeAdapter(list[MessageParam])
    assert in_full(adapter.validate_python(messages)) == messages
    assert all(m["role"] == ("user", "assistant")[n % 2] for n, m in enumerate(messages))
    return [message["content"] for message in messages]


def test_the_client_sends_it(open_session, model):
    context = open_session(policy=Policy(system="Be brief.")).context("Hello")
    model.reply = lambda _: (400, "seen")
    with Anthropic(base_url=model.url, api_key="none") as client, pytest.raises(BadRequestError):
        client.messages.create(model="m", max_tokens=9, **context.to_anthropic())
    assert model.requests[0]["system"] == "Be brief."
    assert model.requests[0]["messages"] == [{"role": "user", "content": [text("Hello")]}]


def test_calls_get_valid_distinct_ids_and_results_lead_the_next_turn(chat):
    chat.add("user", "Track both.")
    chat.add("assistant", " ", tool_calls=[call("f.0", '{"id": 1}'), call("f:0", "")])
    chat.add("tool", "", tool_call_id="f:0")
    chat.add("tool", {"at": "Leeds"}, tool_call_id="f.0")
    chat.add("assistant", "Again.", tool_calls=[call("f.0", "{broken")])
    chat.add("tool", "no", tool_call_id="f.0")
    _, calls, results, again, last = checked(chat.context("And now?"))
    uses = [*calls, again[1]]
    ids = [use["id"] for use in uses]
    assert len(set(ids)) == 3 and all(re.fullmatch(r"[\w-]+", id, re.ASCII) for id in ids)
    assert [use["input"] for use in uses] == [{"id": 1}, {}, {"arguments": "{broken"}]
    assert results == [
        {"type": "tool_result", "tool_use_id": ids[1]},
        {"type": "tool_result", "tool_use_id": ids[0], "content": [text("at: Leeds")]},
    ]
    assert (last[0]["tool_use_id"], last[1]) == (ids[2], text("And now?"))


def test_media(chat):
    pdf = {"file_data": "data:application/pdf;base64,JVBERi0x", "filename": "a.pdf"}
    parts = [text(""), image("data:image/jpg;base64,AAAA"), image("https://example.com/a.png")]
    (blocks,) = checked(chat.context([*parts, {"type": "file", "file": pdf}]))
    assert [block["source"] for block in blocks] == [
        {"type": "base64", "media_type": "image/jpeg", "data": "AAAA"},
        {"type": "url", "url": "https://example.com/a.png"},
        {"type": "base64", "media_type": "application/pdf", "data": "JVBERi0x"},
    ]
    assert blocks[2]["title"] == "a.pdf"


def test_a_greeting_neighbours_and_an_empty_turn(chat):
    for role, words in ("assistant", "Hi"), ("user", "A"), ("assistant", ""), ("user", "B"):
        chat.add(role, words)
    chat.add("assistant", "So ")
    assert checked(chat.context())[1:] == [[text("Hi")], [text("A"), text("B")], [text("So")]]
    assert "system" not in chat.context().to_anthropic()


@pytest.mark.parametrize(
    ("part", "message"),
    [
        ({"type": "input_audio", "input_audio": {"data": "AA", "format": "wav"}}, "input_audio"),
        ({"type": "file", "file": {"file_id": "file-1"}}, "file_data"),
        ({"type": "file", "file": {"file_data": "data:text/csv;base64,AA"}}, "not a PDF"),
        (image("data:image/tiff;base64,AA"), "image/tiff"),
        (text(" "), "without an input"),
    ],
)
def test_what_the_api_cannot_take_is_named(chat, part, message):
    chat.extend([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}])
    context = chat.context([part])
    with pytest.raises(InvalidInputError, match=message):
        context.to_anthropic()
