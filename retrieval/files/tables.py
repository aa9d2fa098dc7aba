"""Find a table's header, so that its rows never travel without it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from contextmode.retrieval.files.chunks import PASSAGE_TOKENS, WHOLE_TOKENS, Block, count

_MAX_TITLE_ROWS = 5
# A year is as likely to be a column's name as a value.
_NUMBER = re.compile(r"(?!(19|20)\d\d$)[-+−(]?[$€£¥￥]?\d[\d.,]*[%)]?")
_MISSING = re.compile(r"(?i:#?n/a|n\.a\.|null|none|nan|unknown|tbd)|NA|na|\?+|无|未知|暂无")
_NO_UNIT = re.compile(r"(?i:units?|n/a|单位)?\W*")


@dataclass(frozen=True, slots=True)
class Row:
    cells: Sequence[str]
    lines: tuple[int, int] | None = None

    @property
    def filled(self) -> int:
        return len(set(self.cells) - {""})

    @property
    def has_number(self) -> bool:
        return any(map(is_number, self.cells))


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def clean(cells: Iterable[str]) -> list[str]:
    cleaned = [" ".join(cell.split()) for cell in cells]
    while cleaned and not cleaned[-1]:
        cleaned.pop()
    return cleaned


def row_text(cells: Sequence[str]) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |\n"


def header_length(rows: Sequence[Row]) -> int:
    """Title rows, the columns' names, and a row of units or sub-headings if there is one."""
    top = rows[: _MAX_TITLE_ROWS + 1]
    widths = sorted((row.filled for row in rows[: 4 * _MAX_TITLE_ROWS]), reverse=True)
    width = widths[len(widths) // 4]  # a few rows may have a stray cell
    # A title has one cell, or a label and a value above a table that is much wider.
    names = next((at for at, row in enumerate(top) if row.filled >= min(width, 3)), 0)
    if names and rows[names].has_number and rows[names - 1].filled > 1:
        names -= 1  # its corner cell is empty
    match rows[names + 1 : names + 3]:
        case [units, data] if _is_units(units, rows[names], data):
            return names + 2
    return names + 1


def _is_units(row: Row, names: Row, data: Row) -> bool:
    """Not a record that lacks its numbers: that has words where the next record has words."""
    if not row.filled or row.has_number or not data.has_number:
        return False
    columns = list(zip(row.cells, data.cells, strict=False))
    if any(_MISSING.fullmatch(cell) and is_number(below) for cell, below in columns):
        return False
    in_brackets = any(cell.startswith(("(", "（", "[")) for cell in row.cells)
    if in_brackets or row.cells[0] in ("", names.cells[0]):
        return True
    is_terse = row.filled > 1 and all(len(cell) <= 6 for cell in row.cells)
    return is_terse and all(
        _NO_UNIT.fullmatch(cell) or is_number(below) or below[:1].isdigit()
        for cell, below in columns
        if below
    )


def table_blocks(lines: Sequence[Block], head: int) -> Iterator[Block]:
    """One block for a small table; else its first `head` lines go with every row."""
    small = len(lines) < WHOLE_TOKENS and sum(count(line.text) for line in lines) <= WHOLE_TOKENS
    opening = lines if small else lines[: head + 1]
    first, last = opening[0].lines, opening[-1].lines
    header = "".join(line.text for line in lines[:head])
    if count(header) > WHOLE_TOKENS:
        header = ""
    if header and len(opening) > head and count(lines[head].text) > WHOLE_TOKENS:
        # The first row will be split, and each of its pieces gets the header.
        opening = lines[:head]
    yield Block("".join(line.text for line in opening), first and last and (first[0], last[1]))
    for line in lines[len(opening) :]:
        yield Block(line.text, line.lines, header)


def grid_blocks(rows: Iterable[Row]) -> Iterator[Block]:
    """The rows of a sheet or CSV file, which may hold several tables with gaps between them."""
    for table in _tables(rows):
        head = header_length(table)
        margin = min(next(at for at, cell in enumerate(row.cells) if cell) for row in table)
        lines = [Block(row_text(row.cells[margin:]), row.lines) for row in table]
        if len(table) > head and sum(count(line.text) for line in lines[:head]) > PASSAGE_TOKENS:
            yield from lines[:head]
            yield from (_labelled(row, table[head - 1].cells) for row in table[head:])
        else:
            yield from table_blocks(lines, head)


def _labelled(row: Row, names: Sequence[str]) -> Block:
    """A row of a table too wide to repeat its header names each value instead."""
    pairs = (
        f"{name}: {cell}\n" for name, cell in zip_longest(names, row.cells, fillvalue="") if cell
    )
    return Block("".join(pairs) + "\n", row.lines)


def _tables(rows: Iterable[Row]) -> Iterator[list[Row]]:
    """A new table starts where, after a gap, a row of names follows a row with numbers."""
    table: list[Row] = []
    gap: int | None = None
    for row in rows:
        if not row.cells:
            gap = len(table) if gap is None and table and table[-1].has_number else gap
            continue
        if gap is not None and row.filled > 1:
            if not row.has_number and gap > header_length(table):
                yield table[:gap]
                table = table[gap:]
            gap = None
        table.append(row)
    if table:
        yield table
