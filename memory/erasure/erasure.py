"""Erase in one transaction, forget it in process, and have the files purged."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from contextmode.memory import jobs
from contextmode.memory.erasure.rows import Eraser
from contextmode.memory.recall.vector_store import VectorStore
from contextmode.memory.storage.database import Database


class Erasure:
    def __init__(
        self,
        database: Database,
        vectors: VectorStore,
        flush_traces: Callable[[], None],
        uncache: Callable[[str, Eraser], None],
    ) -> None:
        self._database = database
        self._vectors = vectors
        self._flush_traces = flush_traces
        self._uncache = uncache

    @contextmanager
    def erasing(self, tenant: str) -> Iterator[Eraser]:
        self._flush_traces()  # or one that names what is erased could be written afterwards
        with self._database.writing() as connection:
            eraser = Eraser(connection, tenant)
            yield eraser
            if eraser.changed:
                jobs.request_purge(connection)
        self._uncache(tenant, eraser)

    def purge(self, _: int) -> float | None:
        """The job. SQLite's and Chroma's files keep what was deleted until they are rewritten."""
        self._database.scrub()
        if self._vectors.embedded:
            self._vectors.rebuild()
        return None
