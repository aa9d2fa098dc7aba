"""What contextmode answers with: a prompt and its reasons, or search hits."""

import unicodedata
from bisect import bisect_left
from dataclasses import dataclass, field
from datetime import datetime
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from contextmode.anthropic_format import to_anthropic

if TYPE_CHECKING:
    from collections.abc import Callable

    from contextmode.memory.facts.claims import Fact
    from contextmode.memory.facts.standing import Dispute

_PREVIEW_COLUMNS = 44


@dataclass(slots=True)  # not frozen: a prompt makes many, and freezing triples their cost
class Item:
    """One part of a prompt, or one that was left out. `reason` says why."""

    id: str
    kind: str
    slot: str
    text: str
    tokens: int
    score: float
    source: str
    reason: str
    session: str | None = None
    citation: int | None = None
    document: str | None = None
    place: str | None = None  # in the document: its page, sheet or lines
    heading: str | None = None
    at: datetime | None = None  # when it was said or written
    # What its score rests on, where that applies.
    similarity: float | None = None  # the cosine between it and the input
    keywords: float | None = None  # the share of the input's terms that it holds, by weight
    relevance: float | None = None  # the two together, which decides whether it may go in
    confidence: float | None = None  # of a fact


@dataclass(frozen=True, slots=True)
class Hit:
    id: str
    kind: str
    text: str
    score: float
    session: str | None
    document: str | None
    source: str
    at: datetime
    place: str | None = None


@dataclass(frozen=True, slots=True)
class Side:
    value: Any
    source: str | None
    rank: str | None = None
    document: str | None = None
    negated: bool = False  # the value then begins with "not"


@dataclass(frozen=True, slots=True)
class Conflict:
    """A disagreement that stands: which side to follow, and why."""

    kind: str
    key: str
    winner: Side
    others: list[Side]
    reason: str
    user: str | None = None
    subject: str | None = None


def conflict_of(dispute: "Dispute", rank: "Callable[[Fact], str]", user: str | None) -> Conflict:
    winner, *others = (
        Side(
            f"not {fact.value}" if fact.negated else fact.value,
            fact.source,
            rank(fact),
            negated=fact.negated,
        )
        for fact in (dispute.winner, *dispute.losers)
    )
    owner = (None, dispute.winner.subject) if dispute.winner.subject else (user, None)
    return Conflict("fact", dispute.winner.key, winner, others, dispute.reason, *owner)


@dataclass(frozen=True, slots=True)
class Context:
    messages: list[dict[str, Any]]
    text: str
    tokens: int
    budget: int
    items: list[Item]
    omitted: list[Item]
    conflicts: list[Conflict]
    degraded: list[str]
    trace_id: str | None = field(default=None, compare=False)  # None for a preview

    def to_anthropic(self) -> dict[str, Any]:
        """`system` and `messages`, as keyword arguments for Anthropic's Messages API."""
        return to_anthropic(self.messages)

    def explain(self) -> str:
        """A table of what is in the prompt and what is not, with the reason for each."""
        rows = [("", "slot", "kind", "tokens", "score", "text", "reason")]
        rows += [_row("in", item) for item in self.items]
        rows += [_row("out", item) for item in self.omitted]
        widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join(
                cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)
            ).rstrip()
            for row in rows
        ]
        framing = self.tokens - sum(item.tokens for item in self.items)
        lines.append(f"{self.tokens} of {self.budget} tokens, {framing} of them labels and framing")
        if self.degraded:
            lines.append(f"degraded: {', '.join(self.degraded)}")
        return "\n".join(lines)


def preview(text: str, columns: int = _PREVIEW_COLUMNS) -> str:
    """The start of a text on one line, with nothing in it that a terminal would act on."""
    line = " ".join("".join(c if c.isprintable() else " " for c in text[: columns * 4]).split())
    if _width(line) <= columns:
        return line
    return line[: bisect_left(list(accumulate(map(_width, line))), columns)] + "…"


def _row(place: str, item: Item) -> tuple[str, str, str, str, str, str, str]:
    score = f"{item.score:5.1f}" if item.score else ""
    return place, item.slot, item.kind, f"{item.tokens:6}", score, preview(item.text), item.reason


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)
