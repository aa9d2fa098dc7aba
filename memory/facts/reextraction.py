"""Extract from stored turns again, keeping what a call, a person or the language model decided."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, select

from contextmode.memory.errors import ConflictError
from contextmode.memory.facts.claims import NOTE, Fact, add_claims, claims_of, remove_claims
from contextmode.memory.facts.standing import Judge, grouped
from contextmode.memory.facts.turn_reader import Tag, TurnReader, without_pasted_text
from contextmode.memory.facts.utterances import Utterance, utterances
from contextmode.memory.language.heads import Heads
from contextmode.memory.language.masking import Masker, is_masked
from contextmode.memory.language.shapes import speaks_of
from contextmode.memory.language.tagger import tag_turn
from contextmode.memory.recall.entries import scope_by_id
from contextmode.memory.sessions.records import SessionState, session_by_id, still_valid
from contextmode.memory.sessions.secrets import hide_secrets
from contextmode.memory.storage.database import Database
from contextmode.memory.storage.tables import claims, scopes, sessions
from contextmode.retrieval.terms import fold

REVIEW_JOB = "review"  # of a session whose turns were read by the rules of release 0.1.0

_ATTEMPTS = 20
_IDS_AT_ONCE = 5000
_SHAPED_KEYS = ("phone", "email", "address", "order_id")
_Origin = tuple[str | None, str | None, str]  # a claim's session, event and key


@dataclass(frozen=True, slots=True)
class Reextracted:
    users: int  # whose claims changed; a session with no user counts as one
    removed: int
    added: int


class _Turn(NamedTuple):
    state: SessionState
    said: list[Utterance]
    number: int

    @property
    def utterance(self) -> Utterance:
        return self.said[self.number]


class _Change(NamedTuple):
    old: list[Fact]
    new: list[Fact]
    secrets: dict[str, set[str]]  # by session


class Reextractor:
    def __init__(
        self, database: Database, judge_of: Callable[[str], Judge], heads: Heads, masker: Masker
    ) -> None:
        self._database = database
        self._judge_of = judge_of
        self._is_lasting = partial(heads.chances, "lasting")
        self._masker = replace(masker, removes=False)  # stored events are not rewritten

    def extract_again(self, tenant: str, user: str | None) -> Reextracted:
        """One user at a time, and each all at once: a prompt never meets half a profile."""
        whose = select(scopes.c.id).filter_by(tenant=tenant)
        if user is not None:
            whose = whose.filter_by(kind="user", name=user)
        with self._database.reading() as connection:
            ids = connection.scalars(whose.where(scopes.c.kind.in_(["user", "session"]))).all()
        changes = [self._until_done(sessions.c.scope_id == id, only_allergies=False) for id in ids]
        removed, added = sum(each[0] for each in changes), sum(each[1] for each in changes)
        return Reextracted(sum(map(any, changes)), removed, added)

    def review(self, session_id: int) -> None:
        """The job: look again at the allergies that the old rules withdrew, and for secrets."""
        self._until_done(sessions.c.id == session_id, only_allergies=True)

    def _until_done(self, which: ColumnElement[bool], only_allergies: bool) -> tuple[int, int]:
        """The claims removed and added. Each turn is tagged once, so a second attempt is quick."""
        tag = cache(tag_turn)
        for _ in range(_ATTEMPTS):
            with self._database.reading() as connection:
                turns = sorted(_turns(connection, which), key=lambda turn: turn.utterance.at)
                if not turns:
                    return 0, 0
                keys = ["allergy"] if only_allergies else None
                stored = claims_of(connection, turns[0].state.scope, "", keys)
            change = self._change(turns, stored, only_allergies, tag)
            if not any(change) or self._apply(turns, change):
                return len(change.old), len(change.new)
        raise ConflictError("a user's facts kept changing while they were extracted; try again")

    def _change(
        self, turns: list[_Turn], stored: list[Fact], only_allergies: bool, tag: Tag
    ) -> _Change:
        judge = self._judge_of(turns[0].state.scope.tenant)
        said = {(turn.state.name, turn.utterance.key): turn.utterance for turn in turns}
        turn_of = {f.id: said.get((str(f.session), str(f.event))) for f in stored}
        extracted = [fact for fact in stored if _was_extracted(fact, turn_of[fact.id])]
        decided = _decided(extracted, stored, judge)
        doubted = {_origin(fact) for fact in extracted if _is_a_rules_withdrawal(fact)}

        def is_open(origin: _Origin) -> bool:
            return origin not in decided and (origin in doubted or not only_allergies)

        old = {fact.id: fact for fact in extracted if is_open(_origin(fact))}
        is_lasting = None if only_allergies else self._is_lasting
        reader = TurnReader(
            judge,
            is_lasting,
            lambda key: [f for f in stored if f.key == key and f.id not in old],
            tag,
        )
        for state, all_said, number in turns:
            is_read = not only_allergies or (state.name, all_said[number].key, "allergy") in doubted
            (reader.read if is_read else reader.read_for_secrets)(state.name, all_said, number)
        new = [fact for fact in reader.claims if is_open(_origin(fact))]
        found = {(_origin(fact), judge.normal(fact)) for fact in new}
        gone = [
            fact
            for fact in old.values()
            if (_origin(fact), judge.normal(fact)) in found
            or not _is_safer_kept(fact, turn_of[fact.id])
        ]
        # Only the keys that differ are written again.
        differences = Counter(map(_meaning, new))
        differences.subtract(map(_meaning, gone))
        keys = {fact.key for fact, difference in differences.items() if difference}
        gone, new = ([fact for fact in some if fact.key in keys] for some in (gone, new))
        return _Change(gone, new, reader.secrets)

    def _apply(self, turns: list[_Turn], change: _Change) -> bool:
        """False if the user's claims or turns have changed since they were read."""
        scope, states = turns[0].state.scope, {turn.state.name: turn.state for turn in turns}
        with self._database.writing(scope.id) as connection:
            now = scope_by_id(connection, scope.id)
            if now is None or (now.epoch, now.claims) != (scope.epoch, scope.claims):
                return False
            if not all(still_valid(connection, state) for state in states.values()):
                return False
            for start in range(0, len(change.old), _IDS_AT_ONCE):
                ids = [int(fact.id) for fact in change.old[start : start + _IDS_AT_ONCE]]
                remove_claims(connection, now, claims.c.id.in_(ids))
            add_claims(connection, now, change.new, self._judge_of(scope.tenant).fields)
            for session, values in change.secrets.items():
                hide_secrets(connection, states[session], values, self._masker)
        return True


