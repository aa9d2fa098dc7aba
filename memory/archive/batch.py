"""Some records of one tenant on their way into SQL, and what all their kinds have in common."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from sqlalchemy import Connection, insert, select

from contextmode.memory.archive.reading import Item, Seen
from contextmode.memory.archive.records import Vector
from contextmode.memory.archive.secrets import ExportedSecrets
from contextmode.memory.errors import ConflictError
from contextmode.memory.language.fields import Fields
from contextmode.memory.recall.entries import (
    Scope,
    ScopeKind,
    advance,
    ensure_scope,
    find_scope,
)
from contextmode.memory.sessions.records import SessionKey, SessionState, find_session
from contextmode.memory.storage.tables import entries, scopes, vectors
from contextmode.retrieval.tokens import TokenCounter

_INSERT_ENTRIES = insert(entries).returning(entries.c.id, sort_by_parameter_order=True)


@dataclass(slots=True)
class Import:
    """What lasts from one batch to the next."""

    fields: Fields
    secrets: ExportedSecrets
    policy: Callable[[Any], tuple[str | None, TokenCounter]]  # as stored, and its counter
    model: str | None  # whose vectors are taken, if any are
    matched: Seen  # the stored claims that a record has been found to be, or has become
    by_old_rules: bool  # whether release 0.1.0 read the turns, which are then reviewed
    policies: dict[tuple[str, str], tuple[str | None, TokenCounter]] = field(default_factory=dict)
    unfinished: list[tuple[str, int, list[str]]] = field(default_factory=list)  # with their jobs


def clash(item: Item, what: str) -> ConflictError:
    return ConflictError(f"line {item.line}: {what}")


class Batch:
    """Within one transaction. With `writes` off it only looks for clashes."""

    def __init__(self, connection: Connection, tenant: str, run: Import, writes: bool) -> None:
        self.connection = connection
        self.tenant = tenant
        self.run = run
        self.writes = writes
        self._scopes: dict[tuple[str, str], Scope | None] = {}
        self._sessions: dict[str, SessionState | None] = {}
        self._waiting: list[tuple[Scope, dict[str, Any], Vector | None]] = []

    def scope(self, kind: ScopeKind, name: str) -> Scope | None:
        """Never None when writing."""
        if (kind, name) not in self._scopes:
            get = ensure_scope if self.writes else find_scope
            self._scopes[kind, name] = get(self.connection, self.tenant, kind, name)
        return self._scopes[kind, name]

    def owner(self, user: str | None) -> Scope | None:
        return self.scope("subjects", "") if user is None else self.scope("user", user)

    def session(self, item: Item, name: str) -> SessionState | None:
        """Never None when writing."""
        if name not in self._sessions:
            self._sessions[name] = find_session(self.connection, SessionKey(self.tenant, name))
        if self.writes and self._sessions[name] is None:
            raise clash(item, f"session {name!r} was erased during the import")
        return self._sessions[name]

    def index(self, scope: Scope, entry: dict[str, Any], vector: Vector | None) -> None:
        self._waiting.append((scope, entry, vector))

    def flush(self) -> None:
        """Add the waiting entries, in the file's order across scopes: the next export needs it."""
        waiting, self._waiting = self._waiting, []
        if not waiting:
            return
        sizes = Counter(scope.id for scope, _, _ in waiting)
        by_id = {scope.id: scope for scope, _, _ in waiting}
        seqs = {id: count(advance(self.connection, by_id[id], n) + 1) for id, n in sizes.items()}
        rows = [
            entry | {"seq": next(seqs[scope.id]), "scope_id": scope.id, "tenant": self.tenant}
            for scope, entry, _ in waiting
        ]
        ids = self.connection.scalars(_INSERT_ENTRIES, rows).all()
        self._keep_vectors(zip(ids, (vector for _, _, vector in waiting), strict=True))

    @contextmanager
    def indexing(self, scope: Scope, vector: Vector | None) -> Iterator[None]:
        """For a block that adds one entry itself, or none."""
        self.flush()
        if vector is None or self.run.model is None:
            yield
            return
        before = self.connection.scalar(select(scopes.c.seq).where(scopes.c.id == scope.id))
        yield
        added = select(entries.c.id).where(entries.c.scope_id == scope.id, entries.c.seq > before)
        self._keep_vectors((id, vector) for id in self.connection.scalars(added).all())

    def _keep_vectors(self, given: Iterable[tuple[int, Vector | None]]) -> None:
        """The index job then has nothing to embed."""
        place = {"tenant": self.tenant, "model": self.run.model}
        copies = [place | dict(vector) | {"entry_id": id} for id, vector in given if vector]
        if copies and self.run.model:
            self.connection.execute(insert(vectors), copies)
