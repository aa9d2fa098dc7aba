"""What recall found, as notes: turns under their dates, documents and tool results numbered."""

from collections.abc import Hashable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from contextmode.assembly.candidates import Brief, Candidate, Claim, Frame, Source
from contextmode.assembly.labels import as_label, as_source, as_turn, speaker_label
from contextmode.assembly.sources.notes import CITATION_TOKENS, note
from contextmode.context import Item
from contextmode.memory.recall.entries import Entry
from contextmode.memory.recall.recaller import Found, Recalled
from contextmode.memory.sessions.events import DATA_TYPES
from contextmode.retrieval.tokens import TokenCounter

_REASONS = {
    "pinned": "pinned",
    "reported": "reported for the current exchange",
    "preference": "a standing preference",
    "latest": "the input asks after the last conversation",
}


class _Line(NamedTuple):
    """An entry as it is shown. It is kept with the entry, since counting is most of the cost."""

    counter: TokenCounter
    language: str
    text: str
    tokens: int
    heading: Frame | None
    covers: tuple[Hashable]


def recalled_sources(brief: Brief, recalled: Recalled) -> list[Source]:
    data = [found for found in recalled.found if found.entry.kind in DATA_TYPES]
    turns = [found for found in recalled.found if found.entry.kind not in DATA_TYPES]
    return [
        _offer(brief, recalled.pinned, Claim.PINNED),
        _offer(brief, [*recalled.reported, *data], Claim.ORDINARY),
        _offer(brief, turns, Claim.ORDINARY),
        _not_shortlisted(recalled),
    ]


def _not_shortlisted(recalled: Recalled) -> Iterator[Item]:
    for name, count, reason in (
        ("outranked", recalled.outranked, "ranked too low to fit, or a repeat"),
        ("irrelevant", recalled.irrelevant, "not relevant to the input"),
    ):
        if count:
            text = f"{count:,} more stored {'event' if count == 1 else 'events'}"
            yield Item(name, "others", "long_term", text, 0, 0, "memory", reason)


def _offer(brief: Brief, found: Iterable[Found], claim: Claim) -> Iterator[Candidate]:
    fences: dict[bool, Frame] = {}
    for each in found:
        entry, line = each.entry, each.entry.shown
        if not line or line.counter is not brief.counter or line.language != brief.language:
            line = entry.shown = _line(brief, entry)
        cited = line.heading is None
        if cited not in fences:
            fences[cited] = brief.fence(
                "retrieved" if cited else "remembered", claim != Claim.PINNED
            )
        item = Item(
            entry.key, entry.kind, "retrieval" if cited else "long_term", entry.text, line.tokens,
            each.score, entry.source, _reason(each), entry.session,
        )  # fmt: skip
        yield note(
            brief,
            item,
            partial(_write, brief, entry),
            fences[cited],
            claim=claim,
            order=(entry.at, entry.seq),
            covers=line.covers,
            heading=line.heading,
            cited=cited,
            line=line.text,
        )


def _line(brief: Brief, entry: Entry) -> _Line:
    count, text = brief.counter.count, _write(brief, entry, entry.text)
    tokens, heading = count(text) + CITATION_TOKENS, None
    if entry.kind not in DATA_TYPES:
        day = f"[{entry.time.date()}]\n"
        tokens, heading = tokens - CITATION_TOKENS, Frame(day, "", count(day))
    return _Line(brief.counter, brief.language, text, tokens, heading, (entry.identity,))


def _write(brief: Brief, entry: Entry, text: str) -> str:
    labels = brief.labels
    if entry.kind in DATA_TYPES:
        origin = entry.speaker or entry.source
        label = labels[origin] if origin in ("tool", "document") else as_label(origin)
        return f"{label}, {entry.time.date()}: {as_source(text)}\n"
    if entry.kind == "summary":
        return f"{labels['summary']}: {as_label(text)}\n"
    role = entry.role if entry.kind == "turn" and entry.role in ("user", "assistant") else "system"
    return f"{speaker_label(entry.speaker, labels[role])}: {as_turn(text)}\n"


def _reason(found: Found) -> str:
    if found.why != "match":
        return _REASONS[found.why]
    similarity = "no vector yet" if found.cosine is None else f"similarity {found.cosine:.2f}"
    return f"recalled: {similarity}, keywords {found.coverage:.0%}"
