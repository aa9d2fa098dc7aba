"""A file as records of named fields, each with the place that an error should name."""

import csv
import io
import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from contextmode.errors import InvalidInputError, LimitError
from contextmode.importing.fields import names_a_message
from contextmode.retrieval.files.formats import decode, plain_lines
from contextmode.retrieval.files.records import csv_rows, sniffed

MAX_BYTES = 500_000_000

_CHATGPT_PART = re.compile(r"(.*/)?conversations(-\d+)?\.json")
_NOT_SPACE = re.compile(r"\S")
_JSON = json.JSONDecoder(strict=False)
_WRAPPERS = ("results", "memories", "conversations")


class Record(NamedTuple):
    place: str
    fields: dict[str, Any]


@contextmanager
def naming(place: str) -> Iterator[None]:
    try:
        yield
    except InvalidInputError as error:
        raise type(error)(f"{place}: {error}") from error


def texts_of(path: Path) -> list[str]:
    """The file's text; of a ChatGPT archive, that of each part with conversations."""
    try:
        if path.suffix.lower() != ".zip":
            _check_size(path.stat().st_size)
            return [_decode(path.read_bytes())]
        with zipfile.ZipFile(path) as archive:
            parts = [each for each in archive.infolist() if _CHATGPT_PART.fullmatch(each.filename)]
            _check_size(sum(part.file_size for part in parts))
            texts = [_decode(archive.read(part)) for part in parts]
    except OSError as error:
        raise InvalidInputError(f"cannot be read: {error.strerror}") from error
    except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise InvalidInputError(f"is not a zip that can be read: {error}") from error
    if not texts:
        raise InvalidInputError("holds no conversations.json, so it is not a ChatGPT export")
    return texts


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise LimitError(f"is over the limit of {MAX_BYTES // 10**6} MB")


def _decode(data: bytes) -> str:
    return plain_lines(decode(data)).rstrip("\x1a")


def csv_records(text: str) -> Iterator[Record]:
    text, delimiter = sniffed(text)
    # The rows of documents have their lines and faults, but lose the line breaks within a cell.
    verbatim = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    header: list[str] = []
    for row, cells in zip(csv_rows(text, delimiter), verbatim, strict=False):
        place = f"line {row.lines and row.lines[0]}"
        if not header:
            header = list(row.cells) if names_a_message(row.cells) else []
        elif len(row.cells) > len(header):
            raise InvalidInputError(
                f"{place}: has more cells than the header; quote text that holds {delimiter!r}"
            )
        elif row.cells and row.cells != header:
            padded = [*map(str.strip, cells), *[None] * len(header)]
            yield Record(place, dict(zip(header, padded, strict=False)))
    if not header:
        raise InvalidInputError("no line names the columns; `role` and `content` are needed")


def json_records(text: str) -> Iterator[Record]:
    """One value a line, or one that spans the file. A list stands for its items."""
    line, counted, end = 1, 0, 0
    while found := _NOT_SPACE.search(text, end):
        line += text.count("\n", counted, found.start())
        counted = found.start()
        try:
            value, end = _JSON.raw_decode(text, counted)
        except json.JSONDecodeError as error:
            # A line that is cut off is only noticed on the next one.
            at = error.lineno if text.startswith(("[", "{\n"), counted) else line
            raise InvalidInputError(f"line {at}: not valid JSON, or cut off: {error.msg}") from None
        except (RecursionError, ValueError):
            raise LimitError(f"line {line}: is nested too deeply, or has a huge number") from None
        if isinstance(value, dict):
            value = next((value[k] for k in _WRAPPERS if isinstance(value.get(k), list)), value)
        if not isinstance(value, list):
            yield record(f"line {line}", value)
        elif line > 1 or _NOT_SPACE.search(text, end):
            yield from _line_of_items(f"line {line}", value)
        else:
            yield from (record(f"item {number}", item) for number, item in enumerate(value, 1))


def _line_of_items(place: str, items: list[Any]) -> list[Record]:
    """A line that lists messages is a conversation of its own."""
    records = [record(f"{place}, item {number}", item) for number, item in enumerate(items, 1)]
    if records and names_a_message(records[0].fields) and "memory" not in records[0].fields:
        return [Record(place, {"messages": items})]
    return records


def record(place: str, value: object) -> Record:
    if not isinstance(value, dict):
        raise InvalidInputError(f"{place}: should be an object with named fields")
    return Record(place, value)
