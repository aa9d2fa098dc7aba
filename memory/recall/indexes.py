"""The scopes that are held in process, and their link to Chroma."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from contextmode.memory.cache import Cache
from contextmode.memory.recall.entries import Scope
from contextmode.memory.recall.entry_index import EntryIndex, VectorsLostError
from contextmode.memory.recall.indexer import schedule_rebuild
from contextmode.memory.recall.query import Query
from contextmode.memory.storage.database import Database
from contextmode.memory.storage.tables import scopes
from contextmode.retrieval.chroma import ChromaIndex
from contextmode.retrieval.encoder.spec import QueryVector
from contextmode.retrieval.errors import UnavailableError
from contextmode.retrieval.similarity import VectorMatch

logger = logging.getLogger(__name__)

CANDIDATES = 100  # asked of Chroma's search in a large scope

Index = TypeVar("Index", bound=EntryIndex)


class Indexes:
    def __init__(
        self,
        database: Database,
        chroma: ChromaIndex,
        cache: Cache,
        model: str,
        hurry: Callable[[int], None],
    ) -> None:
        self._database = database
        self._chroma = chroma
        self._cache = cache
        self._model = model
        self._hurry = hurry

    @contextmanager
    def using(self, scope: Scope, kind: type[Index], query: Query) -> Iterator[tuple[Index, Scope]]:
        """The scope's index, up to date and for this thread alone."""
        self._chroma.preload()  # at a start, while the encoder is still loading
        _ = query.vector  # made before the scope is locked, so that calls on one scope overlap
        with self._cache.using(scope.id, kind) as index:
            yield index, index.catch_up(self._database, scope)

    def match_vector(
        self, index: EntryIndex, scope: Scope, query: Query, candidates: int = CANDIDATES
    ) -> VectorMatch | None:
        if scope.indexed_seq < scope.seq:
            self._hurry(scope.id)
        if query.vector is None:
            return None
        if self._chroma.failing and scope.indexed_seq < scope.seq:
            query.degraded.add("vector_index")
        vector = query.vector.among_remarks() if index.holds_remarks else query.vector
        try:
            try:
                return self._match(index, scope, query, vector, candidates)
            except VectorsLostError:
                return self._match(index, self._rebuilding(scope), query, vector, candidates)
        except UnavailableError as error:
            logger.warning("recall uses keywords only: %s", error)
        query.degraded.add("vector_index")
        return None

    def _match(
        self, index: EntryIndex, scope: Scope, query: Query, vector: QueryVector, candidates: int
    ) -> VectorMatch | None:
        index.load_vectors(self._database, self._chroma, scope)
        if not index.load_copies(self._database, scope, self._model):
            query.degraded.add("vector_index")
        return index.match_vector(vector, self._chroma, scope, candidates)

    def _rebuilding(self, scope: Scope) -> Scope:
        with self._database.writing(scope.id) as connection:
            # Unless the scope has changed under us, which explains the loss.
            unchanged = (
                scopes.c.epoch == scope.epoch,
                scopes.c.seq == scope.seq,
                scopes.c.indexed_seq >= scope.indexed_seq,
            )
            schedule_rebuild(connection, scopes.c.id == scope.id, *unchanged)
        lost = max(scope.indexed_seq, scope.rebuild_seq, 1)
        return scope._replace(indexed_seq=0, rebuild_seq=lost)
