"""A stretch of a session, counted back from its end, with the summaries that cover it."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, select

from contextmode.errors import NotFoundError
from contextmode.inspection.listing import SHOWN_CHARS, Page, paged
from contextmode.memory.sessions.messages import searchable_text
from contextmode.memory.sessions.records import SessionKey, SessionState, get_session
from contextmode.memory.storage.database import AnyRow
from contextmode.memory.storage.tables import events, summaries
from contextmode.memory.summaries.records import Summary, find_summaries
from contextmode.memory.validation import Count, Id


class Stretch(Page):
    session: Id
    after: Count | None
    event: Id | None


@dataclass(frozen=True, slots=True)
class EventLine:
    id: str
    position: int
    role: str
    name: str | None
    type: str
    source: str
    at: datetime
    tokens: int
    topic: int
    pinned: bool
    abandoned: bool
    text: str
    cut: bool


@dataclass(frozen=True, slots=True)
class Timeline:
    user: str | None
    group: str | None
    length: int  # the position of the session's newest event
    ended: bool
    summary: str | None  # the rolling one
    summarised: int  # the position up to which that stands
    events: list[EventLine]  # oldest first
    summaries: list[Summary]
    next: int | None  # leads to older events


def timeline_of(connection: Connection, tenant: str, asked: Stretch) -> Timeline:
    state = get_session(connection, SessionKey(tenant, asked.session))
    before = state.length + 1 if asked.after is None else asked.after
    if asked.event is not None:
        before = _position(connection, state, asked.event) + asked.limit // 2 + 1
    earlier = select(events).where(events.c.session_id == state.id, events.c.position < before)
    rows = connection.execute(earlier.order_by(events.c.position.desc()).limit(asked.limit + 1))
    newest_first, next = paged(rows.all(), asked.limit, lambda row: int(row.position))
    lines = [_line(row) for row in reversed(newest_first)]
    covering = find_summaries(
        connection,
        summaries.c.session_id == state.id,
        summaries.c.first < before,
        summaries.c.last >= (lines[0].position if lines else before),
    )
    return Timeline(
        state.user, state.group, state.length, state.ended_at is not None, state.summary,
        state.summarised, lines, [summary for _, summary in covering], next,
    )  # fmt: skip


def _position(connection: Connection, state: SessionState, event: str) -> int:
    found = select(events.c.position).filter_by(session_id=state.id, key=event)
    if (position := connection.scalar(found)) is None:
        raise NotFoundError(f"event: there is no event {event!r} in this session")
    return int(position)


def _line(row: AnyRow) -> EventLine:
    text = searchable_text(row.message, is_data=False)
    return EventLine(
        row.key, row.position, row.message["role"], row.message.get("name"), row.type, row.source,
        row.at, row.tokens, row.topic, row.pinned, row.abandoned, text[:SHOWN_CHARS],
        len(text) > SHOWN_CHARS,
    )  # fmt: skip
