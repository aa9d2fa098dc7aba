"""A user's claims in process, and what holds by them. Only what has changed is judged again."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection

from contextmode.memory.facts.claims import MOOD, Fact, claims_after
from contextmode.memory.facts.standing import Dispute, Group, Judge, grouped, standing_of
from contextmode.memory.recall.entries import Scope

_CLAIM_BYTES = 1200
# One of these giving way to the next makes no turn wrong.
_PASSING_KEYS = ("request", "agreed", MOOD, "theme")


class Held(NamedTuple):
    """A fact that holds, or a denial worth knowing, which a prompt may show."""

    fact: Fact
    dispute: Dispute | None
    always: bool


class Outdated(NamedTuple):
    claim: Fact
    now: Fact | None  # what took its place, where one thing did
    identifier: bool


class Outdating:
    """All of a user's outdated claims. It is replaced when they change, and only then."""

    def __init__(self, claims: Iterable[Outdated] = ()) -> None:
        self.latest_first = sorted(claims, key=lambda each: each.claim.at, reverse=True)
        self.by_turn: dict[tuple[str | None, str | None], list[Outdated]] = {}
        for each in self.latest_first:
            self.by_turn.setdefault((each.claim.session, each.claim.event), []).append(each)


class Ledger:
    def __init__(self) -> None:
        self.claims = 0
        self.version = 0
        self.by_id: dict[str, Held] = {}
        self.always: list[Held] = []
        self.outdated = Outdating()
        self._last_id = 0
        self._groups: dict[Group, list[Fact]] = {}
        self._judged: dict[Group, tuple[list[Held], list[Outdated]]] = {}
        self._changed: set[Group] = set()
        self._expiring: set[Group] = set()
        self._judge: Judge | None = None

    @property
    def nbytes(self) -> int:
        return _CLAIM_BYTES * self.claims

    def lasts(self, fact: Fact) -> bool:
        """Whether it is spared decay: pinned, or an identifier that was stated."""
        identifier = self._judge is not None and self._judge.spec(fact.key).identifier
        return fact.pinned or (identifier and not fact.inferred)

    def mood_in(self, session: str) -> Held | None:
        return next(iter(self._judged.get(("", MOOD, session), ([], []))[0]), None)

    def load(self, connection: Connection, scope: Scope) -> None:
        if scope.claims <= self.claims:
            return
        new = claims_after(connection, scope, self._last_id)
        for group, claims in grouped(new).items():
            self._groups.setdefault(group, []).extend(claims)
            self._changed.add(group)
            if any(claim.expires_at for claim in claims):
                self._expiring.add(group)
        self._last_id = int(new[-1].id) if new else self._last_id
        self.claims = scope.claims

    def settle(self, judge: Judge, now: datetime) -> None:
        due = set(self._groups) if judge != self._judge else self._changed | self._expiring
        self._judge, self._changed = judge, set()
        fresh = {group: _judged(self._groups[group], judge, now) for group in due}
        if all(self._judged.get(group) == outcome for group, outcome in fresh.items()):
            return
        outdates = any(self._judged.get(group, ([], []))[1] != fresh[group][1] for group in fresh)
        self._judged |= fresh
        self.by_id = {each.fact.id: each for held, _ in self._judged.values() for each in held}
        self.always = [held for held in self.by_id.values() if held.always]
        if outdates:
            self.outdated = Outdating(each for _, some in self._judged.values() for each in some)
        self.version += 1


def held_by(claims: list[Fact], judge: Judge, now: datetime) -> list[Held]:
    return _judged(claims, judge, now)[0]


def _judged(claims: list[Fact], judge: Judge, now: datetime) -> tuple[list[Held], list[Outdated]]:
    spec = judge.spec(claims[0].key)
    if spec.internal:
        return [], []
    standing = standing_of(claims, judge, now)
    disputes = {dispute.winner.id: dispute for dispute in standing.disputes}
    # A denial that only took back a slip ("not A-1041") would put the slip in the prompt.
    denials = [f for f in standing.denied if f.id in disputes or spec.choices or f.event is None]
    held = [
        Held(fact, disputes.get(fact.id), spec.core or fact.pinned or fact.kind == "resolution")
        for fact in standing.current + denials
    ]
    if claims[0].key in _PASSING_KEYS:
        return held, []
    true = {(judge.normal(fact), fact.negated) for fact in standing.current + standing.denied}
    # A guess that lost was never held, so its turn says nothing that is outdated.
    true |= {
        (judge.normal(fact), False)
        for fact in standing.latest
        if fact.inferred and (judge.normal(fact), True) not in true
    }
    successor = standing.current[0] if standing.current and not spec.many else None
    wrong = (
        claim
        for claim in claims
        if claim.kind == "claim" and (judge.normal(claim), claim.negated) not in true
    )
    return held, [Outdated(claim, successor, spec.identifier) for claim in wrong]
