"""Turn a file or a text into passages, or say what is wrong with it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from contextmode.retrieval.code.languages import CODE_SUFFIXES
from contextmode.retrieval.errors import InvalidInputError, LimitError
from contextmode.retrieval.files import formats
from contextmode.retrieval.files.passages import Parsed
from contextmode.retrieval.files.worker import Worker

MAX_FILE_BYTES = 100_000_000
MAX_SECONDS = 120
MAX_MEMORY_BYTES = 2_000_000_000

_URL = re.compile(r"[a-z][a-z\d+.-]*://", re.IGNORECASE)
# A declaration, a tag that need not be closed, or any tag that is.
_MARKUP = re.compile(
    r"[\s\ufeff]*<(!doctype|!--|\?xml|(html|head|body|meta|link|p|br|hr|img|li)[\s/>]"
    r"|(?P<tag>[a-z][\w-]*)[\s>].*</(?P=tag)\s*>)",
    re.IGNORECASE | re.DOTALL,
)


def is_supported(name: str) -> bool:
    return formats.suffix_of(name) in formats.SUFFIXES


def parse_text(text: str, name: str | None = None) -> Parsed:
    """Read as Markdown, unless `name` ends like another text format or code."""
    suffix = formats.suffix_of(name or "")
    # Text that was taken from a page often keeps the page's name or address.
    if suffix in formats.HTML and not _MARKUP.match(text):
        suffix = ".md"
    with _naming(name or "text"):
        try:
            parsed = formats.from_text(suffix, text)
        except InvalidInputError:
            if suffix not in (".json", ".jsonl", ".ndjson") or not _URL.match(name or ""):
                raise
            parsed = formats.from_text(".txt", text)
        return _with_text(parsed)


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
                return _with_text(
                    formats.from_text(suffix if suffix in CODE_SUFFIXES else ".txt", "")
                )
            is_heavy = suffix in formats.BINARY or suffix in formats.HTML
            read = self._worker.read if is_heavy else formats.from_bytes
            return _with_text(read(suffix, data))

    def close(self) -> None:
        self._worker.close()


def _with_text(parsed: Parsed) -> Parsed:
    # Empty source code is no mistake: it marks a package, or its definitions were removed.
    if not parsed.passages and not parsed.is_code:
        raise InvalidInputError("it is empty: there is no text in it")
    return parsed


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except InvalidInputError as error:
        raise type(error)(f"{name}: {error}") from error
