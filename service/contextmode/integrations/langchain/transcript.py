"""Convert between an agent's messages and a session's events."""

import json
from collections.abc import Sequence
from hashlib import sha256
from typing import cast

from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    ToolMessage,
    convert_to_messages,
    convert_to_openai_messages,
)

from contextmode.memory.sessions.events import SYSTEM_ROLES
from contextmode.memory.sessions.messages import Message
from contextmode.memory.sessions.threads import DIGEST_CHARS


def parted(
    sent: Sequence[AnyMessage], state: Sequence[AnyMessage]
) -> tuple[list[AnyMessage], list[AnyMessage], list[AnyMessage]]:
    """The conversation, between what other middleware put before and after it for one call."""
    if [m.type for m in sent] == [m.type for m in state]:  # at most reworded
        sent = [
            m if m is own else m.model_copy(update={"id": own.id})
            for m, own in zip(sent, state, strict=True)
        ]
    ids = {message.id for message in state}
    parts: tuple[list[AnyMessage], list[AnyMessage], list[AnyMessage]] = ([], [], [])
    before, conversation, after = parts
    for message in sent:
        if message.type != "system":
            lasting = message.id in ids or isinstance(message, ToolMessage)
            (conversation if lasting else after if conversation else before).append(message)
    return parts


def is_end_of(conversation: Sequence[AnyMessage], state: Sequence[AnyMessage]) -> bool:
    """Not if other middleware has left some of the later messages out of this call."""
    kept = (m.id for m in reversed(state) if m.type != "system")
    return all(message.id == next(kept, None) for message in reversed(conversation))


def as_events(messages: Sequence[AnyMessage]) -> list[Message]:
    """Without the summary that `SummarizationMiddleware` writes in the user's role."""
    said = (m for m in messages if m.additional_kwargs.get("lc_source") != "summarization")
    events = (event for message in said for event in _events(message))
    return [event for event in events if event["role"] not in SYSTEM_ROLES]


def restored(prompt: list[Message], originals: Sequence[AnyMessage]) -> list[AnyMessage]:
    """Calls and results that are whole go as the agent has them, with what providers signed."""
    calls = {call["id"] for each in prompt for call in each.get("tool_calls", ())}
    whole = {
        _step(event): message
        for message in originals
        if calls and not calls.isdisjoint(_call_ids(message))
        for event in _events(message)
    }
    return [
        whole.get(_step(each)) or cast(AnyMessage, convert_to_messages([each])[0])
        for each in prompt
    ]


def _call_ids(message: AnyMessage) -> list[str | None]:
    if message.type == "ai":
        return [call["id"] for call in (*message.tool_calls, *message.invalid_tool_calls)]
    return [message.tool_call_id] if message.type == "tool" else []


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


def _step(message: Message) -> str:
    return _digest([message["content"], message.get("tool_calls"), message.get("tool_call_id")])


def _digest(value: object) -> str:
    text = json.dumps(value, sort_keys=True, default=str)
    return sha256(text.encode()).hexdigest()[:DIGEST_CHARS]
