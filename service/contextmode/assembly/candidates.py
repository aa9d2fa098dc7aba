"""What sources offer for a prompt. `fit` and `render` know only these types."""

from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple

from contextmode.assembly.labels import Labels, as_label
from contextmode.context import Item
from contextmode.memory.facts.credibility import Credibility
from contextmode.memory.sessions.messages import Message
from contextmode.policy import Policy
from contextmode.retrieval.excerpt import excerpt
from contextmode.retrieval.terms import split_terms
from contextmode.retrieval.tokens import Line, TokenCounter


class Claim(IntEnum):
    """Who is served first."""

    REQUIRED = 0  # never cut and never left out
    LATEST = 1  # what the model is to answer, where no input was given
    INSTRUCTIONS = 2
    PINNED = 3
    PROTECTED = 4  # the last `min_recent_rounds`
    ORDINARY = 5  # shares what is left, slot by slot


@dataclass(frozen=True, slots=True, eq=False)
class Fence:
    """Text around a block of notes. A brief makes each one once, so they compare by identity."""

    opening: Line
    closing: Line
    tokens: int
    late: bool  # follows the conversation, so as not to spoil a provider's cache


class Heading(NamedTuple):
    text: str
    tokens: int


class Instruction(NamedTuple):
    text: str


class Reminder(NamedTuple):
    text: str


class Note:
    """A line of data inside a fence."""

    __slots__ = ("cited", "fence", "frames", "heading", "line")

    def __init__(self, line: str, fence: Fence, heading: Heading | None, cited: bool) -> None:
        self.line, self.fence, self.heading, self.cited = line, fence, heading, cited
        # What is paid for once however many notes share it, with its tokens.
        self.frames: list[tuple[Hashable, int]] = [(fence, fence.tokens)]
        if heading:
            self.frames.append(((fence, heading.text), heading.tokens))


class Verbatim(NamedTuple):
    """Messages as they were said, each with its place in the conversation and its tokens."""

    messages: list[tuple[Any, Message, int]]


@dataclass(slots=True, eq=False)
class Candidate:
    slot: str
    claim: Claim
    tokens: int
    items: list[Item]
    body: Instruction | Reminder | Note | Verbatim | None
    order: Any = 0  # its place among its own kind in the prompt
    covers: Collection[Hashable] = ()  # what it says, so that nothing is said twice
    needs: "Candidate | None" = None  # is useless or misleading without this one
    shorten: "Callable[[int], Candidate | None] | None" = None
    divisible: bool = False  # is worth cutting even when it is not oversized
    at_most: int | None = None  # tokens, until the rest have had their turn


# Candidates, the most wanted first. A bare item is one that the source itself leaves out.
Source = Iterable[Candidate | Item]


@dataclass(frozen=True, slots=True)
class Brief:
    """What every source needs to know about the prompt."""

    session: str
    policy: Policy
    counter: TokenCounter
    budget: int
    language: str
    labels: Labels
    focus: Collection[str]  # the query's terms, which a cut should keep
    credibility: Credibility
    _fences: dict[tuple[str, bool], Fence] = field(default_factory=dict)

    def cut(self, text: str, tokens: int) -> str | None:
        return excerpt(text, tokens, self.counter.count, self.labels["cut"], self.focus)

    def mentions(self, text: str) -> bool:
        return any(term in self.focus for term in split_terms(text))

    def source(self, name: str) -> str:
        """A source with its rank, so that the model knows how far to believe it."""
        rank = self.credibility.rank(name)
        label = self.labels[f"rank_{rank}"]
        return label if name == rank else f"{as_label(name)}, {label}"

    def day(self, at: datetime) -> Heading:
        heading = f"[{at.date()}]\n"
        return Heading(heading, self.counter.count(heading))

    def fence(self, tag: str, changes_with_input: bool) -> Fence:
        late = changes_with_input and self.policy.layout == "cached"
        if (tag, late) not in self._fences:
            self._fences[tag, late] = _fence(tag, self.labels[tag], self.counter, late)
        return self._fences[tag, late]


@lru_cache(maxsize=256)
def _fence(tag: str, label: str, counter: TokenCounter, late: bool) -> Fence:
    opening, closing = f"<{tag}>\n{label}\n", f"</{tag}>\n\n"
    ends = [(text, counter.count(text)) for text in (opening, closing)]
    return Fence(ends[0], ends[1], counter.count(opening + closing), late)
