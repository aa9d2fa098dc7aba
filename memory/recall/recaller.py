"""Answer a query from a user's memory: for a search, or for a prompt."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple

import numpy as np

from contextmode.memory.facts.ledger import Ledger
from contextmode.memory.facts.snapshot import Snapshot, take_snapshot
from contextmode.memory.facts.standing import Judge
from contextmode.memory.recall import ranking
from contextmode.memory.recall.defaults import DEFAULT_HALF_LIFE_DAYS
from contextmode.memory.recall.entries import Entry, Scope
from contextmode.memory.recall.entry_index import ScopeMovedError
from contextmode.memory.recall.indexes import Indexes
from contextmode.memory.recall.query import Query
from contextmode.memory.recall.ranking import Ranking
from contextmode.memory.recall.user_index import UserIndex
from contextmode.retrieval.arrays import Mask, Rows

_SUMMARIES = 2
_SPARE_HITS = 60  # looked at beyond a search's limit, for hits of further sessions

Why = Literal["match", "pinned", "reported", "preference", "latest"]


class Found(NamedTuple):
    entry: Entry
    score: float
    cosine: float | None  # None while the entry has no vector to compare
    coverage: float
    why: Why
    relevance: float


@dataclass(frozen=True, slots=True)
class Wanted:
    """What a prompt asks of memory."""

    now: datetime
    half_life_days: float
    tokens: int  # the most that it could show
    session: str
    in_view_from: int  # the position from which that session is shown verbatim
    # What was just handed in need not pass the gate: these positions, and documents from one on.
    reported: list[int]
    reported_from: int
    answered_at: int  # what was handed in since this position comes first
    documents_only: bool
    in_hand: bool  # the caller has the turns in view already, so none of them is wanted


@dataclass(frozen=True, slots=True)
class Recalled:
    pinned: list[Found] = field(default_factory=list)
    reported: list[Found] = field(default_factory=list)
    found: list[Found] = field(default_factory=list)  # best first
    snapshot: Snapshot = field(default_factory=Snapshot)
    outranked: int = 0  # relevant, but a repeat or far beyond what could fit
    irrelevant: int = 0


class Recaller:
    def __init__(self, indexes: Indexes, judge_of: Callable[[str], Judge]) -> None:
        self._indexes = indexes
        self._judge_of = judge_of

    def search(self, scope: Scope, query: Query, now: datetime, limit: int) -> list[Found]:
        """The best entries, however poor."""
        with (
            suppress(ScopeMovedError),
            self._ranked(scope, query, now, DEFAULT_HALF_LIFE_DAYS) as ranked,
        ):
            if ranked is None:
                return []
            index = ranked.index
            holds = ~(index.is_fact.values | index.is_replaced.values) | ranked.current_facts
            comparable = holds & (ranked.match.has_vector | (ranked.match.coverage > 0))
            rows = ranking.best_rows(ranked.score, comparable, limit + _SPARE_HITS)
            rows = ranking.across_sessions(ranked, ranking.newest_first(ranked, rows))
            found = _found(ranked, rows[: max(limit, ranking.RIVAL_ROWS)], "match")
            return _beside_their_facts(found, index.ledger)[:limit]
        return []  # the user was erased meanwhile

    def recall(self, scope: Scope, query: Query, wanted: Wanted) -> Recalled:
        """What is pinned or reported, what is relevant, and the user's facts."""
        with self._ranked(scope, query, wanted.now, wanted.half_life_days) as ranked:
            return Recalled() if ranked is None else _choose(ranked, wanted, query)

    @contextmanager
    def _ranked(
        self, scope: Scope, query: Query, now: datetime, half_life_days: float
    ) -> Iterator[Ranking | None]:
        if not scope.seq:
            yield None
            return
        with self._indexes.using(scope, UserIndex, query) as (index, scope):
            if not index:
                yield None
                return
            vectors = self._indexes.match_vector(index, scope, query)
            facts = index.current_facts(self._judge_of(scope.tenant), now)
            yield ranking.rank(index, query, vectors, facts, now, half_life_days)


