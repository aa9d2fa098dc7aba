"""Place an agent's messages in its session: by their ids, and failing that by their content.

Several threads, and the application itself, may write to one session. So an agent's event names its
strand, the run of messages that it continues, and a thread abandons nothing outside its own.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, func, select

from contextmode.memory.sessions import branches
from contextmode.memory.sessions.alignment import Mark, align_run, as_kept_by, shared_start
from contextmode.memory.sessions.branches import MARKS, marks_of, stored_mark
from contextmode.memory.sessions.records import SessionState
from contextmode.memory.storage.lookup import Lookup
from contextmode.memory.storage.tables import events

# A message's id is a digest of the agent's own id for it, and then one of what it says.
DIGEST_CHARS = 16
SOUGHT_BY_ID = 128  # the latest messages, at one query each

_LOOKED_AHEAD = 500  # events after a place
_MESSAGE_ID = re.compile(r"[0-9a-f]{32}")
_AGENTS_KEY = re.compile(rf"{_MESSAGE_ID.pattern}x(?P<length>[0-9]+)s(?P<strand>[0-9]+)")
_FOLLOWING = (
    MARKS.where(events.c.position > bindparam("after"))
    .order_by(events.c.position)
    .limit(_LOOKED_AHEAD)
)
_VERSIONS = Lookup(MARKS.where(events.c.key.between(bindparam("first"), bindparam("last"))))


class Place(NamedTuple):
    known: int  # how many of the sent messages need no storing
    anchor: Mark | None = None  # the last stored event on their path; None if they only add to it
    edited: bool = False  # the first new message takes the anchor's place

    @property
    def strand(self) -> str | None:
        return self.anchor and _strand(self.anchor)


def is_message_id(id: object) -> bool:
    return isinstance(id, str) and _MESSAGE_ID.fullmatch(id) is not None


def event_key(message_id: str, place: Place, length: int) -> str:
    """With the session's length, since an agent may return to messages that it had abandoned.

    A strand is named by that length when it began.
    """
    return f"{message_id}x{length}s{place.strand or length}"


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
            edited = Place(at, found, edited=True)
        elif edited and edited.strand == _strand(found):  # or else its id was only used again
            break
        else:
            return _go_on(connection, session_id, sent, at + 1, found)
    return edited


def place_by_content(connection: Connection, session_id: int, sent: Sequence[Mark]) -> Place:
    stored = [
        mark._replace(relayed=mark.is_reply and _strand(mark) is not None)
        for mark in marks_of(connection, session_id, len(sent))
    ]
    return Place(*align_run(stored, sent))


def past_erased(
    connection: Connection, state: SessionState, sent: Sequence[Mark], place: Place
) -> Place:
    """An agent still holds what was erased, which is known only by the gap that it left."""
    asked = max((at for at, mark in enumerate(sent) if mark.is_question), default=0)
    if place.edited or not any(mark.is_reply for mark in sent[place.known : asked]):
        return place  # only an earlier, answered turn can have been stored before
    position, of_session = events.c.position, events.c.session_id == state.id
    if place.anchor is None:
        gap = state.length - (connection.scalar(select(func.max(position)).where(of_session)) or 0)
    else:
        later = select(func.min(position)).where(of_session, position > place.anchor.position)
        gap = (connection.scalar(later) or state.length + 1) - place.anchor.position - 1
    return place._replace(known=min(place.known + gap, asked))


def branch_off(
    connection: Connection, state: SessionState, sent: Sequence[Mark], place: Place
) -> Place:
    """Abandon what follows the place in its strand, or else begin another strand."""
    anchor, new = place.anchor, sent[place.known :]
    # A run that is under way branched off when it began; since then it can only have trimmed.
    is_under_way = new and not place.edited and not any(mark.is_question for mark in new)
    if anchor is None or place.strand is None or is_under_way:
        return place
    following = _following(connection, state.id, anchor.position)
    if not place.edited and all(_strand(mark) != place.strand for mark in following):
        return place
    # Runs may each bring the same greeting or examples, so those tell of no way back.
    asks_another = new and new[0].is_question and not place.edited
    if _is_opening(anchor) and (asks_another or any(mark.is_question for mark in following)):
        asks_again = not new and anchor.is_question
        return Place(place.known - 1 if asks_again else place.known)
    own = events.c.key.like(f"{'_' * 2 * DIGEST_CHARS}x%s{place.strand}")
    branches.abandon(connection, state, anchor.position + (0 if place.edited else 1), own)
    return place


def _stored_as(connection: Connection, session_id: int, sent: Mark) -> Mark | None:
    name = sent.key[:DIGEST_CHARS]
    bounds = {"session": session_id, "first": name, "last": f"{name}z"}
    versions = (stored_mark(*row) for row in _VERSIONS.rows(connection, bounds))
    return max(versions, key=lambda m: (m.key.startswith(sent.key), m.position), default=None)


def _following(connection: Connection, session_id: int, position: int) -> list[Mark]:
    rows = connection.execute(_FOLLOWING, {"session": session_id, "after": position})
    return [stored_mark(*row) for row in rows]


def _go_on(
    connection: Connection, session_id: int, sent: Sequence[Mark], known: int, anchor: Mark
) -> Place:
    """Past what follows under other ids, as after a retry."""
    following = _following(connection, session_id, anchor.position)
    own = [mark for mark in following if _strand(mark) in (None, _strand(anchor))]
    stored = as_kept_by(sent[known:], own)
    same = shared_start(stored, sent[known:])
    return Place(known + same, stored[same - 1] if same else anchor)


def _is_input(sent: Sequence[Mark], at: int) -> bool:
    return at == len(sent) - 1 and sent[at].is_question


def _strand(mark: Mark) -> str | None:
    """None for an event that no thread wrote."""
    return found["strand"] if (found := _AGENTS_KEY.fullmatch(mark.key)) else None


def _is_opening(mark: Mark) -> bool:
    """Whether it came with its strand's first messages, and so not from the model."""
    found = _AGENTS_KEY.fullmatch(mark.key)
    return found is not None and found["length"] == found["strand"]
