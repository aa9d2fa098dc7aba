"""Documents to answer questions from: `engine.documents`."""

import hashlib
import os
from collections.abc import Callable
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Unpack

from contextmode.errors import NotFoundError
from contextmode.folders import FileSource, NewFile, Options, Pruning, Status
from contextmode.memory.documents import records
from contextmode.memory.documents.records import Attributes, Document, Origin, Shelving
from contextmode.memory.recall.entries import ensure_scope, find_scope
from contextmode.memory.store import Store
from contextmode.memory.validation import LongId, LongText, PageSize, checked_path
from contextmode.retrieval.files.passages import Parsed
from contextmode.retrieval.files.reader import parse_text


class NewText(Attributes):
    text: LongText
    id: LongId | None = None


class _Listing(Shelving):
    id: LongId | None = None
    after: LongId | None = None
    limit: PageSize = 100


class Documents(FileSource):
    """A document is searchable by keyword when its call returns; its vectors follow."""

    def __init__(self, store: Store, tenant: str) -> None:
        self._store = store
        self._tenant = tenant

    def add_text(self, text: str, *, id: str | None = None, **options: Unpack[Options]) -> Document:
        """Add Markdown or plain text; an `id` such as `a.py` or `a.csv` has it read as that."""
        new = NewText.of(text=text, id=id, **options)
        digest = _digest(new.text.encode(), new.id or "", new.title)
        origin = Origin(new.id or digest[:16], new.id or digest[:8], digest)
        return self._add(origin, new, partial(parse_text, new.text, new.id))[1]

    def put(self, data: bytes, file: NewFile) -> tuple[Status, Document]:
        key = file.id or file.name
        origin = Origin(key, file.label or key, _digest(data, file.name, file.title), file.folder)
        return self._add(origin, file, partial(self._store.reader.read, file.name, data))

    def prune(self, pruning: Pruning) -> list[str]:
        removed = []
        with self._store.database.writing() as connection:
            if scope := find_scope(connection, self._tenant, *pruning.scope_name):
                added = records.keys_from_folder(connection, scope, pruning.folder)
                removed = [key for key in added if key not in pruning.keep]
                for key in removed:
                    records.remove_document(connection, scope, key)
        self._store.workers.wake()
        return removed

    def remove(
        self, id: str | PathLike[str], *, collection: str = "default", user: str | None = None
    ) -> None:
        """`id` may also be a file's path as it was given, relative or not."""
        asked = _Listing.of(
            id=os.fspath(id) if isinstance(id, PathLike) else id or "",
            collection=collection,
            user=user,
        )
        keys = (str(asked.id), checked_path("id", id).as_posix())
        with self._store.database.writing() as connection:
            scope = find_scope(connection, self._tenant, *asked.scope_name)
            if not scope or not any(
                records.remove_document(connection, scope, key) for key in keys
            ):
                raise NotFoundError(
                    f"id: there is no document {asked.id!r} in {asked.collection!r}"
                )
        self._store.workers.wake()

    def _add(
        self, origin: Origin, attributes: Attributes, parse: Callable[[], Parsed]
    ) -> tuple[Status, Document]:
        attributes = attributes.through(self._store.masked, "title", "metadata")
        with self._store.database.reading() as connection:
            scope = find_scope(connection, self._tenant, *attributes.scope_name)
            old = records.find_document(connection, scope, origin.id) if scope else None
        if old and origin.folder:  # syncing again must not undo an expiry or a source given before
            attributes = attributes.or_as_stored(old)
        if old and old.digest == origin.digest and attributes.are_stored_in(old):
            return "unchanged", records.as_document(old, attributes)
        version = records.prepare(parse(), origin, attributes, self._store.masked)
        with self._store.database.writing() as connection:
            scope = ensure_scope(connection, self._tenant, *attributes.scope_name)
            stored, replaced = records.store_version(connection, scope, origin, version)
        self._store.workers.wake()
        return "updated" if replaced else "added", records.as_document(stored, attributes)

    # Last, since its name hides the built-in from the annotations that follow it.
    def list(
        self,
        *,
        collection: str = "default",
        user: str | None = None,
        after: str | None = None,
        limit: int = 100,
    ) -> list[Document]:
        """By id, from the one after `after`; with `user`, that user's private ones."""
        asked = _Listing.of(collection=collection, user=user, after=after, limit=limit)
        with self._store.database.reading() as connection:
            scope = find_scope(connection, self._tenant, *asked.scope_name)
            rows = (
                records.list_documents(connection, scope, asked.after, asked.limit) if scope else ()
            )
        return [records.as_document(row, asked) for row in rows]


def _digest(data: bytes, name: str, title: str | None) -> str:
    """Of all that the passages depend on."""
    how_read = f"{Path(name).suffix.lower()!a}:{title or ''}"
    return hashlib.sha256(hashlib.sha256(data).digest() + how_read.encode()).hexdigest()
