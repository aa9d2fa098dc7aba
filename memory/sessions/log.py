"""A session's events in SQL: append-only, each stored once."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, bindparam, insert, select, update

from contextmode.memory.errors import ConflictError
from contextmode.memory.recall.entries import Entry, add_entries, entry_row
from contextmode.memory.recall.query import states_preference
from contextmode.memory.sessions.events import Event, EventType, NewEvent
from contextmode.memory.sessions.messages import body_tokens, sendable
from contextmode.memory.sessions.records import SessionState
from contextmode.memory.storage.tables import events, sessions
from contextmode.retrieval.tokens import TokenCounter

_INSERT = insert(events)
_BY_KEYS = select(events).where(
    events.c.session_id == bindparam("session"), events.c.key.in_(bindparam("keys", expanding=True))
)
_GROW = (
    update(sessions)
    .where(sessions.c.id == bindparam("session"))
    .values(length=bindparam("new_length"), ended_at=None)
)


@dataclass(frozen=True, slots=True)
class Prepared:
    """An event's rows, counted and split before the transaction so that it stays short."""

    event: dict[str, Any]
    entry: dict[str, Any] | None
    has_own_id: bool


def kind_of(event_type: EventType) -> str:
    return "turn" if event_type in ("user_input", "assistant_output") else event_type


def prepare(new: NewEvent, session: str, counter: TokenCounter) -> Prepared:
    at = new.at or datetime.now(UTC)
    tokens = body_tokens(sendable(new.message), counter)
    shared: dict[str, Any] = {
        "key": new.id or uuid.uuid4().hex[:16],
        "source": new.source_or_default,
        "priority": new.priority_or_default,
        "pinned": new.pinned,
    }
    event = shared | {
        "type": new.event_type,
        "at": at,
        "topic": 0,
        "tokens": tokens,
        "tokenizer": counter.name,
        "details": new.kept_metadata,
        "message": new.message,
    }
    if not new.text.strip():
        return Prepared(event, None, new.id is not None)
    entry = Entry(
        **shared,
        kind=kind_of(new.event_type),
        session=session,
        position=0,
        role=new.role,
        speaker=new.name,
        at=at.timestamp(),
        standing=new.event_type == "user_input" and states_preference(new.text),
        tokens=tokens if new.text == new.content else counter.count(new.text),
        text=new.text,
    )
    return Prepared(event, entry_row(entry), new.id is not None)


def append(connection: Connection, state: SessionState, batch: Sequence[Prepared]) -> list[Event]:
    """Store the events that are new, and return all of them as stored."""
    stored: dict[str, Mapping[Any, Any]] = {}
    if keys := [prepared.event["key"] for prepared in batch if prepared.has_own_id]:
        rows = connection.execute(_BY_KEYS, {"session": state.id, "keys": keys}).mappings()
        stored = {row["key"]: row for row in rows}
    added: list[dict[str, Any]] = []
    searchable = []
    for prepared in batch:
        key = prepared.event["key"]
        if key in stored:
            _check_same(stored[key], prepared.event)
            continue
        place = {"position": state.length + len(added) + 1}
        added.append(
            prepared.event | place | {"tenant": state.scope.tenant, "session_id": state.id}
        )
        stored[key] = added[-1]
        if prepared.entry:
            searchable.append(prepared.entry | place)
    if added:
        connection.execute(_INSERT, added)
        connection.execute(_GROW, {"session": state.id, "new_length": state.length + len(added)})
        add_entries(connection, state.scope, searchable)
    return [as_event(stored[prepared.event["key"]]) for prepared in batch]


def list_events(
    connection: Connection, state: SessionState, after: int, limit: int | None
) -> list[Event]:
    page = select(events).where(events.c.session_id == state.id, events.c.position > after)
    rows = connection.execute(page.order_by(events.c.position).limit(limit)).mappings()
    return [as_event(row) for row in rows]


def as_event(row: Mapping[Any, Any]) -> Event:
    message = row["message"]
    own = ("at", "tokens", "topic", "type", "source", "priority", "pinned", "position")
    sent = ("role", "content", "name", "tool_calls", "tool_call_id")
    return Event(
        id=row["key"],
        metadata=row["details"],
        **{name: row[name] for name in own},
        **{name: message.get(name) for name in sent},
    )


def _check_same(stored: Mapping[Any, Any], new: Mapping[Any, Any]) -> None:
    if (stored["message"], stored["type"]) != (new["message"], new["type"]):
        raise ConflictError(f"id: {new['key']!r} is already used in this session for other content")
