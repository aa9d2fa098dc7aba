"""The vector index. It holds ids and vectors, never text, and its errors are translated here."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from contextmode.retrieval.door import Door
from contextmode.retrieval.encoder.spec import Vectors
from contextmode.retrieval.errors import UnavailableError

if TYPE_CHECKING:
    from chromadb.api.models.Collection import Collection
    from chromadb.config import Settings

_BATCH = 4000  # Chroma refuses more than 5,461 records in one call
# With a lower ef_construction, a new vector among many near copies is too poorly linked to find.
_SEARCHED = {"space": "cosine", "ef_construction": 200, "max_neighbors": 16, "ef_search": 200}
# Nothing walks the graph of a collection that is read by id, so little is spent on building it.
# Each write goes over all that came since the last sync, so it syncs five times as often as usual.
_READ_BY_ID = {"space": "cosine", "ef_construction": 8, "max_neighbors": 4, "sync_threshold": 200}


@dataclass(frozen=True, slots=True)
class Shelf:
    """A Chroma collection: searched for neighbours, or shared and read by id."""

    name: str
    searched: bool


class ChromaIndex(ABC):
    """Opens on first use, since importing Chroma takes a third of a second."""

    def __init__(self, prefix: str = "") -> None:
        self.failing = False  # the last call failed
        self.failed = False  # any call has, so its files are not to be trusted
        self.failures = 0  # after one, a server may have come back without its vectors
        self._prefix = prefix
        self._client: Any = None
        self._collections: dict[Shelf, Collection] = {}
        self._lock = threading.Lock()
        self._writing = threading.Lock()
        self._door = Door()

    def preload(self) -> None:
        """Import Chroma now, for a caller that has time to spare."""
        import_module("chromadb")

    def put(self, shelf: Shelf, ids: Sequence[str], vectors: Vectors) -> None:
        with self._using(shelf, writes=True) as collection:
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
        with self._using(shelf, writes=True) as collection:
            for batch in _batches(ids):
                collection.delete(list(ids[batch]))

    def drop(self, shelf: Shelf) -> None:
        from chromadb.errors import NotFoundError

        with self._door, self._translating(), self._writing, suppress(NotFoundError):
            self._collections.pop(shelf, None)
            self._connect().delete_collection(self._prefix + shelf.name)

    @contextmanager
    def emptied(self) -> Iterator[None]:
        """Remove all of the store's vectors, and keep everybody out until the block ends."""
        with self._door.cleared():
            with self._translating():
                self._empty()
            self.failed = True  # unless the caller records that it is empty
            yield
            self.failed = False

    def close(self) -> None:
        self._door.close()
        self._disconnect()

    @abstractmethod
    def _new_client(self) -> Any: ...

    @abstractmethod
    def _empty(self) -> None: ...

    @contextmanager
    def _using(self, shelf: Shelf, writes: bool = False) -> Iterator["Collection"]:
        with self._door, self._translating(), self._holding(shelf, writes) as collection:
            yield collection

    @contextmanager
    def _holding(self, shelf: Shelf, writes: bool) -> Iterator["Collection"]:
        with self._writing if writes else nullcontext():
            yield self._collections.get(shelf) or self._open(shelf)

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Chroma raises the bare base class for much that goes wrong
            self.failing = self.failed = True
            self.failures += 1
            self._collections.clear()
            raise UnavailableError(f"the vector index failed: {error}") from error
        self.failing = False

    def _open(self, shelf: Shelf) -> "Collection":
        client = self._connect()
        with self._lock:
            collection: Collection = client.get_or_create_collection(
                self._prefix + shelf.name,
                configuration={"hnsw": _SEARCHED if shelf.searched else _READ_BY_ID},
                embedding_function=None,
            )
            self._collections[shelf] = collection
            return collection

    def _connect(self) -> Any:
        with self._lock:
            if self._client is None:
                self._client = self._new_client()
            return self._client

    def _disconnect(self) -> None:
        client, self._client = self._client, None
        self._collections.clear()
        if client is not None:
            client.close()


def client_settings() -> "Settings":
    from chromadb.config import Settings

    # Without _env_file, an application's own .env could point us at another server.
    options: dict[str, Any] = {"anonymized_telemetry": False, "_env_file": None}
    return Settings(**options)


def _batches(ids: Sequence[str]) -> Iterator[slice]:
    return (slice(start, start + _BATCH) for start in range(0, len(ids), _BATCH))
