"""A session's events in SQL: append-only, each stored once."""

import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, bindparam, func, insert, select, update

from contextmode.memory import jobs
from contextmode.memory.agents.blackboard import add_runs, run_row
from contextmode.memory.errors import ConflictError
from contextmode.memory.language.masking import Masker, stands_for
from contextmode.memory.language.secrets import answers, asks_for_secret
from contextmode.memory.recall.entries import Entry, add_entries, entry_row
from contextmode.memory.recall.query import states_preference
from contextmode.memory.sessions import secrets
from contextmode.memory.sessions.events import WORDED_FIELDS, Event, EventType, NewEvent
from contextmode.memory.sessions.messages import body_tokens, fingerprint
from contextmode.memory.sessions.records import DIGEST_JOB, SessionState
from contextmode.memory.storage.tables import events, sessions
from contextmode.memory.summaries.clauses import FAILED
from contextmode.retrieval.tokens import TokenCounter

_MEASURED_SESSIONS = 1000

_INSERT = insert(events).returning(events.c.id, sort_by_parameter_order=True)
_BY_KEYS = select(events).where(
    events.c.session_id == bindparam("session"), events.c.key.in_(bindparam("keys", expanding=True))
)
_GROW = (
    update(sessions)
    .where(sessions.c.id == bindparam("session"))
    .values(length=bindparam("new_length"), active_at=bindparam("now"), ended_at=None)
)


@dataclass(frozen=True, slots=True)
class Prepared:
    """An event's rows, counted and split before the transaction so that it stays short."""

    event: dict[str, Any]
    entry: dict[str, Any] | None
    run: dict[str, Any] | None
    given: NewEvent
    counter: TokenCounter
    secrets: list[str]  # those that its own labels give away
    asks_for_secret: bool


def kind_of(event_type: EventType) -> str:
    return "turn" if event_type in ("user_input", "assistant_output") else event_type


def event_row(new: NewEvent, counter: TokenCounter) -> dict[str, Any]:
    return {
        "key": new.id or uuid.uuid4().hex[:16],
        "type": new.event_type,
        "at": new.at or datetime.now(UTC),
        "source": new.source_or_default,
        "priority": round(new.priority_or_default),
        "pinned": new.pinned,
        "tokens": body_tokens(new.as_sent, counter),
        "tokenizer": counter.name,
        "details": new.kept_metadata,
        "message": new.message,
        "fingerprint": fingerprint(new.message),
        "abandoned": False,
    }


def prepare(given: NewEvent, session: str, counter: TokenCounter, masker: Masker) -> Prepared:
    values = masker.values_in(secrets.worded(given.message, given.kept_metadata))
    masker = masker.knowing(values)
    new = given.through(masker.hide, *WORDED_FIELDS) if masker.removes else given
    event = event_row(new, counter)
    if new is not given:
        event["fingerprint"] = fingerprint(masker.compared(given.message))
    text_tokens = event["tokens"] if new.text == new.content else counter.count(new.text)
    run = run_row(new, text_tokens, counter) if new.event_type == "tool_result" else None
    # Wherever it is recalled or summarised, a failed run must not read as a success.
    reason = run and run["reason"]
    failure = f"{FAILED}{'' if new.text.startswith(reason) else ': ' + reason}] " if reason else ""
    text = masker.hide_text(failure + new.text)
    entry = Entry(
        **{name: event[name] for name in ("key", "source", "pinned")},
        kind=kind_of(new.event_type),
        text=text,
        tokens=text_tokens if text == new.text else counter.count(text),
        at=event["at"].timestamp(),
        session=session,
        role=new.role,
        speaker=run["tool"] if run else new.name,
        priority=new.priority_or_default,
        task=run["task"] if run else None,
        standing=new.event_type == "user_input" and states_preference(new.text),
    )
    searchable = entry_row(entry) if new.is_searchable else None
    asks = any(map(asks_for_secret, secrets.spoken([(given.event_type, given.message)])))
    return Prepared(event, searchable, run, given, counter, values, asks)


def append(
    connection: Connection, state: SessionState, batch: Sequence[Prepared], masker: Masker
) -> list[Event]:
    """Store the events that are new, and return all of them as stored."""
    stored: dict[str, Mapping[Any, Any]] = {}
    if keys := [prepared.event["key"] for prepared in batch if prepared.given.id is not None]:
        rows = connection.execute(_BY_KEYS, {"session": state.id, "keys": keys}).mappings()
        stored = {row["key"]: row for row in rows}
    new: list[Prepared] = []
    for prepared in batch:
        key = prepared.event["key"]
        if key in stored:
            _check_same(stored[key], prepared)
        else:
            stored[key] = prepared.event
            new.append(prepared)
    if new:
        place: dict[str, Any] = {
            "tenant": state.scope.tenant,
            "session_id": state.id,
            "topic": state.topic,
        }
        hidden = enumerate(_hide_secrets(connection, state, new, masker), state.length + 1)
        added = [(dict(each.event, **place, position=at), each) for at, each in hidden]
        _insert(connection, state, added)
        stored |= {str(row["key"]): row for row, _ in added}
    return [as_event(stored[prepared.event["key"]]) for prepared in batch]


