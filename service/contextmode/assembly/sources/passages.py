"""Passages of documents and fragments of code, numbered for citation."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from contextmode.assembly.candidates import Brief, Candidate, Source
from contextmode.assembly.labels import as_label, as_source
from contextmode.assembly.sources.notes import note
from contextmode.context import Item
from contextmode.memory.documents.finder import Excerpt, Findings

_MAX_MERGED = 3
_DIVISIBLE_RANKS = 3  # of these best ones, a part is better than nothing
# Past this share of the budget, a definition that is only used is shown by its signature.
_DEPENDENCY_SHARE = 0.15
_TARGET_SHARE = 0.7
_REASONS = {
    "target": "the code that the input names",
    "dependency": "used by the code that the input names",
    "test": "a test of the code that the input names",
    "change": "a recent change to the code",
}


def passage_sources(brief: Brief, findings: Findings) -> Iterator[Source]:
    if findings.code or findings.passages:
        yield _cited(brief, [*findings.code, *_merge_adjacent(findings.passages, brief.budget)])
    if findings.changes:
        yield _changes(brief, findings.changes)
    yield [
        replace(_item(each), reason="a near copy of another passage") for each in findings.copies
    ]
    if findings.others:
        text, reason = f"{findings.others:,} more passages", "not relevant enough, or filtered out"
        yield [Item("passages", "others", "retrieval", text, 0, 0, "document", reason)]


def _cited(brief: Brief, excerpts: list[Excerpt]) -> Iterator[Candidate]:
    fence = brief.fence("retrieved", changes_with_input=True)
    for rank, each in enumerate(excerpts):
        item = _item(each)
        offer = partial(
            note,
            brief,
            write=partial(_write, brief, each),
            fence=fence,
            order=(-math.inf, rank),
            cited=True,
        )
        whole = offer(item)
        whole.divisible = rank < _DIVISIBLE_RANKS or each.role == "dependency"
        if each.role == "dependency" and each.symbol:
            outline = replace(
                item, text=each.symbol.signature, reason=f"{item.reason}; its signature only"
            )
            if whole.tokens > _DEPENDENCY_SHARE * brief.budget:
                whole = offer(outline)
            else:
                whole.shorten = partial(_if_it_fits, offer(outline))
        elif (
            each.role == "target"
            and len(excerpts) > 1
            and whole.tokens > _TARGET_SHARE * brief.budget
        ):
            whole.at_most = int(_TARGET_SHARE * brief.budget)  # leaves room for what it uses
        yield whole


def _if_it_fits(candidate: Candidate, tokens: int) -> Candidate | None:
    return candidate if candidate.tokens <= tokens else None


def _changes(brief: Brief, changes: list[Excerpt]) -> Iterator[Candidate]:
    fence = brief.fence("remembered", changes_with_input=True)
    for each in changes:
        entry = each.entries[0]
        item = replace(_item(each), slot="long_term")
        order, heading = (entry.at, entry.seq), brief.day(entry.time)
        yield note(
            brief, item, lambda text: f"{as_label(text)}\n", fence, order=order, heading=heading
        )


def _merge_adjacent(passages: list[Excerpt], budget: int) -> list[Excerpt]:
    """A passage joins a better one beside it, unless together they would crowd the rest out."""
    merged: list[Excerpt] = []
    for each in passages:
        entry = each.entries[0]
        for place, other in enumerate(merged):
            ends = (other.entries[0].position - 1, other.entries[-1].position + 1)
            small = sum(e.tokens for e in other.entries) + entry.tokens <= budget / 2
            beside = other.document is each.document and entry.position in ends
            # One citation names one heading.
            if (
                beside
                and small
                and len(other.entries) < _MAX_MERGED
                and entry.speaker == other.entries[0].speaker
            ):
                merged[place] = other._replace(
                    entries=sorted([*other.entries, entry], key=lambda e: e.position)
                )
                break
        else:
            merged.append(each)
    return merged


def _item(each: Excerpt) -> Item:
    first = each.entries[0]
    return Item(
        id=first.key,
        kind=first.kind,
        slot="retrieval",
        text=each.text,
        tokens=sum(entry.tokens for entry in each.entries),
        score=each.score,
        source=each.document.source,
        reason=_REASONS.get(each.role) or f"retrieved: relevance {each.relevance:.2f}",
        document=each.document.key,
        place=each.place,
        heading=each.heading,
        at=first.time,
        relevance=None if each.symbol else each.relevance,
    )


def _write(brief: Brief, each: Excerpt, text: str) -> str:
    named = ", ".join(filter(None, [each.document.label, each.place, each.heading]))
    return f"{as_label(named)} ({brief.source(each.document.source)}):\n{as_source(text)}\n"
