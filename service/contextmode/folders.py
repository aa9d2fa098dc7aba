"""Read files and sync folders on this machine, into a store that may be on another."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Literal, TypedDict, Unpack

from pydantic import Field

from contextmode.errors import InvalidInputError
from contextmode.memory.documents.records import Attributes, Document, Shelving
from contextmode.memory.storage.folder import DATABASE_NAME
from contextmode.memory.validation import LongId, checked_path, clean_text
from contextmode.retrieval.files.folders import walk
from contextmode.retrieval.files.reader import MAX_FILE_BYTES, is_supported
from contextmode.settings import FILE_NAME

Status = Literal["added", "updated", "unchanged", "removed", "skipped", "failed"]


class Options(TypedDict, total=False):
    title: str | None
    collection: str
    user: str | None
    source: str
    metadata: Mapping[str, object] | None
    valid_from: datetime | str | None
    valid_until: datetime | str | None


class NewFile(Attributes):
    name: LongId  # gives its type, and names it in errors
    id: LongId | None = None
    label: LongId | None = None  # what citations call it
    folder: LongId | None = None  # whose syncing adds it


class Pruning(Shelving):
    """Remove what `folder` added, but for the ids in `keep`."""

    folder: LongId
    keep: set[LongId] = Field(default_factory=set)


@dataclass(frozen=True, slots=True)
class FileReport:
    path: str
    status: Status
    passages: int = 0
    error: str | None = None


class FileSource(ABC):
    @abstractmethod
    def put(self, data: bytes, file: NewFile) -> tuple[Status, Document]:
        """The step under every way of adding a file."""

    @abstractmethod
    def prune(self, pruning: Pruning) -> list[str]:
        """The last step of syncing a folder. Returns the ids removed."""

    def add_bytes(
        self, data: bytes, name: str, *, id: str | None = None, **options: Unpack[Options]
    ) -> Document:
        """Add a file's content, such as an upload. `name` gives its type, and its id by default."""
        if not isinstance(data, bytes):
            raise InvalidInputError(f"data: must be bytes, not {type(data).__name__}")
        return self.put(data, NewFile.of(name=name, id=id, **options))[1]

    def add_file(
        self, path: str | PathLike[str], *, id: str | None = None, **options: Unpack[Options]
    ) -> Document:
        """Its id is its absolute path by default."""
        return self.put_file(path, id=id, **options)[1]

    def put_file(
        self, path: str | PathLike[str], *, id: str | None = None, **options: Unpack[Options]
    ) -> tuple[Status, Document]:
        """As `add_file`, and says whether it was added, updated or unchanged."""
        file = checked_path("path", path)
        label = id or clean_text(f"{file.parent.name}/{file.name}")
        data = _read(file)
        return self.put(data, NewFile.of(name=file.as_posix(), id=id, label=label, **options))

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
        files, reports = _without_our_own(list(walk(folder))), []
        for file in files:
            reports.append(self._sync(file, folder, options))
            if progress:
                progress(reports[-1], len(files))
        # One that failed keeps its earlier version.
        keep = {report.path for report in reports if report.status != "skipped"}
        place = {"collection": attributes.collection, "user": attributes.user}
        removed = self.prune(Pruning.of(folder=clean_text(folder.as_posix()), keep=keep, **place))
        return reports + [FileReport(key, "removed") for key in removed]

    def _sync(self, file: Path, folder: Path, options: Options) -> FileReport:
        key = clean_text(file.as_posix())
        if not is_supported(file.name):
            return FileReport(key, "skipped", error="this type of file is not supported")
        label, owner = (clean_text(p.as_posix()) for p in (file.relative_to(folder.parent), folder))
        try:
            status, document = self.put(
                _read(file), NewFile.of(name=key, label=label, folder=owner, **options)
            )
        except InvalidInputError as error:
            return FileReport(
                key, "failed", error=str(error) if key in str(error) else f"{key}: {error}"
            )
        return FileReport(key, status, document.passages)


def _read(file: Path) -> bytes:
    try:
        if not file.is_file():
            raise InvalidInputError(f"{file}: there is no such file")
        with file.open("rb") as stream:
            return stream.read(MAX_FILE_BYTES + 1)  # enough for the reader to refuse it
    except OSError as error:
        raise InvalidInputError(f"{file}: cannot be read: {error.strerror}") from error


def _without_our_own(files: list[Path]) -> list[Path]:
    """A settings file may hold keys, and a data folder holds users' words."""
    stores = [file.parent for file in files if file.name == DATABASE_NAME]
    return [f for f in files if f.name != FILE_NAME and not any(map(f.is_relative_to, stores))]
