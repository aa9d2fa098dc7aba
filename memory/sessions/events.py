"""An event as it is reported, and as it is stored."""

import json
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, field_validator, model_validator

from contextmode.memory.sessions.messages import (
    REASONING_FIELDS,
    Message,
    is_parts,
    searchable_text,
    sendable,
)
from contextmode.memory.validation import (
    MAX_REQUEST_BYTES,
    Checked,
    Id,
    Json,
    JsonObjects,
    Metadata,
    Text,
    Time,
    check_size,
)
from contextmode.retrieval.errors import LimitError

Role = Literal["system", "developer", "user", "assistant", "tool", "function"]
EventType = Literal[
    "user_input", "assistant_output", "tool_result", "system_event", "retrieved_doc"
]

MAX_BATCH = 10_000
SYSTEM_ROLES = ("system", "developer")
DATA_TYPES = ("tool_result", "retrieved_doc")

_TYPE_OF_ROLE: dict[Role, EventType] = {
    "system": "system_event",
    "developer": "system_event",
    "user": "user_input",
    "assistant": "assistant_output",
    "tool": "tool_result",
    "function": "tool_result",
}
_DEFAULT_SOURCE_AND_PRIORITY: dict[EventType, tuple[str, int]] = {
    "system_event": ("system", 10),
    "user_input": ("user", 9),
    "assistant_output": ("assistant", 7),
    "tool_result": ("tool", 6),
    "retrieved_doc": ("document", 4),
}
_TOP_DOCUMENT_PRIORITY = 8
SENT_FIELDS = ("name", "tool_calls", "tool_call_id", "refusal", *REASONING_FIELDS)

WORDED_FIELDS = (
    "content",
    "tool_calls",
    "metadata",
    "refusal",
    "annotations",
    "audio",
    "function_call",
    *REASONING_FIELDS,
)


class NewEvent(Checked):
    """An OpenAI-shaped message, with what else the application knows about it."""

    role: Role
    content: Json = None
    id: Id | None = None
    name: Id | None = None
    at: Time | None = None
    tool_calls: JsonObjects | None = None
    tool_call_id: Id | None = None
    type: EventType | None = None
    source: Id | None = None
    priority: Annotated[int, Field(ge=0, le=10)] | None = None
    pinned: bool = False
    metadata: Metadata | None = None
    refusal: Text | None = None
    reasoning: Text | None = None
    reasoning_content: Text | None = None
    # A reply from the OpenAI client carries these three. They are kept, and never sent.
    annotations: Json = None
    audio: Json = None
    function_call: Json = None

    @model_validator(mode="before")
    @classmethod
    def _from_sdk_object(cls, value: object) -> object:
        return value.model_dump(exclude_none=True) if isinstance(value, BaseModel) else value

    @field_validator("tool_calls")
    @classmethod
    def _check_calls(cls, calls: list[dict[str, Any]] | None) -> list[dict[str, Any]] | None:
        for call in calls or ():
            body = call.get("function") or call.get("custom")
            name = body.get("name") if isinstance(body, dict) else None
            if not isinstance(call.get("id"), str) or not isinstance(name, str):
                raise ValueError("each call needs an id, and a function with a name")
        if len({call["id"] for call in calls or ()}) < len(calls or ()):
            raise ValueError("two calls have the same id")
        return calls or None

    @model_validator(mode="after")
    def _check_whole(self) -> Self:
        if self.tool_calls and self.role != "assistant":
            raise ValueError("tool_calls: only an assistant message makes calls")
        if self.tool_call_id and self.role in ("user", "assistant") and self.type is None:
            raise ValueError("tool_call_id: only a tool message answers a call")
        if self.content is None:
            if not (self.tool_calls or self.refusal or self.audio or self.function_call):
                raise ValueError("content: is required, unless the message has tool_calls")
        elif self.event_type in ("user_input", "assistant_output") and not (
            isinstance(self.content, str) or is_parts(self.content, self.role)
        ):
            raise ValueError("content: must be text, or a list of parts that each have a type")
        try:
            check_size(self.text)
        except LimitError as error:
            raise LimitError(f"content: {error}") from None
        return self

    @property
    def event_type(self) -> EventType:
        return self.type or _TYPE_OF_ROLE[self.role]

    @cached_property
    def message(self) -> Message:
        sent = {key: value for key in SENT_FIELDS if (value := getattr(self, key)) is not None}
        return {"role": self.role, "content": self.content, **sent}

    @cached_property
    def as_sent(self) -> Message:
        return sendable(self.message)

    @cached_property
    def text(self) -> str:
        rendered = self.message | {"content": self.as_sent["content"]}
        return searchable_text(rendered, self.event_type in DATA_TYPES)

    @property
    def kept_metadata(self) -> dict[str, Any]:
        unsent = {key: getattr(self, key) for key in ("annotations", "audio", "function_call")}
        return {key: value for key, value in unsent.items() if value} | (self.metadata or {})

    @property
    def source_or_default(self) -> str:
        return self.source or _DEFAULT_SOURCE_AND_PRIORITY[self.event_type][0]

    @property
    def is_searchable(self) -> bool:
        """A system prompt is for its own session alone, and must not surface in another."""
        private = self.role in SYSTEM_ROLES and self.type is None and not self.pinned
        return not private and bool(self.text.strip())

    @property
    def priority_or_default(self) -> float:
        if self.priority is not None:
            return self.priority
        metadata = self.metadata or {}
        relevance = metadata.get("relevance", metadata.get("score"))
        if self.event_type == "retrieved_doc" and isinstance(relevance, int | float):
            return _TOP_DOCUMENT_PRIORITY * min(max(relevance, 0), 1)
        return _DEFAULT_SOURCE_AND_PRIORITY[self.event_type][1]


class Batch(Checked):
    events: Annotated[list[NewEvent], Field(max_length=MAX_BATCH, fail_fast=True)]

    @model_validator(mode="after")
    def _check_whole(self) -> Self:
        size = sum(len(_as_json([e.message, e.kept_metadata]).encode()) for e in self.events)
        if size > MAX_REQUEST_BYTES:
            raise LimitError("events: are over the limit of 32 MB a request, media included")
        return self


@dataclass(frozen=True, slots=True)
class Event:
    id: str
    role: Role
    content: Any
    at: datetime
    tokens: int
    topic: int
    type: EventType
    source: str
    priority: int
    pinned: bool
    name: str | None
    tool_calls: list[dict[str, Any]] | None
    tool_call_id: str | None
    metadata: dict[str, Any]
    position: int
    abandoned: bool = False


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
