"""The parts of a chat completion request that concern us. The rest passes through."""

from collections.abc import Callable
from functools import cached_property

from contextmode.errors import InvalidInputError
from contextmode.memory.sessions.alignment import Mark
from contextmode.memory.sessions.events import SENT_FIELDS, SYSTEM_ROLES
from contextmode.memory.sessions.messages import Message, content_text, fingerprint, is_parts
from contextmode.memory.validation import Checked, Count, Id, JsonObjects


class ChatRequest(Checked):
    messages: JsonObjects
    tools: JsonObjects | None = None
    output_tokens: Count | None = None
    user: Id | None = None
    session: Id | None = None
    policy: Id | None = None
    is_retry: bool = False

    @cached_property
    def instructions(self) -> list[str]:
        given = [m.get("content") for m in self.messages if m.get("role") in SYSTEM_ROLES]
        if not all(
            each is None or isinstance(each, str) or is_parts(each, "user") for each in given
        ):
            raise InvalidInputError("messages: a system message's content must be text or parts")
        return [content_text(each) for each in given]

    @cached_property
    def said(self) -> list[Message]:
        """The conversation as it was sent, less instructions and messages with nothing in them."""
        if not all(isinstance(message.get("role"), str) for message in self.messages):
            raise InvalidInputError("messages: each needs a role")
        spoken = (message for message in self.messages if message["role"] not in SYSTEM_ROLES)
        return [message for message in spoken if storable(message)]

    def marks(self, masked: Callable[[Message], Message]) -> list[Mark]:
        """By which the messages are known among those stored."""
        return [mark_of(message, masked) for message in self.said]


def mark_of(message: Message, masked: Callable[[Message], Message]) -> Mark:
    role = message["role"]
    said = storable(message) or {"role": role, "content": None}
    return Mark(fingerprint(masked(said)), role == "assistant", role == "user")


def storable(message: Message) -> Message:
    """Without the fields of a client's or a provider's own; empty if nothing is left."""
    kept = {key: message[key] for key in (*SENT_FIELDS, "function_call") if message.get(key)}
    content = message.get("content")
    if content in (None, []) and not kept.keys() & {"tool_calls", "function_call", "refusal"}:
        return {"role": "tool", "content": "", **kept} if message["role"] == "tool" else {}
    return {"role": message["role"], "content": content, **kept}
