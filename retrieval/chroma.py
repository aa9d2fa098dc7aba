"""The vector index. It holds ids and vectors, never text, and its errors are translated here."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from contextmode.retrieval.door import Door
from contextmode.retrieval.encoder.spec import Vectors
from contextmode.retrieval.errors import UnavailableError

if TYPE_CHECKING:
    from chromadb.api.models.Collection import Collection

_BATCH = 4000  # Chroma refuses more than 5,461 records in one call
_SEARCHED = {"space": "cosine", "ef_construction": 100, "max_neighbors": 16, "ef_search": 200}
# Nothing walks the graph of a collection that is read by id, so little is spent on building it.
_READ_BY_ID = {"space": "cosine", "ef_construction": 8, "max_neighbors": 4}


@dataclass(frozen=True, slots=True)
class Shelf:
    """A Chroma collection: searched for neighbours, or shared and read by id."""

    name: str
    searched: bool


class ChromaIndex:
    """Opens on first use, since importing Chroma takes half a second."""

    def __init__(self, folder: Path) -> None:
        self.failing = False  # the last call failed
        self.failed = False  # any call has, so its files are not to be trusted
        self._folder = folder
        self._client: Any = None
        self._collections: dict[Shelf, Collection] = {}
        self._lock = threading.Lock()
        self._door = Door()

    def put(self, shelf: Shelf, ids: Sequence[str], vectors: Vectors) -> None:
        with self._using(shelf) as collection:
            for batch in _batches(ids):
                collection.upsert(list(ids[batch]), embeddings=vectors[batch])

    def get(self, shelf: Shelf, ids: Sequence[str]) -> dict[str, Vectors]:
        found: dict[str, Vectors] = {}
        with self._using(shelf) as collection:
            for batch in _batches(ids):
                result = collection.get(list(ids[batch]), include=["embeddings"])
                vectors = np.asarray(result["embeddings"], np.float32)
                found.update(zip(result["ids"], vectors, strict=True))
        return found

    def nearest(self, shelf: Shelf, vector: Vectors, limit: int) -> dict[str, Vectors]:
        with self._using(shelf) as collection:
            result = collection.query(vector, n_results=limit, include=["embeddings"])
            vectors = np.asarray(result["embeddings"], np.float32)[0]
            return dict(zip(result["ids"][0], vectors, strict=True))

    def delete(self, shelf: Shelf, ids: Sequence[str]) -> None:
        with self._using(shelf) as collection:
            for batch in _batches(ids):
                collection.delete(list(ids[batch]))

    def close(self) -> None:
        self._door.close()
        if self._client is not None:
            self._client.close()

    @contextmanager
    def _using(self, shelf: Shelf) -> Iterator["Collection"]:
        with self._door:
            try:
                yield self._collections.get(shelf) or self._open(shelf)
            except Exception as error:  # Chroma raises the bare base class for much that goes wrong
                self.failing = self.failed = True
                raise UnavailableError(f"the vector index failed: {error}") from error
            self.failing = False

    def _open(self, shelf: Shelf) -> "Collection":
        import chromadb
        from chromadb.config import Settings

        with self._lock:
            if self._client is None:
                # Without _env_file, an application's own .env could point us at another server.
                options: dict[str, Any] = {"anonymized_telemetry": False, "_env_file": None}
                self._client = chromadb.PersistentClient(self._folder, Settings(**options))
            self._collections[shelf] = self._client.get_or_create_collection(
                shelf.name,
                configuration={"hnsw": _SEARCHED if shelf.searched else _READ_BY_ID},
                embedding_function=None,
            )
            return self._collections[shelf]


def _batches(ids: Sequence[str]) -> Iterator[slice]:
    return (slice(start, start + _BATCH) for start in range(0, len(ids), _BATCH))