def _hide_secrets(
    connection: Connection, state: SessionState, new: list[Prepared], masker: Masker
) -> list[Prepared]:
    """Mask what only the conversation gives away: answers to questions, and repeats."""
    if state.secrets is None and not any(each.secrets or each.asks_for_secret for each in new):
        return new
    turns = secrets.spoken((each.given.event_type, each.given.message) for each in new)
    if turns and state.secrets is not None:
        turns[:0] = secrets.turns_before(connection, state, state.length + 1)
    before = masker.for_session(state.name, state.secrets)
    found = [*(value for each in new for value in each.secrets), *answers(turns)]
    masker = before.knowing(found)
    secrets.remember(connection, state, masker)
    if masker.hashes != before.hashes and state.length:
        secrets.mask_stored(connection, state, masker, secrets.holding(found))
    return [_masked_again(each, state, masker) for each in new]


def _masked_again(prepared: Prepared, state: SessionState, masker: Masker) -> Prepared:
    event = prepared.event
    held = [prepared.entry["text"] if prepared.entry else ""]
    if masker.removes:
        held += secrets.worded(event["message"], event["details"])
    if masker.hide_text(held[0]) == held[0] and masker.hide(held[1:]) == held[1:]:
        return prepared
    same = prepared.given.model_copy(update={"id": event["key"], "at": event["at"]})
    return prepare(same, state.name, prepared.counter, masker)


def _insert(
    connection: Connection, state: SessionState, added: list[tuple[dict[str, Any], Prepared]]
) -> None:
    ids = connection.scalars(_INSERT, [row for row, _ in added]).all()
    added = [(row | {"id": id}, prepared) for id, (row, prepared) in zip(ids, added, strict=True)]
    grown = {"session": state.id, "new_length": state.length + len(added), "now": time.time()}
    connection.execute(_GROW, grown)
    searchable = [
        prepared.entry | {"event_id": row["id"], "position": row["position"]}
        for row, prepared in added
        if prepared.entry
    ]
    add_entries(connection, state.scope, searchable)
    if runs := [(row, prepared.run) for row, prepared in added if prepared.run]:
        add_runs(connection, state, runs)
    # Embedding the turns asks for it sooner; this is for when they cannot be embedded.
    jobs.request(connection, state.scope.tenant, DIGEST_JOB, state.id, jobs.GATHERING_SECONDS)


def list_events(
    connection: Connection,
    state: SessionState,
    after: int,
    limit: int | None,
    abandoned: bool = False,
) -> list[Event]:
    page = select(events).where(events.c.session_id == state.id, events.c.position > after)
    page = page if abandoned else page.where(~events.c.abandoned)
    rows = connection.execute(page.order_by(events.c.position).limit(limit)).mappings()
    return [as_event(row) for row in rows]


def session_sizes(connection: Connection, tenant: str) -> list[tuple[int, int]]:
    """The turns and tokens of each of the latest sessions."""
    latest = select(sessions.c.id).where(sessions.c.tenant == tenant, sessions.c.length > 0)
    latest = latest.order_by(sessions.c.id.desc()).limit(_MEASURED_SESSIONS)
    sizes = select(func.count(), func.sum(events.c.tokens)).group_by(events.c.session_id)
    spoken = events.c.type.not_in(["system_event", "retrieved_doc"])
    rows = connection.execute(sizes.where(events.c.session_id.in_(latest), spoken))
    return [(turns, tokens) for turns, tokens in rows]


def as_event(row: Mapping[Any, Any]) -> Event:
    message = row["message"]
    own = ("at", "tokens", "topic", "type", "source", "priority", "pinned", "position", "abandoned")
    sent = ("role", "content", "name", "tool_calls", "tool_call_id")
    return Event(
        id=row["key"],
        metadata=row["details"],
        **{name: row[name] for name in own},
        **{name: message.get(name) for name in sent},
    )


def _check_same(stored: Mapping[Any, Any], prepared: Prepared) -> None:
    """The stored event may have been masked further since, which left its fingerprint as it was."""
    new = prepared.given
    is_same = stored["message"] == new.message or (
        stored["fingerprint"] == prepared.event["fingerprint"]
        and stands_for(stored["message"], new.message)
    )
    if stored["type"] != new.event_type or not is_same:
        raise ConflictError(f"id: {new.id!r} is already used in this session for other content")