def _turns(connection: Connection, which: ColumnElement[bool]) -> Iterator[_Turn]:
    """Those that extraction has reached. It will come to the others by itself."""
    for id in connection.scalars(select(sessions.c.id).where(which).order_by(sessions.c.id)).all():
        if state := session_by_id(connection, id):
            said = utterances(connection, state, 1, state.extracted)
            yield from (_Turn(state, said, number) for number in range(len(said)))


def _was_extracted(fact: Fact, turn: Utterance | None) -> bool:
    """Release 0.1.0 did not record what produced a claim, so its rules are known by their marks."""
    if turn is None or fact.produced_by is not None:
        return turn is not None and fact.produced_by in ("tagger", "head", "pattern")
    if fact.source != "user" or fact.at != turn.at or fact.inferred:
        return False
    if fact.expires_at or fact.half_life_days or fact.confidence not in (0.7, 0.8, 0.9):
        return False
    if fact.key in (NOTE, "agreed"):  # the language model's have 0.8, and a call's 0.9
        return fact.confidence == 0.7
    if fact.confidence == 0.8:  # the rules gave it only to a value that its shape showed
        return fact.key in _SHAPED_KEYS
    is_quoted = fold(str(fact.value)) in fold(turn.text) or fact.key == "contact_channel"
    return is_quoted or fact.confidence < 0.9 or fact.negated or fact.kind == "retraction"


def _is_a_rules_withdrawal(fact: Fact) -> bool:
    withdraws = fact.negated or fact.kind == "retraction"
    return withdraws and fact.key == "allergy" and fact.produced_by is None


def _is_safer_kept(fact: Fact, turn: Utterance | None) -> bool:
    """Of a claim that was not found again: an allergy that was told of, or a value now masked."""
    if turn is None or not turn.is_users_own or fact.negated or fact.kind != "claim":
        return False
    value = fold(str(fact.value))
    if is_masked(turn.text) and value not in fold(turn.text):
        return fact.key in ("name", "allergy")
    is_told = fact.key == "allergy" and speaks_of("allergy", turn.text)
    return is_told and value in fold(without_pasted_text(turn).text)


def _decided(extracted: list[Fact], stored: list[Fact], judge: Judge) -> set[_Origin]:
    """What a person pinned or retracted stays as it was, or it could return in other words.

    So do the other versions of such a note, and the claims that only their order sets apart.
    """
    calls = grouped(fact for fact in stored if fact.kind == "retraction" and fact.event is None)
    decided = set()
    for group, facts in grouped(extracted).items():
        times = {
            fact.at
            for fact in facts
            if fact.pinned
            or any(
                call.at >= fact.at
                and (call.value is None or judge.normal(call) == judge.normal(fact))
                for call in calls.get(group, ())
            )
        }
        decided |= {_origin(f) for f in facts if f.at in times or (times and f.key == NOTE)}
    return decided


def _origin(fact: Fact) -> _Origin:
    return fact.session, fact.event, fact.key


def _meaning(fact: Fact) -> Fact:
    return replace(fact, id="", recorded_at=fact.at)
