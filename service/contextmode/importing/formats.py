"""Records as conversations and notes, all checked before any is stored."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from contextmode.errors import InvalidInputError
from contextmode.importing.fields import Options, known, role_of, time_in, time_of
from contextmode.importing.files import Record, csv_records, json_records, naming, record, texts_of
from contextmode.memory.facts.claims import NOTE
from contextmode.memory.facts.requests import NewClaim
from contextmode.memory.sessions.events import Batch, NewEvent
from contextmode.memory.validation import checked_id, input_error

_IS_JSON = {".csv": False, ".tsv": False, ".json": True, ".jsonl": True, ".ndjson": True}
_ROUNDED = re.compile(r"\d([.,]\d+)?[eE]\+\d+")
_PASSED_ON = "tool_calls tool_call_id function_call refusal reasoning reasoning_content".split()
_PASSED_ON_IF_OBJECT = ("audio", "metadata")  # a CSV's column may only share the name


@dataclass(slots=True)
class Conversation:
    user: str | None
    label: str | None  # what the file calls it
    events: list[NewEvent]


@dataclass(slots=True)
class History:
    format: str
    conversations: list[Conversation] = field(default_factory=list)
    notes: list[NewClaim] = field(default_factory=list)
    skipped: int = 0  # rows with no text


def read(path: Path, options: Options) -> History:
    texts = texts_of(path)
    if not texts[0].strip():
        raise InvalidInputError("is empty")
    is_json = _IS_JSON.get(path.suffix.lower(), texts[0].lstrip()[0] in "{[")
    format = options.format or (None if is_json else "csv")
    records_of = csv_records if format == "csv" else json_records
    records = [each for text in texts for each in records_of(text)]
    first = records[0].fields if records else {}
    history = History(
        format or ("chatgpt" if "mapping" in first else "mem0" if "memory" in first else "jsonl")
    )
    if history.format == "mem0":
        history.notes = [_note(each, options) for each in records]
    elif history.format == "chatgpt":
        history.conversations = [_chatgpt(each, options) for each in records]
    else:
        said = [each for each in records if known(each.fields).get("content") != ""]
        if records and not said:
            raise InvalidInputError("content: is blank in every row")
        history.skipped = len(records) - len(said)
        history.conversations = list(_transcript(said, options))
    history.conversations = [each for each in history.conversations if each.events]
    return history


def _id(name: str, value: object) -> str | None:
    if value is None or value == "":
        return None
    text = str(value) if type(value) in (int, float) else value
    if isinstance(text, str) and _ROUNDED.fullmatch(text):  # several ids may have become one
        raise InvalidInputError(f"{name}: {text} was rounded by a spreadsheet; export it as text")
    # A column of whole numbers with gaps comes out of pandas as 101.0.
    return re.sub(r"\A(\d+)\.0\Z", r"\1", checked_id(name, text))


def _event(message: Record, options: Options, at: datetime | None = None) -> NewEvent:
    fields = known(message.fields)
    rest = {
        name: value
        for name, value in message.fields.items()
        if value and name in (*_PASSED_ON, *(_PASSED_ON_IF_OBJECT if type(value) is dict else ()))
    }
    with naming(message.place):
        event = NewEvent.of(
            role=role_of(fields.get("role"), options),
            content=fields.get("content"),
            name=_id("name", fields.get("name")),
            at=time_in(fields, options) or at,
            **rest,
        )
        Batch.of(events=[event])  # the size of its media
    return event


def _transcript(records: list[Record], options: Options) -> Iterator[Conversation]:
    """A record is a whole conversation, or one message of the session that it names."""
    rows: dict[str | None, list[tuple[Record, str | None]]] = defaultdict(list)
    for each in records:
        fields, messages = known(each.fields), each.fields.get("messages")
        with naming(each.place):
            user, label = _id("user", fields.get("user")), _id("session", fields.get("session"))
            if "messages" not in each.fields:
                rows[label].append((each, user))
                continue
            if not isinstance(messages, list):
                raise InvalidInputError("messages: should be a list")
            at, label = time_in(fields, options), label or _id("id", each.fields.get("id"))
            events = []
            for number, message in enumerate(messages, 1):
                events.append(_event(record(f"message {number}", message), options, at))
                at = events[-1].at
        yield Conversation(user or options.user, label, events)
    for label, group in rows.items():
        yield from _by_user(label, group, options)


def _by_user(
    label: str | None, rows: list[tuple[Record, str | None]], options: Options
) -> Iterator[Conversation]:
    """A row with no user, such as the agent's, belongs to the only user of its session."""
    named = {user for _, user in rows if user}
    usual = min(named) if len(named) == 1 and (label or not options.user) else options.user
    said: dict[str | None, list[NewEvent]] = defaultdict(list)
    for row, user in rows:
        if named and not (user or usual):
            raise InvalidInputError(f"{row.place}: user: is blank, among rows of several users")
        events = said[user or usual]
        events.append(_event(row, options, events[-1].at if events else None))
    for user, events in said.items():
        times = [event.at for event in events if event.at]
        if len(times) == len(events):
            newest_first = times[0] > times[-1] and times == sorted(times, reverse=True)
            events = sorted(events[:: -1 if newest_first else 1], key=lambda event: str(event.at))
        yield Conversation(user, label, events)


