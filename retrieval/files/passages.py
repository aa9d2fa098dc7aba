"""What every reader returns."""

from dataclasses import dataclass

from contextmode.retrieval.code.outline import Outline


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
