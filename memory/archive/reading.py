"""Read an export line by line, and refuse one that is malformed, cut short or out of order."""

import hashlib
import io
import json
import sqlite3
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import IO, Any

from contextmode.memory.archive import records
from contextmode.memory.archive.records import KINDS, MARK, VERSION, WORDED, Header
from contextmode.memory.errors import ConflictError
from contextmode.memory.validation import Checked, clean_json
from contextmode.retrieval.errors import InvalidInputError, LimitError

MAX_LINE_CHARS = 64 * 2**20  # an event's 32 MB, with its vectors
MAX_DOCUMENT_CHARS = 512 * 2**20

Masking = Callable[[Any], Any]


@dataclass(slots=True)
class Item:
    line: int
    size: int
    tenant: str | None  # as the file has it
    record: Any
    parts: list[Any] = field(default_factory=list)  # a document's passages and changes


@contextmanager
def on_line(line: int) -> Iterator[None]:
    try:
        yield
    except (InvalidInputError, ConflictError) as error:
        raise type(error)(f"line {line}: {error}") from None


class Seen:
    """A set that spills to a nameless file, and holds only hashes."""

    def __init__(self) -> None:
        self._file = sqlite3.connect("")
        self._file.execute("CREATE TABLE seen (hash BLOB PRIMARY KEY) WITHOUT ROWID")

    def add(self, *key: object) -> bool:
        """Whether it is new."""
        added = self._file.execute("INSERT OR IGNORE INTO seen VALUES (?)", _hash(key))
        return bool(added.rowcount)

    def has(self, *key: object) -> bool:
        return bool(self._file.execute("SELECT 1 FROM seen WHERE hash = ?", _hash(key)).fetchone())

    def close(self) -> None:
        self._file.close()


def _hash(key: object) -> list[bytes]:
    return [hashlib.blake2b(ascii(key).encode(), digest_size=16).digest()]


def is_export(file: IO[bytes]) -> bool:
    start = file.read(4096)
    file.seek(0)
    first = start.decode(json.detect_encoding(start), "replace").lstrip().partition("}")[0]
    return f'"record":"{MARK}"' in "".join(first.split())


def read_header(file: IO[bytes]) -> Header:
    with closing(_lines(file)) as lines:
        for line, text in lines:
            with on_line(line):
                fields = _fields(text)
                if fields.pop("record", None) != MARK:
                    raise InvalidInputError("is not the header of a contextmode export")
                if isinstance(version := fields.get("version"), int) and version > VERSION:
                    raise InvalidInputError(
                        f"the export has version {version}, from a newer release; this one reads "
                        f"up to {VERSION}. Upgrade contextmode to import it"
                    )
                return Header.parse(fields)
    raise InvalidInputError("the file is empty")


def read_items(file: IO[bytes], header: Header, masked: Masking) -> Iterator[Item]:
    """The records between the header and the trailer, each document with its parts."""
    document: Item | None = None
    with closing(Seen()) as seen:
        order = _Order(header, seen)
        for line, size, record in _records(file, masked):
            if isinstance(record, records.PassageRecord | records.ChangeRecord):
                with on_line(line):
                    _attach(document, record, size)
                continue
            if document:
                yield _whole(document)
            with on_line(line):
                order.check(record)
            item = Item(line, size, order.tenant, record)
            document = item if isinstance(record, records.DocumentRecord) else None
            if not document and not isinstance(record, records.TenantRecord):
                yield item
        if document:
            yield _whole(document)


def _attach(document: Item | None, part: Checked, size: int) -> None:
    if document is None:
        raise InvalidInputError("must follow its document")
    document.parts.append(part)
    document.size += size
    if document.size > MAX_DOCUMENT_CHARS:
        raise LimitError(f"its document is over the limit of {MAX_DOCUMENT_CHARS >> 20} MB")


def _whole(document: Item) -> Item:
    document.parts.sort(key=lambda part: isinstance(part, records.ChangeRecord))
    found = sum(isinstance(part, records.PassageRecord) for part in document.parts)
    if found != (said := document.record.passages):
        raise InvalidInputError(f"line {document.line}: passages: is {said}, but {found} follow")
    return document


def _records(file: IO[bytes], masked: Masking) -> Iterator[tuple[int, int, Checked]]:
    with closing(_lines(file)) as lines:
        line, _ = next(lines)
        for before, (line, text) in enumerate(lines):
            with on_line(line):
                record = _parsed(_fields(text), masked)
            if not isinstance(record, records.Trailer):
                yield line, len(text), record
            elif record.records != before:
                raise InvalidInputError(
                    f"line {line}: records: is {record.records}, but the file has {before}, so "
                    "lines were lost or added"
                )
            elif extra := next(lines, None):
                raise InvalidInputError(f"line {extra[0]}: follows the end; give one export a file")
            else:
                return
    raise InvalidInputError(f"line {line}: the export is cut off here, and has no `end` record")


