"""Find the passages of collections that answer a query."""

import heapq
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice
from typing import Any, Literal, NamedTuple

import numpy as np

from contextmode.memory.documents.passage_index import Cited, PassageIndex
from contextmode.memory.recall.entries import Entry, Scope
from contextmode.memory.recall.entry_index import ScopeMovedError
from contextmode.memory.recall.indexes import CANDIDATES, Indexes
from contextmode.memory.recall.query import Query
from contextmode.memory.recall.ranking import best_rows
from contextmode.retrieval.arrays import Mask
from contextmode.retrieval.code.codemap import Ref
from contextmode.retrieval.errors import InvalidInputError
from contextmode.retrieval.files.passages import as_cited
from contextmode.retrieval.fusion import Match, chance_relevance, fuse
from contextmode.retrieval.likeness import is_near_copy
from contextmode.retrieval.terms import language_of, split_terms

_VECTOR_WEIGHT = 1.1
# How far above chance the best passage must be. The lower one is for where keywords add little:
# across languages, and for a customer's own words ("my parcel") against a short handbook's.
_GATE, _LOW_GATE = 0.18, 0.08
_FEW_PASSAGES = 50
_BEHIND = 0.3  # how far behind the best the others may be
_CLEAR = 0.05  # unless they are this far above the gate themselves
_MAX_CANDIDATES = 2000
_CHANGES = 3
_RUNNERS_UP = 2

Role = Literal["match", "target", "dependency", "test", "change"]


class Excerpt(NamedTuple):
    """One or more passages of a document, in order."""

    entries: list[Entry]
    document: Cited
    score: float
    relevance: float
    role: Role = "match"
    symbol: Ref | None = None

    @property
    def text(self) -> str:
        """Joined, with a table's header said once."""
        first = self.entries[0].text
        header = "".join(first.splitlines(keepends=True)[:2]) if first.startswith("|") else ""
        return "\n".join([first, *(entry.text.removeprefix(header) for entry in self.entries[1:])])

    @property
    def heading(self) -> str | None:
        return self.symbol.symbol if self.symbol else self.entries[0].speaker

    @property
    def place(self) -> str | None:
        return as_cited(self._range)

    @property
    def _range(self) -> str | None:
        if self.symbol:
            return f"lines {self.symbol.lines[0]}-{self.symbol.lines[1]}"
        first, last = self.entries[0].place, self.entries[-1].place
        if first == last or not first or not last:
            return first or last
        # "page 3" to "page 4", or "lines 1-9" to "lines 10-20".
        return f"{re.sub(r'-[0-9]+$', '', first)}-{re.split('[ -]', last)[-1]}"


@dataclass(frozen=True, slots=True)
class Sought:
    filter: Mapping[str, Any] | None
    now: datetime
    limit: int
    focus: str | None = None


@dataclass(frozen=True, slots=True)
class Findings:
    code: list[Excerpt] = field(default_factory=list)  # a target, then what it uses, then its tests
    passages: list[Excerpt] = field(default_factory=list)  # best first
    changes: list[Excerpt] = field(default_factory=list)
    copies: list[Excerpt] = field(default_factory=list)
    runners_up: list[Excerpt] = field(default_factory=list)  # not shown, but may contradict
    others: int = 0


class Finder:
    def __init__(self, indexes: Indexes) -> None:
        self._indexes = indexes

    def search(self, scopes: Sequence[Scope], query: Query, sought: Sought) -> list[Excerpt]:
        """The best passages, however poor."""
        lists = [
            _best(index, match, allowed & (match.has_vector | (match.coverage > 0)), sought.limit)
            for index, match, allowed in self._matches(scopes, query, sought)
        ]
        return list(islice(_merged(lists), sought.limit))

    def find(self, scopes: Sequence[Scope], query: Query, sought: Sought) -> Findings:
        """What a prompt should show: nothing, where nothing is relevant."""
        code: list[Excerpt] = []
        lists, changes, runners_up, total = [], [], [], 0
        refusal = InvalidInputError("focus: the collections hold no source code")
        for index, match, allowed in self._matches(scopes, query, sought):
            total += index.held
            try:
                code = code or _code(index, allowed, query.text, sought.focus)
            except InvalidInputError as error:  # another collection may have the symbol
                refusal = error
            passed = _relevant(index, match, allowed, query) & (not query.is_courtesy)
            lists.append(_best(index, match, passed & index.is_passage.values, 2 * sought.limit))
            if lists[-1]:
                runners_up += _best(
                    index, match, allowed & ~passed & index.is_passage.values, _RUNNERS_UP
                )
            changes += _changes(index, match, passed, code + lists[-1][:2])
        if sought.focus and not code:
            raise refusal
        shown = {entry for each in code for entry in each.entries}
        passages, copies = _distinct(
            (e for e in _merged(lists) if e.entries[0] not in shown), query, sought.limit
        )
        others = total - len(shown) - len(passages) - len(copies) - len(changes[:_CHANGES])
        return Findings(code, passages, changes[:_CHANGES], copies, runners_up, others)

    def _matches(
        self, scopes: Sequence[Scope], query: Query, sought: Sought
    ) -> Iterator[tuple[PassageIndex, Match, Mask]]:
        for given in scopes:
            # A private collection may be erased under us.
            with (
                suppress(ScopeMovedError),
                self._indexes.using(given, PassageIndex, query) as (index, scope),
            ):
                if index and (allowed := index.allowed(sought.filter, sought.now)).any():
                    # The narrower the filter, the more of Chroma's candidates it will discard.
                    wanted = max(CANDIDATES, sought.limit) * len(index) // np.count_nonzero(allowed)
                    vectors = self._indexes.match_vector(
                        index, scope, query, min(int(wanted), _MAX_CANDIDATES)
                    )
                    yield (
                        index,
                        fuse(index.match_terms(query.weights), vectors, _VECTOR_WEIGHT),
                        allowed,
                    )


