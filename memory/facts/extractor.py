"""Take facts from a session's new turns, by rule."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from hashlib import sha256
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, select, update

from contextmode.memory import jobs
from contextmode.memory.facts.claims import NOTE, Fact, add_claims, claims_of
from contextmode.memory.facts.standing import Judge, grouped, standings
from contextmode.memory.language.extract import Statement, extract
from contextmode.memory.sessions.records import SessionState, still_valid
from contextmode.memory.storage.database import Database
from contextmode.memory.storage.tables import entries, events, sessions
from contextmode.retrieval.terms import fold

READ_JOB = "read"

_STEP_EVENTS = 200
_KNOWN_CLAIMS = 40  # of each key, the latest: enough to tell what a turn corrects
_UNSTORED = 2**62  # ids above any stored one keep new claims in order until they have their own


class Utterance(NamedTuple):
    position: int
    key: str
    type: str
    source: str
    at: datetime
    text: str

    @property
    def is_users_own(self) -> bool:
        return (self.type, self.source) == ("user_input", "user")


_BETWEEN = (
    select(*(events.c[name] for name in Utterance._fields[:-1]), entries.c.text)
    .join_from(events, entries, entries.c.event_id == events.c.id)
    .where(events.c.session_id == bindparam("session"))
    .where(events.c.position.between(bindparam("first"), bindparam("last")))
    .where(events.c.type.in_(["user_input", "assistant_output"]))
    .order_by(events.c.position)
)


def utterances(
    connection: Connection, state: SessionState, first: int, last: int
) -> list[Utterance]:
    rows = connection.execute(_BETWEEN, {"session": state.id, "first": first, "last": last})
    return [Utterance._make(row) for row in rows]


def own_topic(text: str) -> str:
    """For a note that replaces nothing but a repeat of itself."""
    return sha256(" ".join(fold(text).split()).rstrip(".。!！").encode()).hexdigest()[:16]


class Extractor:
    def __init__(
        self, database: Database, judge_of: Callable[[str], Judge], has_model: bool
    ) -> None:
        self._has_model = has_model
        self._database = database
        self._judge_of = judge_of

    def step(self, state: SessionState) -> bool:
        """Whether more turns remain. Each is read once, whichever threads get here."""
        if state.extracted >= state.length:
            return False
        judge = self._judge_of(state.scope.tenant)
        last = min(state.length, state.extracted + _STEP_EVENTS)
        with self._database.reading() as connection:
            said = utterances(connection, state, state.extracted - 5, last)
            known = claims_of(connection, state.scope, "", [key for key, _ in judge.fields.items()])
        found = list(_claims_in(said, state, known, judge))
        with self._database.writing(state.scope.id) as connection:
            if (now := still_valid(connection, state)) is None:
                return True
            if now.extracted == state.extracted:
                add_claims(connection, now.scope, found, judge.fields)
                connection.execute(
                    update(sessions).where(sessions.c.id == now.id).values(extracted=last)
                )
                if self._has_model:  # after a pause, so that one call reads a turn and its reply
                    jobs.request(
                        connection, now.scope.tenant, READ_JOB, now.id, jobs.GATHERING_SECONDS
                    )
        return last < state.length


def _claims_in(
    said: Sequence[Utterance], state: SessionState, known: list[Fact], judge: Judge
) -> Iterator[Fact]:
    for before, turn in zip([None, *said], said, strict=False):
        if turn.position <= state.extracted or not turn.is_users_own:
            continue
        asked = before.text if before and before.type == "assistant_output" else None
        # As of the turn's own time, so that old chats can be imported after new ones.
        groups = grouped(fact for fact in known if fact.at <= turn.at).values()
        recent = [fact for group in groups for fact in group[-_KNOWN_CLAIMS:]]
        current: dict[str, list[str]] = {}
        for fact in (fact for each in standings(recent, judge, turn.at) for fact in each.current):
            current.setdefault(fact.key, []).append(str(fact.value))
        just_said = _just_said(said, turn, recent, state.name)
        for statement in extract(turn.text, turn.at, asked, current, judge.fields, just_said):
            claim = _claim(statement, turn, state.name)
            if statement.key:
                known.append(replace(claim, id=str(_UNSTORED + len(known))))
            yield claim


def _just_said(
    said: Sequence[Utterance], turn: Utterance, known: list[Fact], session: str
) -> list[Statement]:
    """What the user's last turn stated, or else the one before: "scratch that" is about it."""
    earlier = [each.key for each in said if each.is_users_own and each.position < turn.position]
    for event in reversed(earlier[-2:]):
        made = [
            fact
            for fact in known
            if (fact.session, fact.event, fact.source) == (session, event, "user")
        ]
        if stated := [fact for fact in made if fact.kind == "claim" and not fact.negated]:
            return [Statement(fact.key, str(fact.value)) for fact in stated]
    return []


def _claim(statement: Statement, turn: Utterance, session: str) -> Fact:
    return Fact(
        key=statement.key or NOTE,
        value=statement.value or None,
        source="user",
        at=turn.at,
        recorded_at=datetime.now(UTC),
        topic="" if statement.key else statement.topic or own_topic(statement.value),
        kind="claim" if statement.value else "retraction",
        confidence=statement.confidence,
        negated=statement.negated and bool(statement.value),
        since=statement.since,
        session=session,
        event=turn.key,
    )
