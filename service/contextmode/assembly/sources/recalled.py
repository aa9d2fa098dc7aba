"""What recall found, as notes: turns under their dates, documents and tool results numbered."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

from contextmode.assembly.candidates import Brief, Candidate, Claim, Frame, Note, Source
from contextmode.assembly.labels import as_label, as_source, as_turn, speaker_label
from contextmode.context import Item
from contextmode.memory.recall.entries import Entry
from contextmode.memory.recall.recaller import Found, Recalled
from contextmode.memory.sessions.events import DATA_TYPES
from contextmode.policy import Slot
from contextmode.retrieval.tokens import TokenCounter

_CITATION_TOKENS = 3
_ROLE_LABELS = {"user": "user", "assistant": "assistant"}
_REASONS = {
    "pinned": "pinned",
    "reported": "reported for the current exchange",
    "preference": "a standing preference",
}


class _Line(NamedTuple):
    counter: TokenCounter
    language: str
    text: str
    tokens: int
    heading: Frame | None


def recalled_sources(brief: Brief, recalled: Recalled) -> list[Source]:
    notes = _Notes(brief)
    data = [found for found in recalled.found if found.entry.kind in DATA_TYPES]
    turns = [found for found in recalled.found if found.entry.kind not in DATA_TYPES]
    return [
        notes.offer(recalled.pinned, Claim.PINNED),
        notes.offer([*recalled.reported, *data], Claim.ORDINARY),
        notes.offer(turns, Claim.ORDINARY),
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


class _Notes:
    def __init__(self, brief: Brief) -> None:
        self._brief = brief
        self._fences: dict[tuple[bool, bool], Frame] = {}

    def offer(self, found: Iterable[Found], claim: Claim) -> Iterator[Candidate]:
        for each in found:
            entry, line = each.entry, each.entry.shown
            if (
                not line
                or line.counter is not self._brief.counter
                or line.language != self._brief.language
            ):
                line = entry.shown = self._line(entry, entry.text)
            yield self._candidate(each, claim, entry.text, line, _reason(each))

    def _candidate(
        self, found: Found, claim: Claim, text: str, line: _Line, reason: str
    ) -> Candidate:
        entry = found.entry
        is_data = line.heading is None
        slot: Slot = "retrieval" if is_data else "long_term"
        item = Item(
            entry.key, entry.kind, slot, text, line.tokens, found.score, entry.source, reason,
            entry.session,
        )  # fmt: skip
        note = Note(line.text, self._fence(is_data, claim), line.heading, is_data)
        shorten = partial(self._shorten, found, claim)
        order = (entry.at, entry.seq)
        return Candidate(
            slot, claim, line.tokens, [item], note, order, (entry.identity,), None, shorten
        )

    def _shorten(self, found: Found, claim: Claim, tokens: int) -> Candidate | None:
        room = tokens - self._line(found.entry, "").tokens
        while text := self._brief.cut(found.entry.text, room):
            line = self._line(found.entry, text)
            if line.tokens <= tokens:
                return self._candidate(found, claim, text, line, f"{_reason(found)}; cut to fit")
            room -= line.tokens - tokens  # escaping made it longer
        return None

    def _line(self, entry: Entry, text: str) -> _Line:
        counter, labels, language = self._brief.counter, self._brief.labels, self._brief.language
        day = entry.time.date().isoformat()
        if entry.kind in DATA_TYPES:
            origin = entry.speaker or entry.source
            label = labels[origin] if origin in ("tool", "document") else as_label(origin)
            line = f"{label}, {day}: {as_source(text)}\n"
            return _Line(counter, language, line, counter.count(line) + _CITATION_TOKENS, None)
        role = _ROLE_LABELS.get(entry.role, "system") if entry.kind == "turn" else "system"
        line = f"{speaker_label(entry.speaker, labels[role])}: {as_turn(text)}\n"
        heading = Frame(f"[{day}]\n", "", counter.count(f"[{day}]\n"))
        return _Line(counter, language, line, counter.count(line), heading)

    def _fence(self, is_data: bool, claim: Claim) -> Frame:
        key = (is_data, claim != Claim.PINNED)
        if key not in self._fences:
            self._fences[key] = self._brief.fence("retrieved" if is_data else "remembered", key[1])
        return self._fences[key]


def _reason(found: Found) -> str:
    if found.why != "match":
        return _REASONS[found.why]
    similarity = "no vector yet" if found.cosine is None else f"similarity {found.cosine:.2f}"
    return f"recalled: {similarity}, keywords {found.coverage:.0%}"
