"""A user's memory in process: what ranking needs to know of conversations, and the user's facts."""

from collections.abc import Callable, Hashable
from datetime import datetime
from typing import Any, TypeVar

import numpy as np
from sqlalchemy import Connection

from contextmode.memory.facts.ledger import Ledger
from contextmode.memory.facts.standing import Judge
from contextmode.memory.recall.entries import Entry, Scope
from contextmode.memory.recall.entry_index import EntryIndex
from contextmode.memory.recall.query import Query, Trait, tells
from contextmode.retrieval.arrays import Growing, Mask, Rows
from contextmode.retrieval.terms import split_terms

NO_ROW = -1
_ECHOED_TURNS = 3

Derived = TypeVar("Derived")


def step(links: Rows, rows: Rows) -> Rows:
    """One turn further along `previous` or `following`."""
    return np.where(rows == NO_ROW, NO_ROW, links[rows])


class UserIndex(EntryIndex):
    holds_remarks = True

    def _reset(self, epoch: int) -> None:
        super()._reset(epoch)
        self.pinned: list[int] = []
        self.at = Growing(np.float64)
        self.position = Growing(np.intp)
        self.tokens = Growing(np.float32)
        self.priority = Growing(np.float32)
        self.standing = Growing(np.bool_)
        self.asks = Growing(np.bool_)
        self.echo = Growing(np.float32)  # the share of its terms that the turns just before hold
        self.from_user = Growing(np.bool_)
        self.in_dialogue = Growing(np.bool_)
        self.is_summary = Growing(np.bool_)
        self.is_replaced = Growing(np.bool_)  # a summary that the language model has rewritten
        self.is_document = Growing(np.bool_)
        self.is_fact = Growing(np.bool_)
        self.first_alike = Growing(np.intp)  # the first row that says the same
        # The rows before and after, in the same conversation.
        self.previous = Growing(np.intp)
        self.following = Growing(np.intp)
        # Sessions and named speakers are numbered as they appear.
        self.session = Growing(np.intp)
        self.speaker = Growing(np.intp)
        self.sessions: dict[str | None, int] = {}
        self.ledger = Ledger()
        self.fact_rows: dict[str, int] = {}
        self._speakers: dict[str | None, int] = {None: 0}
        self._names_by_term: dict[str, list[str]] = {}
        self._traits: dict[Trait, Growing] = {}
        self._summary_rows: dict[tuple[str | None, str], int] = {}
        self._last_row_of_session: dict[str | None, int] = {}
        self._first_rows: dict[Hashable, int] = {}
        self._current: tuple[int, Mask] = (-1, np.zeros(0, np.bool_))
        self._derived: dict[Hashable, Any] = {}

    @property
    def nbytes(self) -> int:
        return super().nbytes + self.ledger.nbytes

    def derived(self, make: Callable[["UserIndex"], Derived]) -> Derived:
        """What `make` works out from the entries, kept until more are added."""
        if make not in self._derived:
            self._derived[make] = make(self)
        made: Derived = self._derived[make]
        return made

    def having(self, trait: Trait) -> Mask:
        """Read from the entries when a query first needs it, since many never do."""
        if trait not in self._traits:
            self._traits[trait] = Growing(np.bool_)
        known = self._traits[trait]
        if len(known) < len(self):
            known.extend([tells(trait, entry.text) for entry in self.entries[len(known) :]])
        return known.values

    def speakers_named(self, query: Query) -> dict[str, list[int]]:
        """By the query's terms that name them, in its order."""
        named = {
            term: [self._speakers[name] for name in names if query.names(name, term)]
            for term in query.weights
            if (names := self._names_by_term.get(term))
        }
        return {term: speakers for term, speakers in named.items() if speakers}

    def current_facts(self, judge: Judge, now: datetime) -> Mask:
        """The rows of facts that hold. Replaced ones stay indexed, which spares a reload."""
        self.ledger.settle(judge, now)
        if (self._current[0], len(self._current[1])) != (self.ledger.version, len(self)):
            mask = np.zeros(len(self), np.bool_)
            mask[[self.fact_rows[id] for id in self.ledger.by_id if id in self.fact_rows]] = True
            self._current = (self.ledger.version, mask)
        return self._current[1]

    def _is_behind(self, scope: Scope) -> bool:
        return super()._is_behind(scope) or scope.claims > self.ledger.claims

    def _load(self, connection: Connection, scope: Scope) -> None:
        super()._load(connection, scope)
        self._measure_echoes()
        self.ledger.load(connection, scope)

    def _measure_echoes(self) -> None:
        if len(self.echo) < len(self):
            before = [self.previous.values[len(self.echo) :]]
            while len(before) < _ECHOED_TURNS:
                before.append(step(self.previous.values, before[-1]))
            self.echo.extend(self._keywords.repeated_shares(np.array(before)))

    def _append(self, added: list[Entry]) -> None:
        first = len(self)
        super()._append(added)
        self._derived.clear()
        rows = list(enumerate(added, first))
        self.pinned += [row for row, entry in rows if entry.pinned]
        self.fact_rows |= {entry.key: row for row, entry in rows if entry.kind == "fact"}
        for name in ("at", "position", "tokens", "priority", "standing"):
            getattr(self, name).extend([getattr(entry, name) for entry in added])
        kinds = np.array([entry.kind for entry in added])
        self.is_summary.extend(kinds == "summary")
        self.is_document.extend(kinds == "retrieved_doc")
        self.is_fact.extend(kinds == "fact")
        self.in_dialogue.extend((kinds == "turn") | (kinds == "tool_result"))
        self.asks.extend([entry.text.endswith(("?", "？")) for entry in added])
        self.from_user.extend(
            [entry.role == "user" and entry.kind != "retrieved_doc" for entry in added]
        )
        self.session.extend(
            [self.sessions.setdefault(e.session, len(self.sessions)) for e in added]
        )
        self.speaker.extend(
            [self._speaker_number(None if e.kind == "fact" else e.speaker) for e in added]
        )
        self.first_alike.extend([self._first_rows.setdefault(e.identity, row) for row, e in rows])
        self._link(first)
        self._mark_replaced(first)

    def _speaker_number(self, name: str | None) -> int:
        if name is not None and name not in self._speakers:
            self._speakers[name] = len(self._speakers)
            # One character of a Chinese name is a common word far more often than a mention.
            for term in {term for term in split_terms(name) if len(term) > 1}:
                self._names_by_term.setdefault(term, []).append(name)
        return self._speakers[name]

    def _mark_replaced(self, first: int) -> None:
        self.is_replaced.extend(np.zeros(len(self) - first, np.bool_))
        for row in (first + self.is_summary.values[first:].nonzero()[0]).tolist():
            key = self.entries[row].session, self.entries[row].key
            if key in self._summary_rows:
                self.is_replaced.values[self._summary_rows[key]] = True
            self._summary_rows[key] = row

    def _link(self, first: int) -> None:
        self.previous.extend(np.full(len(self) - first, NO_ROW))
        self.following.extend(np.full(len(self) - first, NO_ROW))
        for row in (first + self.in_dialogue.values[first:].nonzero()[0]).tolist():
            session = self.entries[row].session
            if (before := self._last_row_of_session.get(session)) is not None:
                self.previous.values[row], self.following.values[before] = before, row
            self._last_row_of_session[session] = row
