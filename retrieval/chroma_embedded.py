"""Chroma in this process, on a folder."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from contextmode.retrieval.chroma import ChromaIndex, Shelf, client_settings
from contextmode.retrieval.encoder.spec import Vectors

if TYPE_CHECKING:
    from chromadb.api.models.Collection import Collection

_NEW_LENGTHS_BYTES = 400  # four for each of the slots that a graph starts with
_VECTOR_BYTES = 4000  # as measured, for the default model
_MAX_LOADED_SHELVES = 100  # each keeps four files open


class EmbeddedChroma(ChromaIndex):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._loaded: dict[Shelf, int] = {}  # with how many vectors each has

    def put(self, shelf: Shelf, ids: Sequence[str], vectors: Vectors) -> None:
        with self._door, self._writing:
            if shelf in self._loaded:  # or its first use will count them
                self._loaded[shelf] += len(ids)
        super().put(shelf, ids, vectors)

    def drop(self, shelf: Shelf) -> None:
        super().drop(shelf)
        self._loaded.pop(shelf, None)

    def unload_beyond(self, max_bytes: int) -> bool:
        """Chroma keeps every shelf that it has touched in memory, until it is closed."""
        idle = [held for shelf, held in self._loaded.copy().items() if not shelf.searched]
        crowded = len(idle) > _MAX_LOADED_SHELVES or _VECTOR_BYTES * sum(idle) > max_bytes
        if len(idle) < 2 or not crowded:
            return False
        with self._door.cleared():
            self._disconnect()
        return True

    def close(self) -> None:
        super().close()
        with suppress(OSError):
            self._blank_new_files()  # of graphs that Chroma dropped from memory and made again

    def _new_client(self) -> Any:
        import chromadb

        return chromadb.PersistentClient(self._folder, client_settings())

    def _empty(self) -> None:
        self._disconnect()
        if self._folder.exists():
            shutil.rmtree(self._folder)

    def _disconnect(self) -> None:
        self._loaded.clear()
        super()._disconnect()

    @contextmanager
    def _holding(self, shelf: Shelf, writes: bool) -> Iterator["Collection"]:
        first_use = shelf not in self._loaded
        with super()._holding(shelf, writes or first_use) as collection:
            yield collection
            if first_use:
                self._blank_new_files()
                if held := collection.count():  # or it has no files yet
                    self._loaded[shelf] = held

    def _blank_new_files(self) -> None:
        """Chroma fills a graph's files with uninitialised memory, which can hold anything.

        That includes erased vectors. Until its first sync, it reads none of it back.
        """
        for lengths in self._folder.glob("*/length.bin"):
            synced = lengths.with_name("index_metadata.pickle").exists()
            if not synced and lengths.stat().st_size == _NEW_LENGTHS_BYTES:
                for path in (lengths, lengths.with_name("data_level0.bin")):
                    with path.open("r+b") as file:
                        if (held := file.read()).count(0) < len(held):
                            file.seek(0)
                            file.write(bytes(len(held)))
