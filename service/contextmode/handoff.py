"""What a human agent is given on taking over a session."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime

from contextmode.context import Conflict, conflict_of
from contextmode.memory.facts.claims import Fact, claims_mentioned, claims_of
from contextmode.memory.facts.standing import standings
from contextmode.memory.facts.utterances import utterances
from contextmode.memory.language.masking import Masker
from contextmode.memory.recall.entries import find_scope
from contextmode.memory.sessions.events import Event
from contextmode.memory.sessions.log import list_events
from contextmode.memory.sessions.records import SessionState
from contextmode.memory.store import Store

_LAST_EVENTS = 12
_READ_CHARS = 4000


@dataclass(frozen=True, slots=True)
class Handoff:
    session: str
    user: str | None
    summary: str | None  # of the whole session, up to now
    facts: list[Fact]  # with denials, internal ones, and those of subjects just mentioned
    conflicts: list[Conflict]
    events: list[Event]


def hand_off(store: Store, state: SessionState) -> Handoff:
    state = store.digester.extract(state)
    masker = store.masker.for_session(state.name, state.secrets)
    judge = store.judge(state.scope.tenant)
    with store.database.reading() as connection:
        events = list_events(connection, state, state.length - _LAST_EVENTS, _LAST_EVENTS)
        claims = claims_of(connection, state.scope, "", None)
        if subjects := find_scope(connection, state.scope.tenant, "subjects", ""):
            said = utterances(connection, state, state.length - _LAST_EVENTS, state.length)
            named = (
                claims_mentioned(connection, subjects, turn.text[:_READ_CHARS]) for turn in said
            )
            claims += {claim.id: claim for some in named for claim in some}.values()
    found = standings(claims, judge, datetime.now(UTC))
    facts = (fact for each in found for fact in each.current + each.denied)
    return Handoff(
        session=state.name,
        user=state.user,
        summary=store.digester.preview(state),
        facts=[fact for fact in facts if not fact.is_passing or fact.topic == state.name],
        conflicts=[conflict_of(d, judge.rank, state.user) for each in found for d in each.disputes],
        events=[_hidden(event, masker) for event in events],
    )


def _hidden(event: Event, masker: Masker) -> Event:
    worded = ("content", "tool_calls", "metadata")
    return replace(event, **{name: masker.hide(getattr(event, name)) for name in worded})
