"""What every reader returns."""

import re
from dataclasses import dataclass

from contextmode.retrieval.code.outline import Outline

_ONE_LINE = re.compile(r"\b(line|row)s ([0-9]+)-\2$")


@dataclass(frozen=True, slots=True)
class Passage:
    text: str
    # A heading path, a sheet's or slide's title, or a qualified symbol; not repeated in `text`.
    heading: str = ""
    page: int | None = None
    sheet: str | None = None
    # First and last line, or row of a sheet, from 1. A repeated table header is not counted.
    lines: tuple[int, int] | None = None


@dataclass(frozen=True, slots=True)
class Parsed:
    title: str | None
    passages: list[Passage]
    outline: Outline | None = None
    is_code: bool = False


def as_cited(place: str | None) -> str | None:
    """A place is stored as a range, so that neighbours' can be joined: "lines 7-7" is "line 7"."""
    return place and _ONE_LINE.sub(r"\1 \2", place)
