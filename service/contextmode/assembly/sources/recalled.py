"""What recall found, as notes: turns under their dates, documents and tool results numbered."""

from collections.abc import Hashable, Iterable, Iterator
from datetime import datetime
from functools import partial
from typing import NamedTuple

from contextmode.assembly.candidates import Brief, Candidate, Claim, Heading, Source
from contextmode.assembly.labels import as_label, as_source, as_turn, speaker_label
from contextmode.assembly.sources.notes import CITATION_TOKENS, note
from contextmode.context import Item, preview
from contextmode.memory.facts.snapshot import Snapshot
from contextmode.memory.recall.entries import Entry
from contextmode.memory.recall.recaller import Found, Recalled
from contextmode.memory.sessions.events import DATA_TYPES
from contextmode.retrieval.tokens import TokenCounter

_VALUE_COLUMNS = 80
_MARKS = 3
_REASONS = {
    "pinned": "pinned",
    "reported": "reported for the current exchange",
    "preference": "a standing preference",
    "latest": "the input asks after the last conversation",
}


class _Line(NamedTuple):
    """An entry as it is shown. It is kept with the entry, since counting is most of the cost."""

    counter: TokenCounter
    wording: tuple[str, str]  # the language, and any mark that it is outdated
    text: str
    tokens: int
    heading: Heading | None
    covers: tuple[Hashable, ...]
    at: datetime


def recalled_sources(brief: Brief, recalled: Recalled) -> list[Source]:
    data = [found for found in recalled.found if found.entry.kind in DATA_TYPES]
    turns = [found for found in recalled.found if found.entry.kind not in DATA_TYPES]
    return [
        _offer(brief, recalled.pinned, Claim.PINNED, recalled.snapshot),
        _offer(brief, [*recalled.reported, *data], Claim.ORDINARY, recalled.snapshot),
        _offer(brief, turns, Claim.ORDINARY, recalled.snapshot),
        _not_shortlisted(recalled),
    ]


def _not_shortlisted(recalled: Recalled) -> Iterator[Item]:
    for name, count, reason in (
        ("outranked", recalled.outranked, "ranked too low to fit, or a repeat"),
        ("irrelevant", recalled.irrelevant, "not relevant to the input"),
        ("facts", recalled.snapshot.others, "not relevant enough to the input"),
    ):
        if count:
            text = (
                f"{count:,} more stored {'fact' if name == 'facts' else 'event'}{'s' * (count > 1)}"
            )
            yield Item(name, "others", "long_term", text, 0, 0, "memory", reason)


def _offer(
    brief: Brief, found: Iterable[Found], claim: Claim, snapshot: Snapshot
) -> Iterator[Candidate]:
    for each in found:
        entry, line = each.entry, each.entry.shown
        mark = outdated_mark(brief, snapshot, entry) if snapshot.outdated else ""
        if not line or line.counter is not brief.counter or line.wording != (brief.language, mark):
            line = entry.shown = _line(brief, entry, mark)
        cited = line.heading is None
        item = Item(
            entry.key, entry.kind, "retrieval" if cited else "long_term", entry.text, line.tokens,
            each.score, entry.source, _reason(each) + "; outdated" * bool(mark), entry.session,
            at=line.at, similarity=each.cosine, keywords=each.coverage, relevance=each.relevance,
        )  # fmt: skip
        yield note(
            brief,
            item,
            partial(_write, brief, entry, mark),
            brief.fence("retrieved" if cited else "remembered", claim != Claim.PINNED),
            claim=claim,
            order=(entry.at, entry.seq),
            covers=line.covers,
            heading=line.heading,
            cited=cited,
            line=line.text,
        )


def outdated_mark(brief: Brief, snapshot: Snapshot, entry: Entry) -> str:
    """It names each stale value, since the rest of the turn may well hold."""
    marks = []
    for claim, now, _ in [] if entry.kind in DATA_TYPES else snapshot.outdates(entry)[:_MARKS]:
        old, new = (
            as_label(preview(text, _VALUE_COLUMNS))
            for text in (claim.text, str(now.value if now else ""))
        )
        marks.append(brief.labels["replaced" if now else "outdated"].format(old=old, new=new))
    return "".join(marks)


def _line(brief: Brief, entry: Entry, mark: str) -> _Line:
    text, cited = _write(brief, entry, mark, entry.text), entry.kind in DATA_TYPES
    tokens = brief.counter.count(text) + CITATION_TOKENS * cited
    heading = None if cited else brief.day(entry.time)
    # A result may be worded differently here than among the turns, so it also goes by its place.
    place = [(entry.session, entry.position)] if entry.kind == "tool_result" else []
    covers = (entry.identity, *place)
    return _Line(brief.counter, (brief.language, mark), text, tokens, heading, covers, entry.time)


def _write(brief: Brief, entry: Entry, mark: str, text: str) -> str:
    labels = brief.labels
    if entry.kind in DATA_TYPES:
        origin = brief.source(entry.source)
        label = f"{as_label(entry.speaker)} ({origin})" if entry.speaker else origin
        return f"{label}, {entry.time.date()}: {as_source(text)}\n"
    if entry.kind == "summary":
        return f"{labels['summary']}: {as_label(text)}{mark}\n"
    role = entry.role if entry.kind == "turn" and entry.role in ("user", "assistant") else "system"
    label = speaker_label(entry.speaker, labels[role])
    if brief.credibility.rank(entry.source) == "staff":
        label = f"{label} ({labels['staff']})" if entry.speaker else labels["staff"]
    return f"{label}: {as_turn(text)}{mark}\n"


def _reason(found: Found) -> str:
    if found.why != "match":
        return _REASONS[found.why]
    similarity = "no vector yet" if found.cosine is None else f"similarity {found.cosine:.2f}"
    return f"recalled: {similarity}, keywords {found.coverage:.0%}"
