"""What recall found, as notes: turns under their dates, documents and tool results numbered."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from contextmode.assembly.candidates import Brief, Candidate, Claim, Fence, Note, Source
from contextmode.assembly.labels import as_label, as_source, as_turn, speaker_label
from contextmode.assembly.sources.notes import CITATION_TOKENS, shortened
from contextmode.context import Item, preview
from contextmode.memory.facts.ledger import Outdating
from contextmode.memory.facts.snapshot import Snapshot
from contextmode.memory.language.masking import is_masked
from contextmode.memory.recall.entries import Entry
from contextmode.memory.recall.recaller import Found, Recalled, Why
from contextmode.memory.sessions.events import DATA_TYPES

_VALUE_COLUMNS = 80
_MARKS = 3
_REASONS = {
    "pinned": "pinned",
    "reported": "reported for the current exchange",
    "preference": "a standing preference",
    "latest": "the input asks after the last conversation",
}


@dataclass(slots=True)
class _Line:
    """An entry as it is shown. It is kept with the entry, since making it is most of the cost."""

    note: Note  # its fence stands for the language and the tokenizer too
    tokens: int
    slot: str
    order: tuple[float, int]
    covers: tuple[Hashable, ...]
    at: datetime
    mark: str  # that it is outdated
    outdated: Outdating  # by which the mark was made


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
    brief: Brief, found: list[Found], claim: Claim, snapshot: Snapshot
) -> Iterator[Candidate]:
    if not found:
        return
    fences = [brief.fence(tag, claim != Claim.PINNED) for tag in ("remembered", "retrieved")]
    for entry, score, cosine, coverage, why, relevance in found:
        line = entry.shown
        if not line or line.outdated is not snapshot.outdated or line.note.fence not in fences:
            line = entry.shown = _line(brief, entry, snapshot, fences)
        reason = _reason(why, cosine, coverage)
        item = Item(
            entry.key, entry.kind, line.slot, entry.text, line.tokens, score, entry.source,
            f"{reason}; outdated" if line.mark else reason, entry.session,
            None, None, None, None, line.at, cosine, coverage, relevance,
        )  # fmt: skip
        yield Candidate(
            line.slot, claim, line.tokens, [item], line.note, line.order, line.covers, None,
            partial(_cut, brief, entry, line, item, claim),
        )  # fmt: skip


def _cut(
    brief: Brief, entry: Entry, line: _Line, item: Item, claim: Claim, tokens: int
) -> Candidate | None:
    write = partial(_write, brief, entry, line.mark)
    return shortened(brief, item, write, line.note, claim, line.order, tokens)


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


def _line(brief: Brief, entry: Entry, snapshot: Snapshot, fences: list[Fence]) -> _Line:
    mark, cited = outdated_mark(brief, snapshot, entry), entry.kind in DATA_TYPES
    held: _Line | None = entry.shown
    if held and held.mark == mark and held.note.fence is fences[cited]:
        held.outdated = snapshot.outdated
        return held
    text = _write(brief, entry, mark, entry.text)
    # A result or a masked turn is worded differently among the turns, so it goes by its place too.
    reworded = entry.kind == "tool_result" or (entry.kind != "summary" and is_masked(entry.text))
    place = [(entry.session, entry.position)] if reworded else []
    return _Line(
        note=Note(text, fences[cited], None if cited else brief.day(entry.time), cited),
        tokens=brief.counter.count(text) + CITATION_TOKENS * cited,
        slot="retrieval" if cited else "long_term",
        order=(entry.at, entry.seq),
        covers=(entry.identity, *place),
        at=entry.time,
        mark=mark,
        outdated=snapshot.outdated,
    )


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


def _reason(why: Why, cosine: float | None, coverage: float) -> str:
    if why != "match":
        return _REASONS[why]
    if cosine is None:
        return f"recalled: no vector yet, keywords {coverage:.0%}"
    return f"recalled: similarity {cosine:.2f}, keywords {coverage:.0%}"
