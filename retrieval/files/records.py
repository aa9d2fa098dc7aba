"""CSV, JSON and JSON Lines."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby, islice

from contextmode.retrieval.errors import InvalidInputError
from contextmode.retrieval.files.chunks import WHOLE_TOKENS, Block, count, pack
from contextmode.retrieval.files.passages import Parsed
from contextmode.retrieval.files.tables import Row, clean, grid_blocks

_DELIMITERS = "\t;,|"
_SAMPLE_ROWS = 50
_EXCEL_HINT = re.compile(r"\Asep=.(?=\n)")
# Numbers stay as they were written, and a raw line break inside a string is let through.
_JSON = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, strict=False)


def read_csv(text: str) -> Parsed:
    return Parsed(None, pack(grid_blocks(csv_rows(*sniffed(text)))))


def sniffed(text: str) -> tuple[str, str]:
    """A CSV text without Excel's hint, and its delimiter."""
    text = _EXCEL_HINT.sub("", text)
    return text, max(_DELIMITERS, key=lambda delimiter: _regularity(text, delimiter))


def _regularity(text: str, delimiter: str) -> int:
    """How many rows split into the same number of cells. csv.Sniffer is misled by titles."""
    widths: Counter[int] = Counter()
    with suppress(csv.Error):
        rows = csv.reader(io.StringIO(text[:100_000]), delimiter=delimiter, skipinitialspace=True)
        widths.update(len(row) for row in islice(rows, _SAMPLE_ROWS) if len(row) > 1)
    return max(widths.values(), default=0) or -(delimiter != ",")


def csv_rows(text: str, delimiter: str) -> Iterator[Row]:
    # The reader asks for the line past the end only to close a quotation, or as an empty row.
    lines = [*io.StringIO(text.rstrip("\n") + "\n"), "\n"]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if cells and reader.line_num == len(lines):
                raise csv.Error("a quotation never ends, so the file may be cut off")
            yield Row(clean(cells), (line, reader.line_num))
            line = reader.line_num + 1
    except csv.Error as error:
        raise InvalidInputError(f"not valid CSV at line {line}: {error}") from error


def read_json(text: str) -> Parsed:
    sections = groupby(_sections(_load(text, 1), ()), key=lambda section: section[0])
    return Parsed(
        None,
        [
            passage
            for keys, group in sections
            for passage in pack((block for _, block in group), " > ".join(keys))
        ],
    )


def read_json_lines(text: str) -> Parsed:
    lines = ((at, line) for at, line in enumerate(text.split("\n"), 1) if line.strip())
    blocks = (Block("".join(_fields(_load(line, at))) + "\n", (at, at)) for at, line in lines)
    return Parsed(None, pack(blocks))


def _load(text: str, line: int) -> object:
    try:
        return _JSON.decode(text)
    except json.JSONDecodeError as error:
        where = line + error.lineno - 1
        raise InvalidInputError(
            f"not valid JSON, or cut off, at line {where}: {error.msg}"
        ) from error


def _sections(value: object, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Block]]:
    """Whole records where they fit. A larger one is opened, and its key joins the heading."""
    if isinstance(value, list) and value:
        for item in value:
            yield from _sections(item, keys)
    elif isinstance(value, dict) and not _fits(value):
        name = next((value[key] for key in ("title", "name", "id") if key in value), None)
        keys += (name[:80],) if isinstance(name, str) else ()
        for key, item in value.items():
            if isinstance(item, dict | list) and not _fits(item):
                yield from _sections(item, (*keys, key))
            else:
                yield keys, Block("".join(_fields(item, key)))
    else:
        yield keys, Block("".join(_fields(value)) + "\n")


def _fits(value: object) -> bool:
    return count("".join(islice(_fields(value), WHOLE_TOKENS))) <= WHOLE_TOKENS


def _fields(value: object, path: str = "") -> Iterator[str]:
    """A line `path: value` for each value, with strings unescaped."""
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _fields(item, f"{path}.{key}" if path else key)
    elif isinstance(value, list) and value:
        for at, item in enumerate(value):
            yield from _fields(item, f"{path}[{at}]")
    else:
        text = value if isinstance(value, str) else json.dumps(value)
        yield f"{path}: {text}\n" if path else f"{text}\n"
