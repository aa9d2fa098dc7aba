"""Files that hold users' data: private, and in place only once they are whole."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from contextmode.memory.errors import ConflictError
from contextmode.memory.storage.folder import DATABASE_NAME
from contextmode.memory.validation import checked_path
from contextmode.retrieval.errors import InvalidInputError

File = str | os.PathLike[str] | IO[bytes]


@contextmanager
def new_file(path: Path, overwrite: bool) -> Iterator[Path]:
    """An empty draft beside `path`, which takes its place if the block ends well."""
    _check_free(path, overwrite)
    try:
        with tempfile.TemporaryDirectory(".partial", f".{path.name:.100}-", path.parent) as drafts:
            draft = Path(drafts) / "draft"
            draft.touch(0o600)
            yield draft
            with draft.open("r+b") as written:
                os.fsync(written.fileno())
            _check_free(path, overwrite)
            draft.replace(path)
        if os.name == "posix":  # the new name must outlast a power cut too
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
    except OSError as error:
        raise InvalidInputError(f"{path}: cannot be written: {error.strerror}") from error


def _check_free(path: Path, overwrite: bool) -> None:
    if not os.path.lexists(path):
        return
    if path.is_symlink() or not path.is_file() or path.name.startswith(DATABASE_NAME):
        raise ConflictError(f"{path}: is a store's own file, or no plain file; choose another name")
    if not overwrite:
        raise ConflictError(f"{path}: exists; choose another name, or ask to overwrite it")


@contextmanager
def opened_to_write(file: File, overwrite: bool) -> Iterator[IO[bytes]]:
    if hasattr(file, "write"):
        yield file  # type: ignore[misc]
    else:
        with new_file(checked_path("file", file), overwrite) as draft, draft.open("wb") as out:
            yield out


@contextmanager
def opened_to_read(file: File) -> Iterator[IO[bytes]]:
    if hasattr(file, "read"):
        yield _rereadable(file)  # type: ignore[arg-type]
        return
    try:
        opened = checked_path("file", file).open("rb")
    except OSError as error:
        raise InvalidInputError(f"file: cannot be read: {error.strerror}") from error
    with opened:
        yield _rereadable(opened)


def _rereadable(file: IO[bytes]) -> IO[bytes]:
    if not file.seekable():
        raise InvalidInputError("file: is read twice, and so cannot be a pipe")
    return file
