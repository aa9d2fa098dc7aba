"""Place an agent's messages in its session: by their ids, and failing that by their content."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam

from contextmode.memory.sessions.alignment import Mark, align_run, shared_start
from contextmode.memory.sessions.branches import MARKS, marks_of, stored_mark
from contextmode.memory.storage.lookup import Lookup
from contextmode.memory.storage.tables import events

# A message's id is a digest of the agent's own id for it, and then one of what it says.
DIGEST_CHARS = 16
SOUGHT_BY_ID = 128  # the latest messages, at one query each

_MESSAGE_ID = re.compile(r"[0-9a-f]{32}")
_AGENTS_KEY = re.compile(rf"{_MESSAGE_ID.pattern}x[0-9]+")
_FOLLOWING = MARKS.where(events.c.position > bindparam("after")).order_by(events.c.position)
_VERSIONS = Lookup(MARKS.where(events.c.key.between(bindparam("first"), bindparam("last"))))


class Place(NamedTuple):
    known: int  # how many of the sent messages need no storing
    position: int | None  # of the last stored event on their path; None if they only add to it


def is_message_id(id: object) -> bool:
    return isinstance(id, str) and _MESSAGE_ID.fullmatch(id) is not None


def event_key(message_id: str, length: int) -> str:
    """With the session's length, since an agent may return to messages that it had abandoned."""
    return f"{message_id}x{length}"


def place_by_id(
    connection: Connection, session_id: int, sent: Sequence[Mark], edits: bool
) -> Place | None:
    """After the last message that is stored. With `edits`, not one that has changed since."""
    edited: Place | None = None
    for at in reversed(range(len(sent))[-SOUGHT_BY_ID:]):
        if (found := _stored_as(connection, session_id, sent[at])) is None:
            continue
        same = found.key.startswith(sent[at].key) or found.fingerprint == sent[at].fingerprint
        # Earlier inputs and results are often reworded or cleared only to shorten the prompt.
        if edits and not same and (sent[at].is_reply or _is_input(sent, at)):
            edited = Place(at, found.position - 1)
        else:
            return edited or _go_on(connection, session_id, sent, Place(at + 1, found.position))
    return edited


def place_by_content(connection: Connection, session_id: int, sent: Sequence[Mark]) -> Place:
    stored = [
        mark._replace(relayed=mark.is_reply and _is_agents(mark.key))
        for mark in marks_of(connection, session_id, len(sent))
    ]
    known, last = align_run(stored, sent)
    return Place(known, last.position if last else None)


def left_behind(
    connection: Connection, session_id: int, sent: Sequence[Mark], place: Place
) -> int | None:
    """Where the turns that the agent dropped begin. It never had the application's own events."""
    if place.position is None:
        return None
    with connection.execute(_FOLLOWING, {"session": session_id, "after": place.position}) as rows:
        first = next((row for row in rows if _is_agents(row.key)), None)
    if first is None:
        return None
    goes_on = place.known < len(sent) and sent[place.known].is_reply
    # A reply takes no question's place: another run of the session came in between.
    return None if goes_on and first.type == "user_input" else int(first.position)


def _stored_as(connection: Connection, session_id: int, sent: Mark) -> Mark | None:
    name = sent.key[:DIGEST_CHARS]
    bounds = {"session": session_id, "first": name, "last": f"{name}z"}
    versions = (stored_mark(*row) for row in _VERSIONS.rows(connection, bounds))
    return max(versions, key=lambda m: (m.key.startswith(sent.key), m.position), default=None)


def _go_on(connection: Connection, session_id: int, sent: Sequence[Mark], place: Place) -> Place:
    """Past what follows under other ids, as after a retry."""
    rest = sent[place.known :]
    bounds = {"session": session_id, "after": place.position}
    stored = [stored_mark(*row) for row in connection.execute(_FOLLOWING.limit(len(rest)), bounds)]
    same = shared_start(stored, rest)
    return Place(place.known + same, stored[same - 1].position) if same else place


def _is_input(sent: Sequence[Mark], at: int) -> bool:
    return at == len(sent) - 1 and sent[at].is_question


def _is_agents(key: str) -> bool:
    return _AGENTS_KEY.fullmatch(key) is not None
