"""A session's turns as extraction reads them, and whose words they are."""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, select

from contextmode.memory.facts.claims import claims_of
from contextmode.memory.sessions.records import SessionState
from contextmode.memory.storage.tables import entries, events
from contextmode.retrieval.terms import words_of

_OTHER_SPEAKER = "another person"


class Utterance(NamedTuple):
    position: int
    key: str
    type: str
    source: str
    at: datetime
    text: str
    speaker: str | None

    @property
    def is_users_own(self) -> bool:
        return (self.type, self.source) == ("user_input", "user")


_BETWEEN = (
    select(*(events.c[name] for name in Utterance._fields[:-2]), entries.c.text, entries.c.speaker)
    .join_from(events, entries, entries.c.event_id == events.c.id)
    .where(events.c.session_id == bindparam("session"))
    .where(events.c.position.between(bindparam("first"), bindparam("last")))
    .where(events.c.type.in_(["user_input", "assistant_output"]))
    .order_by(events.c.position)
)
_FIRST_SPEAKERS = (
    select(entries.c.speaker)
    .where(entries.c.scope_id == bindparam("scope"), entries.c.kind == "turn")
    .where(entries.c.role == "user", entries.c.source == "user", entries.c.speaker.is_not(None))
    .order_by(entries.c.seq)
    .limit(200)
)


def utterances(
    connection: Connection, state: SessionState, first: int, last: int
) -> list[Utterance]:
    """The turns of another named speaker under the user's id get a source of their own."""
    rows = connection.execute(_BETWEEN, {"session": state.id, "first": first, "last": last})
    said = [Utterance._make(row) for row in rows]
    if named := [turn.speaker for turn in said if turn.speaker and turn.is_users_own]:
        others = set(named) - _names_of_the_user(connection, state, named)
        return [
            turn._replace(source=_OTHER_SPEAKER)
            if turn.is_users_own and turn.speaker in others
            else turn
            for turn in said
        ]
    return said


def _names_of_the_user(connection: Connection, state: SessionState, named: list[str]) -> set[str]:
    """The speakers who have the user's id or name, or else the first who spoke under that id."""
    speakers = [*connection.scalars(_FIRST_SPEAKERS, {"scope": state.scope.id}), *named]
    claimed = (f.value for f in claims_of(connection, state.scope, "", ["name"]) if not f.negated)
    known = [set(words_of(str(name))) for name in (state.user, *claimed) if name]
    matching = {one for one in set(speakers) if any(set(words_of(one)) <= name for name in known)}
    return matching or {speakers[0]}
