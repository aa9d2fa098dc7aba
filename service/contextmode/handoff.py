"""What a human agent is given on taking over a session."""

from dataclasses import dataclass
from datetime import UTC, datetime

from contextmode.context import Conflict, conflict_of
from contextmode.memory.facts.claims import MOOD, Fact, claims_of
from contextmode.memory.facts.standing import standings
from contextmode.memory.sessions.events import Event
from contextmode.memory.sessions.log import list_events
from contextmode.memory.sessions.records import SessionState
from contextmode.memory.store import Store

_LAST_EVENTS = 12


@dataclass(frozen=True, slots=True)
class Handoff:
    session: str
    user: str | None
    summary: str | None  # of the whole session, up to now
    facts: list[Fact]  # internal ones and denials too
    conflicts: list[Conflict]
    events: list[Event]


def hand_off(store: Store, state: SessionState) -> Handoff:
    state = store.digester.extract(state)
    judge = store.judge(state.scope.tenant)
    with store.database.reading() as connection:
        found = standings(claims_of(connection, state.scope, "", None), judge, datetime.now(UTC))
        events = list_events(connection, state, state.length - _LAST_EVENTS, _LAST_EVENTS)
    facts = (fact for each in found for fact in each.current + each.denied)
    return Handoff(
        session=state.name,
        user=state.user,
        summary=store.digester.preview(state),
        facts=[fact for fact in facts if fact.key != MOOD or fact.topic == state.name],
        conflicts=[conflict_of(d, judge.rank, state.user) for each in found for d in each.disputes],
        events=events,
    )
