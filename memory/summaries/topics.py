"""Number a session's topics, from cue words and from likeness to the last turns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection, bindparam, select, update

from contextmode.memory.recall.indexer import of_model
from contextmode.memory.rules import Rules
from contextmode.memory.sessions.records import SessionState
from contextmode.memory.storage.tables import entries, events, vectors
from contextmode.memory.summaries.clauses import identifiers
from contextmode.retrieval.encoder.loader import Encoder
from contextmode.retrieval.encoder.spec import Vectors, normalised
from contextmode.retrieval.terms import split_terms

_RULES = Rules(__package__, "topics.toml")
_LOOK_BACK = 4
_STEP_EVENTS = 1000
_READ_CHARS = 1000


class Said(NamedTuple):
    from_user: bool
    text: str
    vector: Vectors | None


def starts_topic(turn: Said, topic: Sequence[Said], threshold: float, baseline: float) -> bool:
    """`topic` holds the last turns of the current one. Only a user's turn starts another."""
    if not turn.from_user or not any(earlier.from_user for earlier in topic):
        return False
    if _RULES.match("switch", turn.text) or _names_another_of_a_kind(turn, topic):
        return True
    recent = [earlier.vector for earlier in topic[-_LOOK_BACK:] if earlier.vector is not None]
    if turn.vector is None or not recent:
        return False
    likeness = (float((np.array(recent) @ turn.vector).max()) - baseline) / (1 - baseline)
    closed = not topic[-1].from_user and _RULES.match("closing", topic[-1].text)
    # Each cue counts as this much more likeness, or less.
    cues = (
        (-0.2, _RULES.match("opening", turn.text)),
        (-0.2, closed),
        (0.3, _RULES.match("continuing", turn.text)),
        (0.2, not closed and topic[-1].text.endswith(("?", "？"))),
        (0.15, _RULES.match("referring", turn.text)),
        (0.15, len(split_terms(turn.text)) <= 1),
        (0.25, len(topic) <= 2),
    )
    return likeness + sum(weight for weight, present in cues if present) < threshold


def _names_another_of_a_kind(turn: Said, topic: Sequence[Said]) -> bool:
    """Order B after order A reads alike, yet is another matter. A correction is the same one."""
    named = identifiers(turn.text)
    known = {each for earlier in topic for each in identifiers(earlier.text)}
    if not named or named & known or _RULES.match("correcting", turn.text):
        return False
    own = {each for earlier in topic if earlier.from_user for each in identifiers(earlier.text)}
    return bool({_shape(each) for each in named} & {_shape(each) for each in own})


def _shape(identifier: str) -> str:
    return "".join("0" if c.isdigit() else "a" if c.isalpha() else c for c in identifier)


class Numbering(NamedTuple):
    through: int  # the last position that has its topic
    changes: list[tuple[int, int]]  # the position at which each new topic starts, and its number


_OF_SESSION = events.c.session_id == bindparam("session")
_TURNS = (
    select(
        events.c.position,
        events.c.topic,
        events.c.type,
        entries.c.text,
        vectors.c.pieces,
        vectors.c.data,
    )
    .join_from(events, entries, entries.c.event_id == events.c.id)
    .outerjoin(vectors, of_model(bindparam("model")))
    .where(_OF_SESSION, events.c.position.between(bindparam("first"), bindparam("last")))
    .where(events.c.type.in_(["user_input", "assistant_output"]))
    .order_by(events.c.position)
)


def find_topics(
    connection: Connection, state: SessionState, after: int, threshold: float, encoder: Encoder
) -> Numbering:
    """Go on from position `after`, as far as there are vectors, or by cues if none will come."""
    baseline = encoder.baseline
    last = min(state.length, after + _STEP_EVENTS)
    bounds = {"session": state.id, "first": after - 4 * _LOOK_BACK, "last": last}
    changes: list[tuple[int, int]] = []
    topic: list[Said] = []
    for row in connection.execute(_TURNS, bounds | {"model": encoder.identity}).all():
        vector = None
        if baseline is not None and row.data is not None:
            vector = normalised(np.frombuffer(row.data, "<f4").reshape(row.pieces, -1).sum(axis=0))
        said = Said(row.type == "user_input", row.text[:_READ_CHARS], vector)
        if row.position <= after:
            topic += [said] if row.topic == state.topic else []
            continue
        if vector is None and baseline is not None:
            return Numbering(row.position - 1, changes)
        if starts_topic(said, topic[-4 * _LOOK_BACK :], threshold, baseline or 0):
            changes.append((row.position, state.topic + len(changes) + 1))
            topic = []
        topic.append(said)
    return Numbering(last, changes)


def store_topics(connection: Connection, state: SessionState, numbering: Numbering) -> None:
    """Later events take the newest topic until their own turn comes."""
    ends = [position for position, _ in numbering.changes[1:]]
    for number, (position, topic) in enumerate(numbering.changes):
        within = [events.c.position < ends[number]] if number < len(ends) else []
        later = update(events).where(events.c.session_id == state.id, events.c.position >= position)
        connection.execute(later.where(*within).values(topic=topic))