def _beside_their_facts(found: list[Found], ledger: Ledger) -> list[Found]:
    """The turn that a fact came from goes just before it, and one that it outdated after it."""
    facts = {each.entry.key: place for place, each in enumerate(found) if each.entry.kind == "fact"}
    if not facts:
        return found
    places = {(each.entry.session, each.entry.key): float(n) for n, each in enumerate(found)}
    for claim, successor, _ in ledger.outdated.latest_first:
        if successor and successor.id in facts and (turn := (claim.session, claim.event)) in places:
            places[turn] = max(places[turn], facts[successor.id] + 0.5)
    for id, place in facts.items():
        fact = ledger.by_id[id].fact
        if (turn := (fact.session, fact.event)) in places:
            places[turn] = min(places[turn], place - 0.5)
    return sorted(found, key=lambda each: places[each.entry.session, each.entry.key])


def _choose(ranked: Ranking, wanted: Wanted, query: Query) -> Recalled:
    index = ranked.index
    own = index.session.values == index.sessions.get(wanted.session, -1)
    in_view = own & index.in_dialogue.values & (index.position.values >= wanted.in_view_from)
    given = own & index.is_document.values & (index.position.values >= wanted.reported_from)
    if wanted.documents_only:
        return Recalled(reported=_reported(ranked, given, wanted))
    if wanted.reported:
        given |= own & np.isin(index.position.values, wanted.reported) & ~index.is_summary.values
    given[index.pinned] = False
    reported = _reported(ranked, given, wanted)
    given[index.pinned] = True
    pinned = np.array(index.pinned, np.intp)
    if wanted.in_hand:
        given |= in_view
        pinned = pinned[~in_view[pinned]]
    # Facts have the snapshot, and the session's own summaries are in its rolling one.
    given |= index.is_fact.values
    unheard = in_view | (own & index.is_summary.values) | index.is_fact.values
    passed = ranking.relevant(ranked, unheard) & ~given
    earlier = index.is_summary.values & ~(own | index.is_replaced.values)
    summaries = _summaries(ranked, earlier, passed, query.looks_back)
    passed &= ~index.is_summary.values
    rows = ranking.shortlist(ranked, passed, wanted.tokens)
    liked = ranking.preferences(ranked, ~given)
    unused = ~(passed | given | in_view | index.is_summary.values)
    unused[liked] = False
    found = _with_preferences(
        _found(ranked, rows, "match"), _found(ranked, liked, "preference"), query.personal
    )
    return Recalled(
        pinned=_found(ranked, pinned[(-ranked.score[pinned]).argsort()], "pinned"),
        reported=reported,
        # Turns say more exactly what a summary says, so it leads only when asked for.
        found=summaries + found if query.looks_back else found + summaries,
        snapshot=take_snapshot(ranked, query, wanted.session, wanted.now, wanted.half_life_days),
        outranked=int(passed.sum()) - len(rows),
        irrelevant=int(unused.sum()),
    )


def _reported(ranked: Ranking, among: Mask, wanted: Wanted) -> list[Found]:
    """By priority, and of equals in the order given, which is the retriever's own ranking."""
    found = _found(ranked, among.nonzero()[0], "reported")
    return sorted(found, key=lambda f: (f.entry.position < wanted.answered_at, -f.entry.priority))


def _summaries(ranked: Ranking, among: Mask, passed: Mask, looks_back: bool) -> list[Found]:
    matching = ranking.best_rows(ranked.score, among & passed, _SUMMARIES)
    if ranked.in_period is not None and (among & ranked.in_period).any():
        among = among & ranked.in_period
    latest = ranking.best_rows(ranked.index.at.values, among, 1) if looks_back else matching[:0]
    others = matching[matching != latest[0]] if len(latest) else matching
    return _found(ranked, latest, "latest") + _found(ranked, others, "match")


def _found(ranked: Ranking, rows: Rows, why: Why) -> list[Found]:
    if not len(rows):
        return []
    columns = (
        ranked.score,
        ranked.match.cosine,
        ranked.match.coverage,
        ranked.match.has_vector,
        ranked.match.relevance,
    )
    return [
        Found(
            ranked.index.entries[row],
            score,
            cosine if has_vector else None,
            coverage,
            why,
            relevance,
        )
        for row, score, cosine, coverage, has_vector, relevance in zip(
            rows.tolist(), *(column[rows].tolist() for column in columns), strict=True
        )
    ]


def _with_preferences(matches: list[Found], liked: list[Found], personal: bool) -> list[Found]:
    """For a personal request they follow the best match; otherwise they take what room is left."""
    ahead = matches[:1] if personal else matches
    unique: dict[Entry, Found] = {}
    for found in (*ahead, *liked, *matches[len(ahead) :]):
        unique.setdefault(found.entry, found)
    return list(unique.values())
