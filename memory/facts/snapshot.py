"""Which facts a prompt should show, and which recalled turns they make outdated."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

import numpy as np

from contextmode.memory.facts.claims import Fact
from contextmode.memory.facts.ledger import Held, Outdated, Outdating, held_by
from contextmode.memory.facts.standing import Dispute, Judge, grouped
from contextmode.memory.recall import ranking
from contextmode.memory.recall.entries import Entry
from contextmode.memory.recall.query import Query
from contextmode.memory.recall.ranking import TUNING, Ranking
from contextmode.retrieval.fusion import chance_relevance
from contextmode.retrieval.terms import split_terms

_RELEVANT_FACTS = 12
_VALUES_ALWAYS = 5  # of a core field with many values, the newest
_SUBJECT_FACTS = 40
_OUTDATED_VALUES = 30
_MIN_VALUE_BYTES = 3


class Shown(NamedTuple):
    fact: Fact
    score: float
    reason: str
    always: bool
    dispute: Dispute | None  # only if it bears on the input


@dataclass(frozen=True, slots=True)
class Snapshot:
    facts: list[Shown] = field(default_factory=list)  # the most wanted first
    others: int = 0
    outdated: Outdating = field(default_factory=Outdating)

    def outdates(self, entry: Entry) -> list[Outdated]:
        """The replaced claims that this turn made, or whose values it repeats; one for each key."""
        text, latest = entry.text.lower(), self.outdated.latest_first[:_OUTDATED_VALUES]
        repeated = [each for each in latest if _repeats(text, entry.session, each)]
        made = self.outdated.by_turn.get((entry.session, entry.key), [])
        return list({(e.claim.key, e.claim.topic): e for e in repeated + made}.values())


def take_snapshot(
    ranked: Ranking, query: Query, session: str, now: datetime, half_life_days: float
) -> Snapshot:
    index, ledger = ranked.index, ranked.index.ledger
    if not ledger.by_id:
        return Snapshot(outdated=ledger.outdated)
    relevance = ranked.match.relevance
    bar = chance_relevance(len(ledger.by_id)) + TUNING.gate
    if query.about_user and len(ledger.by_id) < 100:
        bar = min(bar, TUNING.floor + TUNING.own_words_relevance)
    relevant = ranked.current_facts & (relevance >= np.float32(bar))
    rows = ranking.newest_first(ranked, ranking.best_rows(ranked.score, relevant, _RELEVANT_FACTS))
    liked = ranking.preferences(ranked, ranked.current_facts & ~relevant)

    def shown(held: Held, reason: str, always: bool = False) -> Shown:
        sides = [held.fact, *(held.dispute.losers if held.dispute else ())]
        best = max(
            (float(relevance[index.fact_rows[f.id]]) for f in sides if f.id in index.fact_rows),
            default=0,
        )
        bears = best >= bar or reason == "a standing preference"
        score = best * _weight(held.fact, ledger.lasts(held.fact), now, half_life_days)
        return Shown(held.fact, score, reason, always, held.dispute if bears else None)

    chosen = {
        held.fact.id: shown(held, _why_always(held.fact), True) for held in _newest(ledger.always)
    }
    for reason, some in ("relevant to the input", rows), ("a standing preference", liked):
        others = [shown(ledger.by_id[index.entries[row].key], reason) for row in some]
        # The first keeps its place: it may lead as the newest version of a statement.
        for each in others[:1] + sorted(others[1:], key=lambda each: -each.score):
            chosen.setdefault(each.fact.id, each)
    facts = [each for each in chosen.values() if not each.fact.is_passing]
    if mood := ledger.mood_in(session):
        facts.append(shown(mood, "the user's mood in this session"))
    return Snapshot(facts, max(len(ledger.by_id) - len(facts), 0), ledger.outdated)


def about_subjects(
    claims: Iterable[Fact], judge: Judge, query: Query, now: datetime, half_life_days: float
) -> list[Shown]:
    """The facts of subjects that the input mentions, those whose key or value it names first."""
    facts = []
    for group in grouped(claims).values():
        for fact, dispute, always in held_by(group, judge, now):
            named = any(term in query.weights for term in split_terms(fact.text))
            score = (1 + named) * _weight(fact, always, now, half_life_days)
            facts.append(Shown(fact, score, "its subject is mentioned", fact.pinned, dispute))
    return sorted(facts, key=lambda each: (not each.always, -each.score))[:_SUBJECT_FACTS]


def _weight(fact: Fact, lasts: bool, now: datetime, half_life_days: float) -> float:
    """Confidence, faded by age to no less than half."""
    if lasts:
        return fact.confidence
    half_lives = max((now - fact.at).days, 0) / (fact.half_life_days or half_life_days)
    return fact.confidence * (1 + float(np.exp2(-half_lives))) / 2


def _newest(always: list[Held]) -> list[Held]:
    seen: dict[str, int] = {}
    kept = []
    for held in sorted(always, key=lambda held: (held.fact.at, int(held.fact.id)), reverse=True):
        seen[held.fact.key] = seen.get(held.fact.key, 0) + 1
        if held.fact.pinned or seen[held.fact.key] <= _VALUES_ALWAYS:
            kept.append(held)
    return kept


def _why_always(fact: Fact) -> str:
    return "pinned" if fact.pinned else "resolved" if fact.kind == "resolution" else "a core field"


def _repeats(lower_text: str, session: str | None, outdated: Outdated) -> bool:
    """A plain word counts only where it was claimed, or beside its key: not in "Leeds United"."""
    claim, now = outdated.claim, outdated.now
    if claim.negated or isinstance(claim.value, bool) or not _states(lower_text, claim):
        return False
    in_context = session == claim.session or claim.key.replace("_", " ") in lower_text
    return (outdated.identifier or in_context) and not (now and _states(lower_text, now))


def _states(lower_text: str, fact: Fact) -> bool:
    value = str(fact.value).lower()
    if value not in lower_text or len(value.encode()) < _MIN_VALUE_BYTES:
        return False
    return re.search(rf"(?<![a-z\d]){re.escape(value)}(?![a-z\d])", lower_text) is not None
