"""Documents to answer questions from: `engine.documents`."""

import hashlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Literal, TypedDict, Unpack

from contextmode.errors import InvalidInputError, NotFoundError
from contextmode.memory.documents import records
from contextmode.memory.documents.records import Attributes, Document, Origin, Shelving
from contextmode.memory.recall.entries import ensure_scope, find_scope
from contextmode.memory.store import Store
from contextmode.memory.validation import LongId, LongText, PageSize, checked_path, clean_text
from contextmode.retrieval.files.folders import walk
from contextmode.retrieval.files.passages import Parsed
from contextmode.retrieval.files.reader import MAX_FILE_BYTES, is_supported, parse_text

Status = Literal["added", "updated", "unchanged", "removed", "skipped", "failed"]


class Options(TypedDict, total=False):
    title: str | None
    collection: str
    user: str | None
    source: str
    metadata: Mapping[str, object] | None
    valid_from: datetime | str | None
    valid_until: datetime | str | None


class NewText(Attributes):
    text: LongText
    id: LongId | None = None


class _NewFile(Attributes):
    id: LongId


class _Listing(Shelving):
    id: LongId | None = None
    after: LongId | None = None
    limit: PageSize = 100


@dataclass(frozen=True, slots=True)
class FileReport:
    path: str
    status: Status
    passages: int = 0
    error: str | None = None


class Documents:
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

    def add_bytes(
        self, data: bytes, name: str, *, id: str | None = None, **options: Unpack[Options]
    ) -> Document:
        """Add a file's content, such as an upload. `name` gives its type, and its id by default."""
        if not isinstance(data, bytes | bytearray) or not isinstance(name, str):
            raise InvalidInputError("data, name: must be bytes and text")
        new = _NewFile.of(id=id or name, **options)
        origin = Origin(new.id, new.id, _digest(data, name, new.title))
        return self._add(origin, new, partial(self._store.reader.read, name, data))[1]

    def add_file(
        self, path: str | PathLike[str], *, id: str | None = None, **options: Unpack[Options]
    ) -> Document:
        """Its id is its absolute path by default."""
        file = checked_path("path", path)
        new = _NewFile.of(id=id or file.as_posix(), **options)
        return self._add_file(file, new, id or f"{file.parent.name}/{file.name}", None)[1]

    def add_folder(
        self,
        path: str | PathLike[str],
        *,
        progress: Callable[[FileReport, int], None] | None = None,
        **options: Unpack[Options],
    ) -> list[FileReport]:
        """Make the collection match the folder. `progress` gets each report and the total."""
        folder, attributes = checked_path("path", path), Attributes.of(**options)
        if not os.path.isdir(folder):  # noqa: PTH112 - Path raises on a name that is too long
            raise InvalidInputError(f"path: {folder} is not a folder")
        own_data = self._store.folder.path
        files = [file for file in walk(folder) if not file.resolve().is_relative_to(own_data)]
        reports = []
        for file in files:
            reports.append(self._sync_file(file, folder, attributes))
            if progress:
                progress(reports[-1], len(files))
        present = {report.path for report in reports}  # one that failed keeps its earlier version
        with self._store.database.writing() as connection:
            if scope := find_scope(connection, self._tenant, *attributes.scope_name):
                for key in records.keys_from_folder(connection, scope, _name_of(folder)):
                    if key not in present and records.remove_document(connection, scope, key):
                        reports.append(FileReport(key, "removed"))
        self._store.workers.wake()
        return reports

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

    def _sync_file(self, file: Path, folder: Path, attributes: Attributes) -> FileReport:
        key = file.as_posix()
        if not is_supported(file.name):
            return FileReport(
                clean_text(key), "skipped", error="this type of file is not supported"
            )
        try:
            new = _NewFile.of(id=key, **attributes.model_dump(exclude_unset=True))
            label = file.relative_to(folder.parent).as_posix()
            status, document = self._add_file(file, new, label, _name_of(folder))
        except InvalidInputError as error:
            return FileReport(clean_text(key), "failed", error=str(error))
        return FileReport(key, status, document.passages)

    def _add_file(
        self, file: Path, new: _NewFile, label: str, folder: str | None
    ) -> tuple[Status, Document]:
        try:
            if not file.is_file():
                raise InvalidInputError(f"{file}: there is no such file")
            with file.open("rb") as stream:
                data = stream.read(MAX_FILE_BYTES + 1)  # enough for the reader to refuse it
        except OSError as error:
            raise InvalidInputError(f"{file}: cannot be read: {error.strerror}") from error
        origin = Origin(new.id, clean_text(label), _digest(data, file.name, new.title), folder)
        return self._add(origin, new, partial(self._store.reader.read, str(file), data))

    def _add(
        self, origin: Origin, attributes: Attributes, parse: Callable[[], Parsed]
    ) -> tuple[Status, Document]:
        with self._store.database.reading() as connection:
            scope = find_scope(connection, self._tenant, *attributes.scope_name)
            old = records.find_document(connection, scope, origin.id) if scope else None
        if old and origin.folder:  # syncing again must not undo an expiry or a source given before
            attributes = attributes.or_as_stored(old)
        if old and old.digest == origin.digest and attributes.are_stored_in(old):
            return "unchanged", records.as_document(old, attributes)
        version = records.prepare(parse(), origin, attributes)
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


def _name_of(folder: Path) -> str:
    return clean_text(folder.as_posix())
