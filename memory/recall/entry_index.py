"""One scope in process: its entries, keyword index and vectors."""

from collections.abc import Mapping

import numpy as np
from sqlalchemy import Connection

from contextmode.memory.recall.entries import Entry, Scope, entries_after, scope_by_id
from contextmode.memory.recall.indexer import indexed_ids, seq_of, shelf_of, stored_copies
from contextmode.memory.storage.database import Database
from contextmode.retrieval.arrays import Growing, Rows
from contextmode.retrieval.chroma import ChromaIndex
from contextmode.retrieval.encoder.spec import QueryVector, Vectors
from contextmode.retrieval.keywords import KeywordIndex, KeywordMatch
from contextmode.retrieval.similarity import VectorMatch, VectorTable
from contextmode.retrieval.terms import term_ids

_ENTRY_BYTES = 600  # Python's objects and the columns, beside the text
_LARGE_SCOPE_SAMPLE = 1000


class ScopeMovedError(Exception):
    """An anonymous session's entries went to its new user after its state was read."""


class VectorsLostError(Exception):
    """Chroma lacks vectors that SQL says it was given."""


class EntryIndex:
    """A row is an entry's place in `entries`, and in every column."""

    holds_remarks = False  # whether its texts are things said in conversation

    def __init__(self) -> None:
        self._reset(epoch=0)

    def _reset(self, epoch: int) -> None:
        self.entries: list[Entry] = []
        self._seqs = Growing(np.int64)
        self._keywords = KeywordIndex()
        self._vectors = VectorTable()
        self._text_bytes = self._checked_at = 0
        self._epoch, self._seq, self._indexed_seq = epoch, 0, 0

    def __len__(self) -> int:
        return len(self.entries)

    @property
    def nbytes(self) -> int:
        # Text counts twice, since an entry that was shown keeps its rendering.
        own = _ENTRY_BYTES * (len(self) + 10) + 2 * self._text_bytes
        return own + self._keywords.nbytes + self._vectors.nbytes

    def catch_up(self, database: Database, scope: Scope) -> Scope:
        """Load what is newer, and return the state of the scope that the index now shows."""
        if scope.epoch <= self._epoch and not self._is_behind(scope):
            return scope
        with database.snapshot() as connection:  # or a replacement could leave us neither version
            if (now := scope_by_id(connection, scope.id)) is None:
                raise ScopeMovedError
            if now.epoch > self._epoch:
                self._reset(now.epoch)
            self._load(connection, now)
        return now

    def load_vectors(self, database: Database, chroma: ChromaIndex, scope: Scope) -> None:
        if scope.large and self._checked_at != (failures := chroma.failures):
            self._vectors, self._indexed_seq = VectorTable(), 0  # a new sample shows any loss
            self._checked_at = failures
        wanted = _LARGE_SCOPE_SAMPLE - len(self._vectors) if scope.large else np.inf
        if scope.epoch < self._epoch or scope.indexed_seq <= self._indexed_seq or wanted <= 0:
            return
        with database.reading() as connection:
            ids = indexed_ids(connection, scope, self._indexed_seq)
        if len(ids) > wanted:
            ids = ids[:: int(len(ids) // wanted)]
        found = chroma.get(shelf_of(scope.id, scope.large), ids)
        if len(found) < len(ids):
            raise VectorsLostError
        if located := self._locate(found):
            self._vectors.add(*located)
        self._indexed_seq = scope.indexed_seq

    def load_copies(self, database: Database, scope: Scope, model: str) -> bool:
        """While Chroma is being refilled, take from SQL what it lacks. Whether that was all."""
        if scope.indexed_seq >= scope.rebuild_seq:
            return True
        if scope.large:  # its search is Chroma's
            return False
        if scope.epoch == self._epoch and self._indexed_seq < scope.rebuild_seq:
            with database.reading() as connection:
                found, self._indexed_seq = stored_copies(
                    connection, scope, self._indexed_seq, model
                )
            if located := self._locate(found):
                self._vectors.add(*located)
        return self._indexed_seq >= scope.rebuild_seq

    def match_terms(self, weights: Mapping[str, float]) -> KeywordMatch:
        ids = term_ids(weights).tolist()
        return self._keywords.match(dict(zip(ids, weights.values(), strict=True)))

    def match_vector(
        self, query: QueryVector, chroma: ChromaIndex, scope: Scope, candidates: int
    ) -> VectorMatch | None:
        if not len(self._vectors):
            return None
        nearest = None
        if scope.large:
            found = chroma.nearest(shelf_of(scope.id, scope.large), query.vector, candidates)
            if not found and scope.indexed_seq >= scope.rebuild_seq:
                raise VectorsLostError
            nearest = self._locate(found)
        return self._vectors.match(query, len(self), nearest)

    def _locate(self, found: dict[str, Vectors]) -> tuple[Rows, Vectors] | None:
        """The rows of Chroma's vectors. It can hold some that are newer than we have loaded."""
        seqs = np.array([seq_of(vector_id) for vector_id in found], np.int64)
        rows = self._seqs.values.searchsorted(seqs).clip(max=len(self) - 1)
        held = self._seqs.values[rows] == seqs
        return (rows[held], np.array(list(found.values()))[held]) if held.any() else None

    def _is_behind(self, scope: Scope) -> bool:
        return scope.seq > self._seq

    def _load(self, connection: Connection, scope: Scope) -> None:
        if loaded := entries_after(connection, scope, self._seq):
            self._append([entry for entry, _ in loaded])
            self._keywords.add([np.frombuffer(terms, "<u4") for _, terms in loaded])
        self._seq = max(self._seq, scope.seq)

    def _append(self, added: list[Entry]) -> None:
        self.entries += added
        self._text_bytes += sum(entry.text.__sizeof__() for entry in added)
        self._seqs.extend([entry.seq for entry in added])
