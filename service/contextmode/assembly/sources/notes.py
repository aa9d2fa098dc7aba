"""Make a candidate of a line of fenced data, for any source."""

from collections.abc import Callable, Collection, Hashable
from dataclasses import replace
from typing import Any

from contextmode.assembly.candidates import Brief, Candidate, Claim, Frame, Note
from contextmode.context import Item

CITATION_TOKENS = 3


def note(
    brief: Brief,
    item: Item,
    write: Callable[[str], str],
    fence: Frame,
    *,
    claim: Claim = Claim.ORDINARY,
    order: Any = 0,
    covers: Collection[Hashable] = (),
    heading: Frame | None = None,
    cited: bool = False,
    line: str | None = None,
) -> Candidate:
    """`write` turns the item's text, whole or cut, into its line.

    A source that has the whole `line` at hand passes it, with its tokens in the item.
    """

    def counted(text: str) -> tuple[str, int]:
        written = write(text)
        return written, brief.counter.count(written) + CITATION_TOKENS * cited

    def shorten(tokens: int) -> Candidate | None:
        room = tokens - counted("")[1]
        while text := brief.cut(item.text, room):
            cut, needed = counted(text)
            if needed <= tokens:
                shown = replace(item, text=text, tokens=needed, reason=f"{item.reason}; cut to fit")
                return Candidate(
                    item.slot, claim, needed, [shown], Note(cut, fence, heading, cited), order
                )
            room -= needed - tokens  # escaping made it longer
        return None

    if line is None:
        line, tokens = counted(item.text)
        item = replace(item, tokens=tokens)
    body = Note(line, fence, heading, cited)
    return Candidate(item.slot, claim, item.tokens, [item], body, order, covers, None, shorten)