def _lines(file: IO[bytes]) -> Generator[tuple[int, str], None, None]:
    file.seek(0)
    encoding = json.detect_encoding(file.read(4))  # PowerShell's `>` writes UTF-16
    file.seek(0)
    reader = io.TextIOWrapper(file, encoding, errors="surrogateescape")
    try:
        for line in count(1):
            try:
                text = reader.readline(MAX_LINE_CHARS + 1)
                text.encode()
            except UnicodeError:
                raise InvalidInputError(f"line {line}: is not UTF-8, or is cut off") from None
            if not text:
                return
            if len(text) > MAX_LINE_CHARS:
                raise LimitError(f"line {line}: is over the limit of {MAX_LINE_CHARS >> 20} MB")
            if text := text.strip().strip("\ufeff\x1a"):
                yield line, text
    finally:
        if not file.closed:
            reader.detach()  # or it would close the caller's file


def _fields(text: str) -> dict[str, Any]:
    try:
        fields = json.loads(text)
    except json.JSONDecodeError as error:
        raise InvalidInputError(f"not valid JSON, or cut off: {error.msg}") from None
    except (RecursionError, ValueError):
        raise LimitError("is nested too deeply, or has a huge number") from None
    if not isinstance(fields, dict):
        raise InvalidInputError("should be an object with named fields")
    return fields


def _parsed(fields: dict[str, Any], masked: Masking) -> Checked:
    kind = fields.pop("record", None)
    if not isinstance(kind, str) or kind not in KINDS:
        raise InvalidInputError(f"record: {kind!a:.40} is no kind of record")
    for path in WORDED.get(kind, ()):
        outer, _, name = path.rpartition(".")
        holder = fields.get(outer) if outer else fields
        if isinstance(holder, dict) and holder.get(name) is not None:
            try:
                given = clean_json(holder[name])
            except ValueError as error:
                fault = LimitError if isinstance(error, LimitError) else InvalidInputError
                raise fault(f"{path}: {error}") from None
            holder[name] = masked(given)
            if holder[name] != given:
                fields.pop("vector", None)  # it was made from what is now hidden
    return KINDS[kind].parse(fields)


class _Order:
    """Sees that records name only what came before them, and that nothing comes twice."""

    def __init__(self, header: Header, seen: Seen) -> None:
        self.tenant: str | None = None
        self._tenants = None if header.tenants is None else set(header.tenants)
        self._seen = seen
        self._sessions: dict[str, tuple[int, int]] = {}  # the last position read, and the length

    def check(self, record: Checked) -> None:
        if isinstance(record, records.TenantRecord):
            if record.id not in (self._tenants or ()):
                raise InvalidInputError(f"id: the header names no tenant {record.id!r}")
            self.tenant, self._sessions = record.id, {}
            self._once("id", "tenant")
        elif isinstance(record, records.KeyRecord):
            if self._tenants is None or self.tenant is not None:
                raise InvalidInputError("keys belong at the start of a whole store's export")
            self._once("id", "key", record.id)
            self._once("digest", "digest", record.digest)
        elif self._tenants is not None and self.tenant is None:
            raise InvalidInputError("must follow a `tenant` record")
        else:
            self._check_data(record)

    def _check_data(self, record: Checked) -> None:
        match record:
            case Header():
                raise InvalidInputError("another export begins here, before this one's end")
            case records.SessionRecord():
                self._once("id", "session", record.id)
                self._sessions[record.id] = 0, record.length
                if record.user is None:
                    self._seen.add(self.tenant, "anonymous", record.id)
            case records.EventRecord():
                self._check_event(record)
            case records.FactRecord(user=None, subject=None):
                if not self._seen.has(self.tenant, "anonymous", record.session):
                    raise InvalidInputError("session: must be an anonymous one that came before")
            case records.SummaryRecord():
                ending = self._seen.has(self.tenant, "position", record.session, record.last)
                if not ending or record.first > record.last:
                    raise InvalidInputError("first, last: must span events that came before")
            case records.VerdictRecord():
                self._once("key", "verdict", record.user, record.subject, record.key, record.source)
            case records.DocumentRecord():
                self._once("id", "document", record.collection, record.user, record.id)
            case records.GroupRecord():
                self._once("key", "group", record.group, record.key)

    def _check_event(self, event: records.EventRecord) -> None:
        if event.session not in self._sessions:
            raise InvalidInputError(f"session: no session {event.session!r} came before")
        last, length = self._sessions[event.session]
        if not last < event.position <= length:
            raise InvalidInputError(f"position: must be above {last}, and at most {length}")
        self._sessions[event.session] = event.position, length
        self._seen.add(self.tenant, "position", event.session, event.position)
        self._once("id", "event", event.session, event.id)

    def _once(self, name: str, *key: object) -> None:
        if not self._seen.add(self.tenant, *key):
            raise InvalidInputError(f"{name}: is in the file twice")