class _Author(BaseModel):
    role: str


class _Content(BaseModel):
    parts: list[Any] | None = None


class _Message(BaseModel):
    author: _Author
    content: _Content | None = None
    create_time: float | str | None = None
    recipient: str | None = None
    metadata: dict[str, Any] | None = None

    @property
    def shown_text(self) -> str:
        """Empty for what the user never saw: instructions, reasoning and the use of tools."""
        hidden = (self.metadata or {}).get("is_visually_hidden_from_conversation")
        spoken = self.author.role in ("user", "assistant") and self.recipient in (None, "all")
        parts = self.content.parts if self.content and spoken and not hidden else None
        texts = (part.get("text") if isinstance(part, dict) else part for part in parts or ())
        return "\n".join(text for text in texts if text and isinstance(text, str))


class _Node(BaseModel):
    parent: str | None = None
    message: _Message | None = None


class _Tree(BaseModel):
    mapping: dict[str, _Node]
    current_node: str | None
    create_time: float | str | None = None


def _chatgpt(each: Record, options: Options) -> Conversation:
    fields = each.fields
    with naming(f"{each.place.replace('item', 'conversation')} ({fields.get('title')!r:.60})"):
        try:
            tree = _Tree.model_validate(fields)
        except ValidationError as error:
            raise input_error(error) from None
        branch, key = [], tree.current_node
        while key is not None:
            if (node := tree.mapping.pop(key, None)) is None:
                raise InvalidInputError(f"mapping: node {key!r:.60} is missing, or in a loop")
            branch.append(node.message)
            key = node.parent
        at, events = time_of(tree.create_time, options), []
        for message in reversed(branch):
            if message and (text := message.shown_text).strip():
                at = time_of(message.create_time, options) or at
                events.append(NewEvent.of(role=message.author.role, content=text, at=at))
        label = _id("id", fields.get("conversation_id") or fields.get("id"))
    return Conversation(options.user, label, events)


def _note(each: Record, options: Options) -> NewClaim:
    fields = each.fields
    with naming(each.place.replace("item", "memory")):
        if not (user := _id("user_id", fields.get("user_id")) or options.user):
            raise InvalidInputError("user_id: is missing; say whose it is with --user")
        if not isinstance(fields.get("memory"), str):
            raise InvalidInputError("memory: must be text")
        last_day = time_of(fields.get("expiration_date"), options)
        return NewClaim.of(
            key=NOTE,
            value=fields["memory"],
            user=user,
            at=time_of(fields.get("updated_at") or fields.get("created_at"), options),
            # mem0 still shows a memory on the day of its expiry. The year 9999 means never.
            expires_at=last_day + timedelta(days=1) if last_day and last_day.year < 9999 else None,
        )