def _relevant(index: PassageIndex, match: Match, allowed: Mask, query: Query) -> Mask:
    top = int(np.where(allowed, match.relevance, -1).argmax())
    best, chance = float(match.relevance[top]), chance_relevance(len(index))
    same_language = language_of(index.entries[top].text) == language_of(query.text)
    in_own_words = query.about_user and len(index) <= _FEW_PASSAGES
    gate = chance + (_GATE if same_language and not in_own_words else _LOW_GATE)
    bar = gate if best < gate else min(max(best - _BEHIND, gate - _CLEAR), gate + _CLEAR)
    passed = match.relevance >= np.float32(bar)
    if query.identifiers:
        passed |= index.match_terms(dict.fromkeys(query.identifiers, 1.0)).coverage > 0
    return passed & allowed


def _best(index: PassageIndex, match: Match, among: Mask, limit: int) -> list[Excerpt]:
    return [_excerpt(index, match, row) for row in best_rows(match.score, among, limit).tolist()]


def _excerpt(index: PassageIndex, match: Match, row: int, role: Role = "match") -> Excerpt:
    entry = index.entries[row]
    document = index.documents[entry.document or ""]
    return Excerpt([entry], document, float(match.score[row]), float(match.relevance[row]), role)


def _merged(lists: list[list[Excerpt]]) -> Iterator[Excerpt]:
    """Scores order one collection; between collections, only relevance compares."""
    return heapq.merge(*lists, key=lambda each: -each.relevance)


def _distinct(
    ranked: Iterator[Excerpt], query: Query, limit: int
) -> tuple[list[Excerpt], list[Excerpt]]:
    """The best of each set of near copies, or its newer version, and the rest."""
    kept: list[Excerpt] = []
    copies = []
    for each in ranked:
        twin = next((n for n, other in enumerate(kept) if _repeats(each, other, query)), None)
        if twin is not None:
            new, old = each.entries[0], kept[twin].entries[0]
            alike = (new.speaker, each.document.source) == (old.speaker, kept[twin].document.source)
            if alike and new.at > old.at:
                each, kept[twin] = kept[twin], each
            copies.append(each)
        elif len(kept) < limit:
            kept.append(each)
        else:
            break
    return kept, copies


def _repeats(each: Excerpt, other: Excerpt, query: Query) -> bool:
    """The same words under another heading are no repeat, if the query asks about that heading."""
    if not is_near_copy(each.entries[0].text, other.entries[0].text):
        return False
    own, theirs = (set(split_terms(e.entries[0].speaker or "")) for e in (each, other))
    return (own - theirs).isdisjoint(query.weights)


def _code(index: PassageIndex, allowed: Mask, text: str, focus: str | None) -> list[Excerpt]:
    if (code := index.code) is None:
        return []
    targets = [code.focus(focus)] if focus else code.targets(text)
    refs: list[tuple[Role, Ref]] = [("target", ref) for ref in targets]
    for target in targets[:1]:
        refs += [("dependency", ref) for ref in code.dependencies(target)]
        refs += [("test", ref) for ref in code.tests(target)]
    excerpts, seen = [], set()
    for role, ref in refs:
        first = index.first_rows.get(ref.document)
        rows = [] if first is None or not allowed[first] else [first + at for at in ref.passages]
        if rows := [row for row in rows if row not in seen]:
            seen.update(rows)
            entries = [index.entries[row] for row in rows]
            excerpts.append(Excerpt(entries, index.documents[ref.document], 0, 1, role, ref))
    return excerpts


def _changes(
    index: PassageIndex, match: Match, passed: Mask, leading: list[Excerpt]
) -> list[Excerpt]:
    """The last change of the files that lead the answer, and changes that the query asks about."""
    if not index.changes:
        return []
    rows = [index.changes[e.document.key][-1] for e in leading if e.document.key in index.changes]
    rows += best_rows(match.score, passed & ~index.is_passage.values, _CHANGES).tolist()
    return [_excerpt(index, match, row, "change") for row in dict.fromkeys(rows)]
