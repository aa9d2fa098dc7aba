"""The vector index. It holds ids and vectors, never text, and its errors are translated here."""

import shutil
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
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
_NEW_LENGTHS_BYTES = 400  # four for each of the slots that a graph starts with
_VECTOR_BYTES = 4000  # as measured, for the default model
_MAX_LOADED_SHELVES = 100  # each keeps four files open
_SERVER_TIMEOUT_SECONDS = 20
# After a call that hung, others are refused for this long rather than left to hang too.
_SLOW_FAILURE_SECONDS, _REST_SECONDS = 2, 10
_SEARCHED = {"space": "cosine", "ef_construction": 100, "max_neighbors": 16, "ef_search": 200}
# Nothing walks the graph of a collection that is read by id, so little is spent on building it.
# Each write goes over all that came since the last sync, so it syncs five times as often as usual.
_READ_BY_ID = {"space": "cosine", "ef_construction": 8, "max_neighbors": 4, "sync_threshold": 200}


@dataclass(frozen=True, slots=True)
class Shelf:
    """A Chroma collection: searched for neighbours, or shared and read by id."""

    name: str
    searched: bool


class ChromaIndex:
    """Opens on first use, since importing Chroma takes half a second."""

    def __init__(self, place: Path | str, prefix: str = "") -> None:
        """`place` is a folder, or the URL of a server on which our names begin with `prefix`."""
        self.failing = False  # the last call failed
        self.failed = False  # any call has, so its files are not to be trusted
        self.failures = 0  # after one, a server may have come back without its vectors
        self._place = place
        self._prefix = prefix
        self._resting_until = 0.0
        self._client: Any = None
        self._collections: dict[Shelf, Collection] = {}
        self._lock = threading.Lock()
        self._writing = threading.Lock()
        self._loaded: dict[Shelf, int] = {}  # by embedded Chroma, with how many vectors each has
        self._door = Door()

    def put(self, shelf: Shelf, ids: Sequence[str], vectors: Vectors) -> None:
        with self._using(shelf, writes=True, added=len(ids)) as collection:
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
            self._loaded.pop(shelf, None)
            self._collections.pop(shelf, None)
            self._connect().delete_collection(self._prefix + shelf.name)

    @contextmanager
    def emptied(self) -> Iterator[None]:
        """Remove all of the store's vectors, and keep everybody out until the block ends."""
        with self._door.cleared():
            with self._translating():
                if isinstance(self._place, str):
                    store = self._prefix.partition("-")[0] + "-"  # those of earlier models too
                    for collection in self._connect().list_collections():
                        if collection.name.startswith(store):
                            self._client.delete_collection(collection.name)
                self._disconnect()
                if isinstance(self._place, Path) and self._place.exists():
                    shutil.rmtree(self._place)
            self.failed = True  # unless the caller records that it is empty
            yield
            self.failed = False

    def unload_beyond(self, max_bytes: int) -> bool:
        """Embedded Chroma keeps every shelf that it has touched in memory, until it is closed."""
        idle = [held for shelf, held in self._loaded.copy().items() if not shelf.searched]
        crowded = len(idle) > _MAX_LOADED_SHELVES or _VECTOR_BYTES * sum(idle) > max_bytes
        if isinstance(self._place, str) or len(idle) < 2 or not crowded:
            return False
        with self._door.cleared():
            self._disconnect()
        return True

    def close(self) -> None:
        self._door.close()
        self._disconnect()
        with suppress(OSError):
            self._blank_new_files()  # of graphs that Chroma dropped from memory and made again

    @contextmanager
    def _using(self, shelf: Shelf, writes: bool = False, added: int = 0) -> Iterator["Collection"]:
        with self._door, self._translating():
            first_use = isinstance(self._place, Path) and shelf not in self._loaded
            with self._writing if writes or first_use else nullcontext():
                collection = self._collections.get(shelf) or self._open(shelf)
                yield collection
                if first_use:
                    self._blank_new_files()
                    if held := collection.count():  # or it has no files yet
                        self._loaded[shelf] = held
                else:
                    self._loaded[shelf] = self._loaded.get(shelf, 0) + added

    def _blank_new_files(self) -> None:
        """Chroma fills a graph's files with uninitialised memory, which can hold anything.

        That includes erased vectors. Until its first sync, it reads none of it back.
        """
        for lengths in self._place.glob("*/length.bin") if isinstance(self._place, Path) else ():
            synced = lengths.with_name("index_metadata.pickle").exists()
            if not synced and lengths.stat().st_size == _NEW_LENGTHS_BYTES:
                for path in (lengths, lengths.with_name("data_level0.bin")):
                    with path.open("r+b") as file:
                        if (held := file.read()).count(0) < len(held):
                            file.seek(0)
                            file.write(bytes(len(held)))

    @contextmanager
    def _translating(self) -> Iterator[None]:
        if (start := time.monotonic()) < self._resting_until:
            raise UnavailableError("the vector index is not answering")
        try:
            yield
        except Exception as error:  # Chroma raises the bare base class for much that goes wrong
            self.failing = self.failed = True
            self.failures += 1
            self._collections.clear()
            if isinstance(self._place, str) and time.monotonic() - start > _SLOW_FAILURE_SECONDS:
                self._resting_until = time.monotonic() + _REST_SECONDS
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
                self._client = _new_client(self._place)
            return self._client

    def _disconnect(self) -> None:
        client, self._client = self._client, None
        self._collections.clear()
        self._loaded.clear()
        if client is not None:
            client.close()


def _new_client(place: Path | str) -> Any:
    import chromadb
    import httpx
    from chromadb.config import Settings

    # Without _env_file, an application's own .env could point us at another server.
    options: dict[str, Any] = {"anonymized_telemetry": False, "_env_file": None}
    if isinstance(place, Path):
        return chromadb.PersistentClient(place, Settings(**options))
    # Its client has no timeout, nor a setting for one, and calls the server as it is made.
    url = httpx.URL(place)
    httpx.get(f"{place.rstrip('/')}/api/v2/heartbeat", timeout=_SERVER_TIMEOUT_SECONDS)
    port = url.port or (443 if url.scheme == "https" else 80)
    client: Any = chromadb.HttpClient(place.rstrip("/"), port, settings=Settings(**options))
    client._server._session.timeout = httpx.Timeout(_SERVER_TIMEOUT_SECONDS, connect=3)
    return client


def _batches(ids: Sequence[str]) -> Iterator[slice]:
    return (slice(start, start + _BATCH) for start in range(0, len(ids), _BATCH))
