"""Make a candidate of a line of fenced data, for any source."""

from collections.abc import Callable, Collection, Hashable
from dataclasses import replace
from functools import partial
from typing import Any

from contextmode.assembly.candidates import Brief, Candidate, Claim, Fence, Heading, Note
from contextmode.context import Item

CITATION_TOKENS = 3


def note(
    brief: Brief,
    item: Item,
    write: Callable[[str], str],
    fence: Fence,
    *,
    claim: Claim = Claim.ORDINARY,
    order: Any = 0,
    covers: Collection[Hashable] = (),
    heading: Heading | None = None,
    cited: bool = False,
    count: Callable[[str], int] | None = None,
) -> Candidate:
    """`write` turns the item's text, whole or cut, into its line."""
    line = write(item.text)
    item.tokens = (count or brief.counter.count)(line) + CITATION_TOKENS * cited
    body = Note(line, fence, heading, cited)
    shorten = partial(shortened, brief, item, write, body, claim, order)
    return Candidate(item.slot, claim, item.tokens, [item], body, order, covers, None, shorten)


def shortened(
    brief: Brief,
    item: Item,
    write: Callable[[str], str],
    whole: Note,
    claim: Claim,
    order: Any,
    tokens: int,
) -> Candidate | None:
    number = CITATION_TOKENS * whole.cited
    room = tokens - brief.counter.count(write("")) - number
    while text := brief.cut(item.text, room):
        line = write(text)
        needed = brief.counter.count(line) + number
        if needed <= tokens:
            shown = replace(item, text=text, tokens=needed, reason=f"{item.reason}; cut to fit")
            body = Note(line, whole.fence, whole.heading, whole.cited)
            return Candidate(item.slot, claim, needed, [shown], body, order)
        room -= needed - tokens  # escaping made it longer
    return None
