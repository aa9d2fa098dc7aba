"""Documents in SQL. A document's passages are entries of its collection's scope."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple, Self

from pydantic import model_validator
from sqlalchemy import Connection, bindparam, delete, insert, literal_column, select

from contextmode.memory.recall.entries import (
    SCOPE_COLUMNS,
    Entry,
    Scope,
    ScopeKind,
    add_entries,
    advance,
    entry_row,
    outdate_caches,
    remove_entries,
)
from contextmode.memory.storage.database import AnyRow
from contextmode.memory.storage.lookup import Lookup
from contextmode.memory.storage.tables import documents, entries, scopes, vectors
from contextmode.memory.validation import Checked, Id, Metadata, Text, Time, clean_text
from contextmode.retrieval.code.outline import Outline, describe_change
from contextmode.retrieval.files.passages import Parsed, Passage
from contextmode.retrieval.tokens import DEFAULT_ENCODING, counter_for

DEFAULT_COLLECTION = "default"
_KEPT_CHANGES = 3
_HEADING_CHARS = 200


class Shelving(Checked):
    """Where documents are kept. With a `user`, only calls for that user see them."""

    collection: Id = DEFAULT_COLLECTION
    user: Id | None = None

    @property
    def scope_name(self) -> tuple[ScopeKind, str]:
        return scope_name(self.collection, self.user)


class Attributes(Shelving):
    title: Text | None = None
    source: Id = "document"
    metadata: Metadata | None = None
    valid_from: Time | None = None
    valid_until: Time | None = None

    @model_validator(mode="after")
    def _valid_at_some_time(self) -> Self:
        if self.valid_from and self.valid_until and self.valid_until <= self.valid_from:
            raise ValueError("valid_until: must be after valid_from")
        return self

    @property
    def columns(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("source", "valid_from", "valid_until")}
        return own | {"details": self.metadata or {}}

    def are_stored_in(self, row: AnyRow) -> bool:
        return all(getattr(row, name) == value for name, value in self.columns.items())

    def or_as_stored(self, row: AnyRow) -> Self:
        """With the stored value of each that was left out."""
        stored = {name: getattr(row, name) for name in ("source", "valid_from", "valid_until")}
        stored["metadata"] = row.details
        return self.model_copy(
            update={k: v for k, v in stored.items() if k not in self.model_fields_set}
        )


@dataclass(frozen=True, slots=True)
class Document:
    id: str
    collection: str
    user: str | None
    title: str | None
    source: str
    metadata: dict[str, Any]
    valid_from: datetime | None
    valid_until: datetime | None
    updated_at: datetime
    passages: int


class Origin(NamedTuple):
    """What a document is read from."""

    id: str
    label: str
    digest: str
    folder: str | None = None


class Version(NamedTuple):
    """A document's rows, made before the transaction."""

    columns: dict[str, Any]
    passages: list[dict[str, Any]]
    outline: Outline | None
    is_code: bool


_INSERT = insert(documents).returning(documents)
_BY_KEY = select(documents).where(
    documents.c.scope_id == bindparam("scope"), documents.c.key == bindparam("key")
)


@lru_cache(maxsize=32)
def _named(count: int) -> Lookup:
    kinds: list[Any] = [
        literal_column(f"'{kind}'") for kind in ("collection", "private", "subjects")
    ]
    return Lookup(
        select(scopes.c.kind, scopes.c.name, *SCOPE_COLUMNS).where(
            scopes.c.tenant == bindparam("tenant"),
            scopes.c.kind.in_(kinds),
            scopes.c.name.in_([bindparam(f"name{number}") for number in range(count)]),
        )
    )


def scope_name(collection: str, user: str | None) -> tuple[ScopeKind, str]:
    if user is None:
        return "collection", collection
    return "private", json.dumps([user, collection], ensure_ascii=False)


class Visible(NamedTuple):
    collections: list[Scope]
    subjects: Scope | None


def visible_scopes(
    connection: Connection, tenant: str, collections: Sequence[str], user: str | None
) -> Visible:
    """What a call may read besides its user's memory, found with one statement."""
    owners = dict.fromkeys([user, None])
    wanted = [scope_name(collection, owner) for collection in collections for owner in owners]
    names = {f"name{n}": name for n, (_, name) in enumerate([("subjects", ""), *wanted])}
    rows = _named(len(names)).rows(connection, names | {"tenant": tenant})
    found = {(row[0], row[1]): Scope(*row[2:]) for row in rows}
    return Visible(
        [found[name] for name in dict.fromkeys(wanted) if name in found],
        found.get(("subjects", "")),
    )


def find_document(connection: Connection, scope: Scope, key: str) -> AnyRow | None:
    return connection.execute(_BY_KEY, {"scope": scope.id, "key": key}).first()


def as_document(row: AnyRow, shelving: Shelving) -> Document:
    return Document(
        row.key, shelving.collection, shelving.user, row.title, row.source, row.details,
        row.valid_from, row.valid_until, row.updated_at, row.passages,
    )  # fmt: skip


def list_documents(
    connection: Connection, scope: Scope, after: str | None, limit: int
) -> Sequence[AnyRow]:
    listed = select(documents).where(
        documents.c.scope_id == scope.id, documents.c.key > (after or "")
    )
    return connection.execute(listed.order_by(documents.c.key).limit(limit)).all()


