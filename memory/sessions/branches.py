"""Find the session that a resent history belongs to, and leave behind what a client edited away."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, Connection, bindparam, select, text, update

from contextmode.memory.facts.claims import remove_claims
from contextmode.memory.recall.entries import Scope, remove_entries
from contextmode.memory.sessions.alignment import (
    Mark,
    align_history,
    repeats_request,
    without_answer,
)
from contextmode.memory.sessions.records import SessionState
from contextmode.memory.storage.tables import claims, entries, events, sessions, tool_runs
from contextmode.memory.summaries.records import discard_summaries

REPLY_ID = "reply-to-"  # and the session's length when it was asked for, so it is stored once

_RECENT_SESSIONS = 200
_TELLING_TURNS = 4
_EXTRA_STORED = 500

MARKS = select(events.c.fingerprint, events.c.type, events.c.position, events.c.key).where(
    events.c.session_id == bindparam("session"),
    ~events.c.abandoned,
    text("type NOT IN ('system_event', 'retrieved_doc')"),
)
_LATEST_MARKS = MARKS.order_by(events.c.position.desc()).limit(bindparam("limit"))
_RECENT = (
    select(sessions.c.id)
    .where(sessions.c.scope_id == bindparam("scope"))
    .order_by(sessions.c.id.desc())
    .limit(_RECENT_SESSIONS)
)
_HOLDS_ONE = select(events.c.id).where(
    events.c.session_id == sessions.c.id,
    events.c.fingerprint.in_(bindparam("prints", expanding=True)),
)
_CANDIDATES = (
    select(sessions.c.id, sessions.c.name, sessions.c.ended_at)
    .where(sessions.c.id.in_(_RECENT), _HOLDS_ONE.exists())
    .order_by(sessions.c.active_at.desc())
)


def marks_of(connection: Connection, session_id: int, sent: int) -> list[Mark]:
    rows = connection.execute(_LATEST_MARKS, {"session": session_id, "limit": sent + _EXTRA_STORED})
    return [stored_mark(*row) for row in reversed(rows.all())]


def stored_mark(fingerprint: str, kind: str, position: int, key: str) -> Mark:
    """From a row of `MARKS`."""
    is_reply, is_question = kind == "assistant_output", kind == "user_input"
    return Mark(fingerprint, is_reply, is_question, position, key.startswith(REPLY_ID), key)


def recognise(
    connection: Connection, scope: Scope, sent: Sequence[Mark], is_retry: bool
) -> str | None:
    """The user's session that these messages continue, branch from, or try again."""
    turns = [mark.fingerprint for mark in sent if not mark.is_reply]
    replies = [mark.fingerprint for mark in sent if mark.is_reply]
    wanted = {"scope": scope.id, "prints": turns[:1] + turns[-_TELLING_TURNS:] + replies[-1:]}
    best: tuple[tuple[int, bool], str | None] = ((0, False), None)
    for session_id, name, ended_at in connection.execute(_CANDIDATES, wanted).all():
        stored = marks_of(connection, session_id, len(sent))
        if repeats_request(stored, sent):
            # Many conversations open alike, so an answered opening is the same one only on a retry.
            if is_retry or len(turns) > 1 or without_answer(stored) == stored:
                return str(name)
            continue
        known, kept, anchor = align_history(stored, sent)
        continues, reworded = kept == len(stored), known < len(sent) and sent[known].is_reply
        if anchor and anchor.relayed:
            belongs = (
                continues or ended_at is None
            )  # nobody edits a chat of long ago, but many echo one
        else:  # a greeting or examples in common say nothing; the whole request must be there
            belongs = kept >= len(without_answer(stored)) and (continues or reworded)
        if known and belongs and (known, continues) > best[0]:
            best = ((known, continues), name)
            if continues and not any(mark.is_reply for mark in sent[known:]):
                break  # it holds all that was answered, and nothing else
    return best[1]


def abandon(
    connection: Connection, state: SessionState, position: int, *only: ColumnElement[bool]
) -> None:
    """Keep the events from `position` on, but let nothing that came of them be used again."""
    left = (events.c.session_id == state.id, events.c.position >= position, *only)
    connection.execute(update(events).where(*left).values(abandoned=True))
    runs = update(tool_runs).where(tool_runs.c.event_id.in_(select(events.c.id).where(*left)))
    connection.execute(runs.values(superseded=True))
    withdraw(connection, state, *left)
    if state.summarised >= position:
        discard_summaries(connection, state)


def withdraw(connection: Connection, state: SessionState, *which: ColumnElement[bool]) -> int:
    """Take these events out of windows and recall, with their facts, and count the facts."""
    ids, keys = select(events.c.id).where(*which), select(events.c.key).where(*which)
    this = update(sessions).where(sessions.c.id == state.id)
    connection.execute(this.values(revision=sessions.c.revision + 1))
    remove_entries(connection, state.scope, entries.c.event_id.in_(ids))
    said = (claims.c.session == state.name, claims.c.event.in_(keys))
    return remove_claims(connection, state.scope, *said)


def note_resending(connection: Connection, state: SessionState) -> None:
    connection.execute(update(sessions).where(sessions.c.id == state.id).values(resends=True))


def awaits_reply(connection: Connection, state: SessionState, question: int, key: str) -> bool:
    """Not if the question at this position was abandoned or erased, or a retry was answered."""
    of_session = select(events.c.abandoned).where(events.c.session_id == state.id)
    abandoned = connection.scalar(of_session.where(events.c.position == question))
    gone = question <= state.length if abandoned is None else abandoned
    return not gone and connection.scalar(of_session.where(events.c.key == key)) is None
