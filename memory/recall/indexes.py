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
from contextmode.retrieval.errors import UnavailableError
from contextmode.retrieval.similarity import VectorMatch

logger = logging.getLogger(__name__)

CANDIDATES = 100  # asked of Chroma's search in a large scope

Index = TypeVar("Index", bound=EntryIndex)


class Indexes:
    def __init__(
        self, database: Database, chroma: ChromaIndex, cache: Cache, hurry: Callable[[int], None]
    ) -> None:
        self._database = database
        self._chroma = chroma
        self._cache = cache
        self._hurry = hurry

    @contextmanager
    def using(self, scope: Scope, kind: type[Index], query: Query) -> Iterator[tuple[Index, Scope]]:
        """The scope's index, up to date and for this thread alone."""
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
        if scope.indexed_seq < (scope.seq if self._chroma.failing else scope.rebuild_seq):
            query.degraded.add("vector_index")
        try:
            index.load_vectors(self._database, self._chroma, scope)
            return index.match_vector(query.vector, self._chroma, scope, candidates)
        except VectorsLostError:
            with self._database.writing() as connection:
                # Unless the scope has changed under us, which explains the loss.
                schedule_rebuild(connection, scopes.c.id == scope.id, scopes.c.epoch == scope.epoch)
        except UnavailableError as error:
            logger.warning("recall uses keywords only: %s", error)
        query.degraded.add("vector_index")
        return None