def keys_from_folder(connection: Connection, scope: Scope, folder: str) -> list[str]:
    own = select(documents.c.key).where(
        documents.c.scope_id == scope.id, documents.c.folder == folder
    )
    return list(connection.scalars(own))


def prepare(
    parsed: Parsed, origin: Origin, attributes: Attributes, masked: Callable[[str], str]
) -> Version:
    now, title = (
        datetime.now(UTC),
        attributes.title or masked(clean_text(parsed.title or "")) or None,
    )
    rows = []
    for position, passage in enumerate(parsed.passages):
        heading = masked(clean_text(passage.heading))
        if title and not heading.startswith(title):
            heading = f"{title} > {heading}" if heading else title
        entry = _entry("passage", origin, masked(clean_text(passage.text)), now)
        entry.key, entry.position = f"{origin.id}#{position + 1}", position
        entry.speaker, entry.place = heading[-_HEADING_CHARS:] or None, _place(passage, origin)
        rows.append(entry_row(entry))
    columns = attributes.columns | {
        "key": origin.id,
        "label": origin.label,
        "digest": origin.digest,
        "title": title,
        "updated_at": now,
        "passages": len(rows),
        "outline": parsed.outline.to_json() if parsed.outline else None,
    }
    return Version(columns, rows, parsed.outline, parsed.is_code)


def store_version(
    connection: Connection, scope: Scope, origin: Origin, version: Version
) -> tuple[AnyRow, bool]:
    """Add the document, or replace it whole. Returns its row, and whether it replaced another."""
    old = find_document(connection, scope, origin.id)
    own = (
        entries.c.scope_id == scope.id,
        entries.c.document == origin.id,
        entries.c.kind == "passage",
    )
    kept: dict[tuple[str | None, str], AnyRow] = {}
    if old is not None:
        embedded = select(entries.c.speaker, entries.c.text, vectors).join(vectors).where(*own)
        kept = {(row.speaker, row.text): row for row in connection.execute(embedded)}
        remove_entries(connection, scope, *own, replaced=True)
        connection.execute(delete(documents).where(documents.c.id == old.id))
        if version.is_code or old.outline or not version.passages:  # a cache could not tell
            outdate_caches(connection, scope)
    # It stays with whoever added it: only that folder's syncing may remove it.
    folder = origin.folder if old is None else old.folder
    place = {"tenant": scope.tenant, "scope_id": scope.id, "folder": folder}
    stored = connection.execute(_INSERT, version.columns | place).one()
    add_entries(connection, scope, version.passages)
    if not version.passages:
        advance(connection, scope, 1)  # so that caches still notice it
    if kept:
        new = select(entries.c.id, entries.c.speaker, entries.c.text).where(*own)
        _reuse_vectors(connection, kept, connection.execute(new).all())
    if old is not None and version.is_code and old.digest != origin.digest:
        _remember_change(connection, scope, origin, old, version)
    return stored, old is not None


def remove_document(connection: Connection, scope: Scope, key: str) -> bool:
    if not connection.execute(delete(documents).filter_by(scope_id=scope.id, key=key)).rowcount:
        return False
    remove_entries(connection, scope, entries.c.document == key)
    outdate_caches(connection, scope)
    return True


def _reuse_vectors(
    connection: Connection, kept: dict[tuple[str | None, str], AnyRow], new: Sequence[AnyRow]
) -> None:
    copies = [
        {
            "entry_id": row.id,
            "tenant": old.tenant,
            "model": old.model,
            "pieces": old.pieces,
            "data": old.data,
        }
        for row in new
        if (old := kept.get((row.speaker, row.text)))
    ]
    if copies:
        connection.execute(insert(vectors), copies)


def _remember_change(
    connection: Connection, scope: Scope, origin: Origin, old: AnyRow, version: Version
) -> None:
    change: str | None = "The file was edited."
    if old.outline and version.outline:
        change = describe_change(Outline.from_json(old.outline), version.outline)
    if change:
        entry = _entry("change", origin, clean_text(f"{origin.label}: {change}"), datetime.now(UTC))
        entry.key = f"{origin.id}@{origin.digest[:8]}"
        add_entries(connection, scope, [entry_row(entry)])
        own = select(entries.c.id).filter_by(scope_id=scope.id, document=origin.id, kind="change")
        older = connection.scalars(own.order_by(entries.c.id.desc()).offset(_KEPT_CHANGES)).all()
        remove_entries(connection, scope, entries.c.id.in_(older))


def _entry(kind: str, origin: Origin, text: str, now: datetime) -> Entry:
    tokens = counter_for(DEFAULT_ENCODING).count(text)
    return Entry(kind, origin.id, text, tokens, now.timestamp(), "document", document=origin.id)


def _place(passage: Passage, origin: Origin) -> str | None:
    parts = []
    if passage.page is not None:
        parts.append(
            f"{'slide' if origin.label.lower().endswith('.pptx') else 'page'} {passage.page}"
        )
    if passage.sheet is not None:
        parts.append(f"sheet {clean_text(passage.sheet)}")
    if passage.lines is not None:
        parts.append(
            f"{'rows' if passage.sheet else 'lines'} {passage.lines[0]}-{passage.lines[1]}"
        )
    return ", ".join(parts) or None
