"""Match an agent's messages with a session's events, and convert between the two."""

import json
from collections.abc import Sequence
from hashlib import sha256
from itertools import takewhile
from operator import eq
from typing import TYPE_CHECKING, Any, cast

from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    SystemMessage,
    ToolMessage,
    convert_to_messages,
    convert_to_openai_messages,
)

if TYPE_CHECKING:
    from contextmode.memory.sessions.events import Event

Message = dict[str, Any]

_DIGEST_CHARS = 16


def parted(
    sent: Sequence[AnyMessage], state: Sequence[AnyMessage]
) -> tuple[list[AnyMessage], list[AnyMessage], list[AnyMessage]]:
    """The conversation, between what other middleware put before and after it for one call."""
    if [m.type for m in sent] == [m.type for m in state]:  # at most reworded
        sent = [m.model_copy(update={"id": own.id}) for m, own in zip(sent, state, strict=True)]
    ids = {message.id for message in state}
    parts: tuple[list[AnyMessage], list[AnyMessage], list[AnyMessage]] = ([], [], [])
    before, conversation, after = parts
    for message in sent:
        if not isinstance(message, SystemMessage):
            lasting = message.id in ids or isinstance(message, ToolMessage)
            (conversation if lasting else after if conversation else before).append(message)
    return parts


def unrecorded(
    messages: Sequence[AnyMessage], stored: Sequence["Event"], *, edits: bool
) -> list[Message]:
    """The events to add. With `edits`, a last input that has changed counts as new."""
    versions = {event.id for event in stored}
    known = {id[:_DIGEST_CHARS] for id in versions}
    new: list[Message] = []
    for message in reversed([m for m in messages if not isinstance(m, SystemMessage)]):
        events = _events(message)
        last = events[-1]
        edited = edits and not new and last["role"] == "user" and last["id"] not in versions
        if last["id"][:_DIGEST_CHARS] in known and not edited:
            break
        # A user's turn again with no answer between is a failed run, tried once more.
        if not (new and last["role"] == "user" and _said(last) == _said(new[-1])):
            new += reversed(events)
    new.reverse()
    return new[_overlap(new, stored) :]


def restored(prompt: list[Message], originals: Sequence[AnyMessage]) -> list[AnyMessage]:
    """Calls and results that are whole go as the agent has them, with what providers signed."""
    whole = {
        _step(event): message
        for message in originals
        for event in _events(message)
        if event.get("tool_calls") or isinstance(message, ToolMessage)
    }
    return [
        whole.get(_step(each)) or cast(AnyMessage, convert_to_messages([each])[0])
        for each in prompt
    ]


def _events(message: AnyMessage) -> list[Message]:
    events = convert_to_openai_messages([message])
    if isinstance(message, AIMessage):
        for call in message.invalid_tool_calls:  # kept, since the agent answers them with an error
            if call["id"] and call["name"]:
                function = {
                    "name": call["name"],
                    "arguments": json.dumps({"invalid": call["args"]}),
                }
                broken = {"type": "function", "id": call["id"], "function": function}
                events[0].setdefault("tool_calls", []).append(broken)
    if isinstance(message, ToolMessage) and message.status == "error":
        events[0]["metadata"] = {"outcome": "failed"}
    return [event | {"id": _digest(message.id) + _digest(event)} for event in events]


def _overlap(new: list[Message], stored: Sequence["Event"]) -> int:
    """How many are stored under other ids, as with a retry or a resent history."""
    if not new or not _is_turn(new[0]):
        return 0
    ends = [place for place, each in enumerate(new, 1) if _is_turn(each)]
    said = [_said(new[end - 1]) for end in ends]
    turns = [e for e in stored if _is_turn({"role": e.role, "tool_calls": e.tool_calls})]
    held: list[tuple[str, Any]] = [(event.role, event.content) for event in turns]
    if len(new) == 1 and turns and turns[-1] is not stored[-1]:
        return 0  # a tool's result may be the answer, which makes the same input a new turn
    size = _shared_end(held, said)
    if not size and len(said) > 1 and said[:2] == held[:2]:  # resent, with its end replaced
        size = len(list(takewhile(bool, map(eq, said, held))))
        size += _shared_end(held[size:], said[size:])
    return ends[size - 1] if size else 0


def _shared_end(held: list[tuple[str, Any]], said: list[tuple[str, Any]]) -> int:
    """How many turns end `held` and begin `said`."""
    sizes = range(min(len(said), len(held)), 0, -1)
    return next((n for n in sizes if said[0] == held[-n] and said[:n] == held[-n:]), 0)


def _is_turn(message: Message) -> bool:
    return message["role"] in ("user", "assistant") and not message.get("tool_calls")


def _said(message: Message) -> tuple[str, Any]:
    return message["role"], message["content"]


def _step(message: Message) -> str:
    return _digest([message["content"], message.get("tool_calls"), message.get("tool_call_id")])


def _digest(value: object) -> str:
    text = json.dumps(value, sort_keys=True, default=str)
    return sha256(text.encode()).hexdigest()[:_DIGEST_CHARS]
