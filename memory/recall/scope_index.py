"""One scope in process: its entries, keyword index and vectors, caught up with SQL on each use."""

from collections.abc import Hashable, Mapping

import numpy as np

from contextmode.memory.recall.entries import Entry, Scope, entries_after, scope_by_id
from contextmode.memory.recall.indexer import indexed_ids, seq_of, shelf_of
from contextmode.memory.storage.database import Database
from contextmode.retrieval.arrays import Growing, Rows
from contextmode.retrieval.chroma import ChromaIndex
from contextmode.retrieval.encoder.spec import QueryVector, Vectors
from contextmode.retrieval.keywords import KeywordIndex, KeywordMatch
from contextmode.retrieval.similarity import VectorMatch, VectorTable
from contextmode.retrieval.terms import split_terms, term_ids

NO_ROW = -1

_ENTRY_BYTES = 600  # Python's objects and the columns, beside the text
_LARGE_SCOPE_SAMPLE = 1000
_LARGE_SCOPE_CANDIDATES = 100


class ScopeMovedError(Exception):
    """An anonymous session's entries went to its new user after its state was read."""


class VectorsLostError(Exception):
    """Chroma lacks vectors that SQL says it was given."""


class ScopeIndex:
    """A row is an entry's place in `entries`, and in every column."""

    def __init__(self) -> None:
        self._reset(epoch=0)

    def _reset(self, epoch: int) -> None:
        self.entries: list[Entry] = []
        self.pinned: list[int] = []
        self.at = Growing(np.float64)
        self.tokens = Growing(np.float32)
        self.priority = Growing(np.float32)
        self.standing = Growing(np.bool_)
        self.asks = Growing(np.bool_)
        self.from_user = Growing(np.bool_)
        self.in_dialogue = Growing(np.bool_)
        self.is_summary = Growing(np.bool_)
        self.is_document = Growing(np.bool_)
        self.first_alike = Growing(np.intp)  # the first row that says the same
        # The rows before and after, in the same conversation.
        self.previous = Growing(np.intp)
        self.following = Growing(np.intp)
        # Sessions and named speakers are numbered as they appear.
        self.session = Growing(np.intp)
        self.speaker = Growing(np.intp)
        self.sessions: dict[str | None, int] = {}
        self.speakers_by_term: dict[str, list[int]] = {}
        self.position = Growing(np.intp)
        self._speakers: dict[str | None, int] = {None: 0}
        self._last_row_of_session: dict[str | None, int] = {}
        self._first_rows: dict[Hashable, int] = {}
        self._seqs = Growing(np.int64)
        self._keywords = KeywordIndex()
        self._vectors = VectorTable()
        self._text_bytes = 0
        self._epoch, self._seq, self._indexed_seq = epoch, 0, 0

    def __len__(self) -> int:
        return len(self.entries)

    @property
    def nbytes(self) -> int:
        # Text counts twice, since an entry that was shown keeps its rendering.
        own = _ENTRY_BYTES * (len(self) + 10) + 2 * self._text_bytes
        return own + self._keywords.nbytes + self._vectors.nbytes

    def load_entries(self, database: Database, scope: Scope) -> None:
        if scope.epoch > self._epoch:
            self._reset(scope.epoch)
        if scope.seq > self._seq:
            with database.reading() as connection:
                loaded = entries_after(connection, scope, self._seq)
                if not loaded and scope_by_id(connection, scope.id) is None:
                    raise ScopeMovedError
            if loaded:
                self._append([entry for entry, _ in loaded])
                self._keywords.add([np.frombuffer(terms, "<u4") for _, terms in loaded])
            self._seq = scope.seq

    def load_vectors(self, database: Database, chroma: ChromaIndex, scope: Scope) -> None:
        wanted = _LARGE_SCOPE_SAMPLE - len(self._vectors) if scope.large else np.inf
        if scope.epoch < self._epoch or scope.indexed_seq <= self._indexed_seq or wanted <= 0:
            return
        with database.reading() as connection:
            ids = indexed_ids(connection, scope, self._indexed_seq)
        if len(ids) > wanted:
            ids = ids[:: int(len(ids) // wanted)]
        found = chroma.get(shelf_of(scope), ids)
        if len(found) < len(ids):
            raise VectorsLostError
        if located := self._locate(found):
            self._vectors.add(*located)
        self._indexed_seq = scope.indexed_seq

    def match_terms(self, weights: Mapping[str, float]) -> KeywordMatch:
        ids = term_ids(weights).tolist()
        return self._keywords.match(dict(zip(ids, weights.values(), strict=True)))

    def match_vector(
        self, query: QueryVector, chroma: ChromaIndex, scope: Scope
    ) -> VectorMatch | None:
        if not len(self._vectors):
            return None
        nearest = None
        if scope.large:
            found = chroma.nearest(shelf_of(scope), query.vector, _LARGE_SCOPE_CANDIDATES)
            nearest = self._locate(found)
        return self._vectors.match(query, len(self), nearest)

    def _locate(self, found: dict[str, Vectors]) -> tuple[Rows, Vectors] | None:
        """The rows of Chroma's vectors. It can hold some that are newer than we have loaded."""
        seqs = np.array([seq_of(vector_id) for vector_id in found], np.int64)
        rows = self._seqs.values.searchsorted(seqs).clip(max=len(self) - 1)
        held = self._seqs.values[rows] == seqs
        return (rows[held], np.array(list(found.values()))[held]) if held.any() else None

    def _append(self, added: list[Entry]) -> None:
        first = len(self.entries)
        self.entries += added
        self.pinned += [row for row, entry in enumerate(added, first) if entry.pinned]
        self._text_bytes += sum(entry.text.__sizeof__() for entry in added)
        self._seqs.extend([entry.seq for entry in added])
        self.at.extend([entry.at for entry in added])
        self.position.extend([entry.position for entry in added])
        self.tokens.extend([entry.tokens for entry in added])
        self.priority.extend([entry.priority for entry in added])
        self.standing.extend([entry.standing for entry in added])
        self.asks.extend([entry.text.endswith(("?", "？")) for entry in added])
        self.from_user.extend([entry.kind == "turn" and entry.role == "user" for entry in added])
        self.session.extend(
            [self.sessions.setdefault(e.session, len(self.sessions)) for e in added]
        )
        self.speaker.extend([self._speaker_number(entry.speaker) for entry in added])
        self.in_dialogue.extend([entry.kind in ("turn", "tool_result") for entry in added])
        self.is_summary.extend([entry.kind == "summary" for entry in added])
        self.is_document.extend([entry.kind == "retrieved_doc" for entry in added])
        self.first_alike.extend(
            [self._first_rows.setdefault(e.identity, row) for row, e in enumerate(added, first)]
        )
        self._link(first)

    def _speaker_number(self, name: str | None) -> int:
        if name is not None and name not in self._speakers:
            self._speakers[name] = len(self._speakers)
            # One character of a Chinese name is a common word far more often than a mention.
            for term in {term for term in split_terms(name) if len(term) > 1}:
                self.speakers_by_term.setdefault(term, []).append(self._speakers[name])
        return self._speakers[name]

    def _link(self, first: int) -> None:
        self.previous.extend(np.full(len(self) - first, NO_ROW))
        self.following.extend(np.full(len(self) - first, NO_ROW))
        for row in (first + self.in_dialogue.values[first:].nonzero()[0]).tolist():
            session = self.entries[row].session
            if (before := self._last_row_of_session.get(session)) is not None:
                self.previous.values[row], self.following.values[before] = before, row
            self._last_row_of_session[session] = row
