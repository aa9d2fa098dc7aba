"""A PDF marks no tables, so rows are told by their numbers and headers by their capitals."""

import re

from contextmode.retrieval.files.chunks import Block
from contextmode.retrieval.files.tables import is_number

# The columns' names, and the caption and units above them.
_HEADER_LINES = 3
_MAX_LINE_CHARS = 150
_PROSE = re.compile(r"[，。]|\d [年月日]|[a-z]\.$")


def is_row(line: str) -> bool:
    cells = line.split()
    numbers = [cell for cell in cells if is_number(cell) and cell[-1] not in ",."]
    return len(cells) > 1 and len(numbers) >= len(cells) / 4 and not _PROSE.search(line)


def _names_columns(line: str) -> bool:
    cells = line.split()
    names = [cell for cell in cells if cell[0].isalnum() and not cell[0].islower()]
    return len(names) >= max(3 if line.isascii() else 2, 0.6 * len(cells))


class Tables:
    """Given lines in order. A table runs on, over pages too, until prose or another header."""

    def __init__(self) -> None:
        self._above: list[str] = []
        self._names: list[str] = []
        self._header: str | None = None

    def block(self, text: str) -> Block:
        line = f"{text}\n"
        if is_row(text):
            if self._header is None:
                self._header = "".join(self._names or self._above)
            self._above, self._names = [], []
        elif len(text) > _MAX_LINE_CHARS or text.endswith((".", "。")):
            self._above, self._names, self._header = [], [], None
        else:
            self._above = [*self._above, line][-_HEADER_LINES:]
            if _names_columns(text) and not _PROSE.search(text):
                self._names, self._header = self._above, None
        return Block(line, header=self._header or "")
