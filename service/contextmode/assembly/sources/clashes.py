"""Notices where a passage disagrees with another, with a rule, or with the user."""

import math
from collections.abc import Iterator
from datetime import datetime
from itertools import combinations, islice, product
from typing import NamedTuple

from contextmode.assembly.candidates import Brief, Candidate
from contextmode.assembly.labels import as_label
from contextmode.assembly.sources.notes import note
from contextmode.context import Conflict, Item, Side, preview
from contextmode.memory.documents.finder import Excerpt, Findings
from contextmode.memory.facts.claims import NOTE
from contextmode.memory.facts.clashes import Clashes
from contextmode.memory.facts.precedence import UNDECIDED, decide
from contextmode.memory.facts.snapshot import Shown
from contextmode.retrieval.terms import split_terms

_COMPARED = 4  # of each kind, the best
_NOTICES = 3
_QUOTE_COLUMNS = 240


class Statement(NamedTuple):
    text: str
    source: str
    at: datetime
    passage: Excerpt | None = None

    @property
    def origin(self) -> str | None:
        return self.passage.document.key if self.passage else None


def find_clashes(
    brief: Brief,
    clashes: Clashes,
    findings: Findings,
    facts: list[Shown],
    said: Iterator[Statement],
) -> list[Conflict]:
    """`said` holds the user's turns that the prompt may show, the most telling first."""
    texts = [_quoted(each) for each in findings.passages[:_COMPARED]]
    notes = [
        Statement(str(f.value), str(f.source), f.at)
        for f, *_ in facts
        if f.key == NOTE and not f.inferred
    ]
    denials = [
        Statement(f"no {f.value}", str(f.source), f.at)
        for f, *_ in facts
        if f.negated and not f.inferred
    ]
    rules = [each for each in notes[:_COMPARED] if brief.credibility.rank(each.source) != "user"]
    if not texts and not rules:
        return []
    stated = (*denials[:_COMPARED], *notes[:_COMPARED], *islice(said, _COMPARED))
    others = list({each.text: each for each in stated}.values())
    pairs = [*combinations(texts, 2), *product(texts + rules, others)]
    pairs += product(texts[:1], map(_quoted, findings.runners_up[:_COMPARED]))
    found: dict[frozenset[str | None], Conflict] = {}
    for one, other in pairs:
        sides = frozenset((one.origin or one.source, other.origin or other.source))
        if len(sides) < 2 or sides in found:  # a document, like a person, agrees with itself
            continue
        difference = clashes.between(one.text, other.text)
        if difference and not _on_other_things(one, other):
            found[sides] = _conflict(brief, one, other, difference)
    return list(found.values())[:_NOTICES]


def _quoted(passage: Excerpt) -> Statement:
    return Statement(passage.text, passage.document.source, passage.entries[0].time, passage)


def _on_other_things(one: Statement, other: Statement) -> bool:
    """Passages may leave their subject to a heading ("Toaster", "Lamp") or to metadata."""
    if not (one.passage and other.passage) or one.source != other.source:
        return False
    ours, theirs = one.passage.document.details, other.passage.document.details
    if any(ours[key] != theirs[key] for key in ours.keys() & theirs.keys()):
        return True
    said = set(split_terms(f"{one.text} {other.text}"))
    headings = [
        set(split_terms(each.heading or "")) - said for each in (one.passage, other.passage)
    ]
    return bool(headings[0] - headings[1] and headings[1] - headings[0])


def notices(brief: Brief, conflicts: list[Conflict]) -> Iterator[Candidate]:
    for number, conflict in enumerate(conflicts, 1):
        winner, loser = (
            brief.labels["says"].format(
                source=_name_of(brief, side),
                value=f'"{preview(side.value, _QUOTE_COLUMNS)}"',
            )
            for side in (conflict.winner, conflict.others[0])
        )
        wording = "open_clash" if conflict.reason == UNDECIDED else "clash"
        text = brief.labels[wording].format(winner=winner, loser=loser)
        item = Item(
            f"conflict-{number}", "conflict", "long_term", text, 0, 0, "memory", conflict.reason
        )
        fence = brief.fence("known", changes_with_input=True)
        yield note(
            brief,
            item,
            lambda text: f"{as_label(text)}\n",
            fence,
            order=("\U0010ffff", math.inf, number),
        )


def _name_of(brief: Brief, side: Side) -> str:
    source = brief.source(str(side.source))
    return f"{'/'.join(side.document.split('/')[-2:])} ({source})" if side.document else source


def _conflict(brief: Brief, one: Statement, other: Statement, difference: str) -> Conflict:
    rank = brief.credibility.rank
    winner, loser, reason = decide(one, other, difference, rank)
    sides = [
        Side(each.text, each.source, rank(each.source), each.origin) for each in (winner, loser)
    ]
    return Conflict("text", difference, sides[0], sides[1:], reason)
