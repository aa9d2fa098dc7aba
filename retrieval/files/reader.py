"""Turn a file or a text into passages, or say what is wrong with it."""

from collections.abc import Iterator
from contextlib import contextmanager

from contextmode.retrieval.errors import InvalidInputError, LimitError
from contextmode.retrieval.files import formats
from contextmode.retrieval.files.passages import Parsed
from contextmode.retrieval.files.worker import Worker

MAX_FILE_BYTES = 100_000_000
MAX_SECONDS = 120
MAX_MEMORY_BYTES = 2_000_000_000


def is_supported(name: str) -> bool:
    return formats.suffix_of(name) in formats.SUFFIXES


def parse_text(text: str, name: str | None = None) -> Parsed:
    """Read as Markdown, unless `name` ends like another text format or code."""
    with _naming(name or "text"):
        return _with_text(formats.from_text(formats.suffix_of(name or ""), text), name or "")


class FileReader:
    """Thread-safe. Binary formats and HTML are read one at a time by a process with limits."""

    def __init__(self, seconds: float = MAX_SECONDS, memory_bytes: int = MAX_MEMORY_BYTES) -> None:
        self._worker = Worker(seconds, memory_bytes)

    def read(self, name: str, data: bytes) -> Parsed:
        suffix = formats.suffix_of(name)
        with _naming(name):
            if suffix not in formats.SUFFIXES:
                raise InvalidInputError("this type of file is not supported")
            if len(data) > MAX_FILE_BYTES:
                raise LimitError(f"it is over the limit of {MAX_FILE_BYTES // 10**6} MB")
            if not data:
                return _with_text(formats.from_text(".py", ""), name)
            is_heavy = suffix in formats.BINARY or suffix in formats.HTML
            read = self._worker.read if is_heavy else formats.from_bytes
            return _with_text(read(suffix, data), name)

    def close(self) -> None:
        self._worker.close()


def _with_text(parsed: Parsed, name: str) -> Parsed:
    # An empty __init__.py is no mistake: it marks a package.
    if not parsed.passages and not name.endswith("__init__.py"):
        raise InvalidInputError("it is empty: there is no text in it")
    return parsed


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except InvalidInputError as error:
        raise type(error)(f"{name}: {error}") from error
