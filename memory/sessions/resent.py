"""Match a history that a client sends again with the one that is stored."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, select, update

from contextmode.memory.recall.entries import Scope, outdate_caches, remove_entries
from contextmode.memory.sessions.records import SessionState
from contextmode.memory.storage.tables import claims, entries, events, sessions, tool_runs
from contextmode.memory.summaries.records import discard_summaries

_RECENT_SESSIONS = 200
# Clients put a summary or examples of their own ahead of the history.
_PREAMBLE_MESSAGES = 3
_EXTRA_STORED = 500


class Mark(NamedTuple):
    """A stored message, as far as matching goes."""

    position: int
    fingerprint: str
    type: str


class Overlap(NamedTuple):
    stored: int  # how many of the sent messages need no storing
    starts_at: int | None  # the position at which the sent history starts
    abandon_from: int | None = None  # the position from which the client has taken another path


_LATEST_MARKS = (
    select(*(events.c[name] for name in Mark._fields))
    .where(events.c.session_id == bindparam("session"), ~events.c.abandoned)
    .where(events.c.type != "system_event", events.c.type != "retrieved_doc")
    .order_by(events.c.position.desc())
    .limit(bindparam("limit"))
)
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
    select(sessions.c.id, sessions.c.name)
    .where(sessions.c.id.in_(_RECENT), _HOLDS_ONE.exists())
    .order_by(sessions.c.active_at.desc())
)


def marks_of(connection: Connection, session_id: int, sent: int) -> list[Mark]:
    rows = connection.execute(_LATEST_MARKS, {"session": session_id, "limit": sent + _EXTRA_STORED})
    return [Mark._make(row) for row in reversed(rows.all())]


def overlap_of_history(stored: Sequence[Mark], sent: Sequence[str]) -> Overlap:
    """The longest run with which the sent history, whole or only its end, begins."""
    best, best_start, best_skip = 0, 0, 0
    for skip in range(min(_PREAMBLE_MESSAGES, len(sent) - 2) + 1):
        for start, mark in enumerate(stored):
            if len(stored) - start < best:
                break
            if mark.fingerprint == sent[skip]:
                length = _common_length(stored[start:], sent[skip:])
                # One "yes" in the middle is no sign of where the history belongs.
                credible = length > 1 or (start, skip) == (0, 0) or start == len(stored) - 1
                reaches_end = start + length == len(stored)
                if credible and (length > best or (length == best and reaches_end)):
                    best, best_start, best_skip = length, start, skip
        if best:
            after = stored[best_start + best : best_start + best + 1]
            abandon_from = after[0].position if after else None
            return Overlap(best_skip + best, stored[best_start].position, abandon_from)
    return Overlap(0, None)


def overlap_of_news(stored: Sequence[Mark], sent: Sequence[str], brief: bool) -> Overlap | None:
    """For messages with no reply among them. None if they follow on from what is stored."""
    prints = [mark.fingerprint for mark in stored]
    if prints == list(sent) or not stored:
        return Overlap(len(stored), stored[0].position if stored else None)
    # The first answer is asked for again, unless it is a "yes" that may well be said twice.
    only_round = all(mark.type != "user_input" for mark in stored[len(sent) :])
    if only_round and not brief and prints[: len(sent)] == list(sent):
        return Overlap(len(sent), stored[0].position, stored[len(sent)].position)
    return None


def is_retry(stored: Sequence[Mark], sent: Sequence[str]) -> bool:
    return [mark.fingerprint for mark in stored[-len(sent) :]] == list(sent)


def recognise(
    connection: Connection, scope: Scope, sent: Sequence[str], replies: Sequence[str]
) -> str | None:
    """The user's session that this history continues, branches from, or tries again."""
    # By what the user said, which tells conversations apart better than a bot's stock replies.
    asked = [its for its in sent if its not in replies]
    wanted = {"scope": scope.id, "prints": asked[: _PREAMBLE_MESSAGES + 1]}
    best: tuple[tuple[int, bool], str | None] = ((0, False), None)
    for session_id, name in connection.execute(_CANDIDATES, wanted).all():
        stored = marks_of(connection, session_id, len(sent))
        if (
            not replies
        ):  # many conversations open alike, so only an unanswered opening is the same one
            if [mark.fingerprint for mark in stored] == list(sent):
                return str(name)
            continue
        overlap = overlap_of_history(stored, sent)
        # A greeting in common is not enough to take a session down another path.
        shared = overlap.abandon_from is None or overlap.stored > 2 or len(stored) <= len(sent) + 1
        fit = (overlap.stored, overlap.abandon_from is None)
        if shared and not set(replies).isdisjoint(sent[: overlap.stored]) and fit > best[0]:
            best = (fit, name)
            if overlap.abandon_from is None and replies[-1] not in sent[overlap.stored :]:
                break  # it holds all that was answered, and nothing else
    return best[1]


def abandon(connection: Connection, state: SessionState, position: int) -> None:
    """Keep the events from `position` on, but let nothing that came of them be used again."""
    left = (events.c.session_id == state.id, events.c.position >= position)
    ids, keys = select(events.c.id).where(*left), select(events.c.key).where(*left)
    connection.execute(update(events).where(*left).values(abandoned=True))
    connection.execute(
        update(tool_runs).where(tool_runs.c.event_id.in_(ids)).values(superseded=True)
    )
    remove_entries(connection, state.scope, entries.c.event_id.in_(ids))
    said = (
        claims.c.scope_id == state.scope.id,
        claims.c.session == state.name,
        claims.c.event.in_(keys),
    )
    if gone := connection.scalars(delete(claims).where(*said).returning(claims.c.id)).all():
        remove_entries(
            connection, state.scope, entries.c.kind == "fact", entries.c.key.in_(map(str, gone))
        )
        outdate_caches(connection, state.scope)
    if state.summarised >= position:
        discard_summaries(connection, state)


def _common_length(stored: Sequence[Mark], sent: Sequence[str]) -> int:
    pairs = enumerate(zip(stored, sent, strict=False))
    return next(
        (n for n, (mark, its) in pairs if mark.fingerprint != its), min(len(stored), len(sent))
    )
