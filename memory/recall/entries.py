"""Scopes, and the searchable entries in them, in SQL."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, delete, insert, select, update

from contextmode.memory import jobs
from contextmode.memory.storage.lookup import Lookup
from contextmode.memory.storage.tables import claims, entries, scopes, stale_vectors, vectors
from contextmode.retrieval.terms import date_terms, split_terms, term_ids

INDEX_JOB = "index"

ScopeKind = Literal["user", "session", "collection", "private", "subjects"]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_BRIEF_BYTES = 12
DAY_SECONDS = 86_400


class Scope(NamedTuple):
    """A scope's state at one moment; `ScopeRow` explains the fields."""

    id: int
    tenant: str
    seq: int
    indexed_seq: int
    rebuild_seq: int
    epoch: int
    large: bool
    claims: int


@dataclass(slots=True, eq=False)
class Entry:
    kind: str
    key: str
    text: str
    tokens: int
    at: float
    source: str
    session: str | None = None
    position: int = 0
    role: str = ""
    speaker: str | None = None
    priority: float = 5
    pinned: bool = False
    task: str | None = None
    standing: bool = False
    document: str | None = None
    place: str | None = None
    seq: int = 0
    # For whoever shows the entry, to keep its rendering for as long as the entry is cached.
    shown: Any = field(default=None, repr=False)

    @property
    def time(self) -> datetime:
        return _EPOCH + timedelta(seconds=self.at)

    @property
    def identity(self) -> Hashable:
        """Equal for repeats, of which a prompt needs only one."""
        if len(self.text) <= _BRIEF_BYTES and len(self.text.encode()) <= _BRIEF_BYTES:
            return self.session, self.position  # each bare "yes" answers its own question
        # That a user says the same on another day is news; that the assistant does is not.
        day = self.at // DAY_SECONDS if self.role == "user" else None
        return self.kind, self.role, self.speaker, day, self.text


SCOPE_COLUMNS = [scopes.c[name] for name in Scope._fields]
_ENTRY_FIELDS = [entry.name for entry in fields(Entry) if entry.name != "shown"]

_BY_ID = Lookup(select(*SCOPE_COLUMNS).where(scopes.c.id == bindparam("id")))
_BY_NAME = select(*SCOPE_COLUMNS).where(
    *(scopes.c[column] == bindparam(column) for column in ("tenant", "kind", "name"))
)
_ADVANCE = (
    update(scopes)
    .where(scopes.c.id == bindparam("scope"))
    .values(seq=scopes.c.seq + bindparam("added"))
    .returning(scopes.c.seq)
)
_INSERT = insert(entries)
_BETWEEN = Lookup(
    select(entries.c.terms, *(entries.c[name] for name in _ENTRY_FIELDS))
    .where(
        entries.c.scope_id == bindparam("scope"),
        entries.c.seq.between(bindparam("first"), bindparam("last")),
    )
    .order_by(entries.c.seq)
)


def scope_by_id(connection: Connection, scope_id: int) -> Scope | None:
    rows = _BY_ID.rows(connection, {"id": scope_id})
    return Scope(*rows[0]) if rows else None


def find_scope(connection: Connection, tenant: str, kind: ScopeKind, name: str) -> Scope | None:
    row = connection.execute(_BY_NAME, {"tenant": tenant, "kind": kind, "name": name}).first()
    return Scope(*row) if row else None


def ensure_scope(connection: Connection, tenant: str, kind: ScopeKind, name: str) -> Scope:
    if scope := find_scope(connection, tenant, kind, name):
        return scope
    created = insert(scopes).values(tenant=tenant, kind=kind, name=name).returning(*SCOPE_COLUMNS)
    return Scope(*connection.execute(created).one())


def entry_row(entry: Entry) -> dict[str, Any]:
    """The entry with its terms. Splitting them takes time, so it is done before the transaction."""
    terms = term_ids([*split_terms(entry.text), *_context_terms(entry)])
    return {name: getattr(entry, name) for name in _ENTRY_FIELDS} | {"terms": terms.tobytes()}


def _context_terms(entry: Entry) -> list[str]:
    """A passage is also found by its heading, a fact by its field, and the rest by their dates."""
    labelled = entry.kind in ("passage", "fact")
    return split_terms(entry.speaker or "") if labelled else date_terms(entry.time)


def add_entries(connection: Connection, scope: Scope, rows: Sequence[dict[str, Any]]) -> None:
    if rows:
        before = advance(connection, scope, len(rows))
        place = {"tenant": scope.tenant, "scope_id": scope.id}
        numbered = [row | place | {"seq": seq} for seq, row in enumerate(rows, before + 1)]
        connection.execute(_INSERT, numbered)


def outdate_caches(connection: Connection, scope: Scope) -> None:
    """For a change that is no addition: whoever holds the scope loads it anew."""
    connection.execute(
        update(scopes).where(scopes.c.id == scope.id).values(epoch=scopes.c.epoch + 1)
    )


def merge_scope(connection: Connection, source: Scope, target: Scope) -> None:
    """Move all entries to the end of `target`. Their vectors follow from SQL's copy."""
    before = advance(connection, target, source.seq)
    _mark_stale(connection, entries.c.scope_id == source.id)
    if source.seq:
        jobs.request(connection, source.tenant, INDEX_JOB, source.id)
    moved = update(entries).where(entries.c.scope_id == source.id)
    connection.execute(moved.values(scope_id=target.id, seq=entries.c.seq + before))
    if source.claims:  # they are older than the target's, so its cache cannot just catch up
        connection.execute(
            update(claims).where(claims.c.scope_id == source.id).values(scope_id=target.id)
        )
        grown = {"claims": scopes.c.claims + source.claims, "epoch": scopes.c.epoch + 1}
        connection.execute(update(scopes).where(scopes.c.id == target.id).values(grown))
    connection.execute(delete(scopes).where(scopes.c.id == source.id))


def remove_entries(
    connection: Connection, scope: Scope, *which: ColumnElement[bool], replaced: bool = False
) -> int:
    """They are gone from searches at once; the index job takes their vectors out of Chroma.

    Caches reload, unless the entries are `replaced` by ones from which they can tell.
    """
    chosen = (entries.c.scope_id == scope.id, *which)
    _mark_stale(connection, *chosen)
    if removed := connection.execute(delete(entries).where(*chosen)).rowcount:
        if not replaced:
            outdate_caches(connection, scope)
        jobs.request(connection, scope.tenant, INDEX_JOB, scope.id)
    return removed


def _mark_stale(connection: Connection, *which: ColumnElement[bool]) -> None:
    held = select(entries.c.tenant, entries.c.scope_id, entries.c.seq, vectors.c.pieces)
    columns = ["tenant", "scope_id", "seq", "pieces"]
    connection.execute(insert(stale_vectors).from_select(columns, held.join(vectors).where(*which)))


def entries_after(connection: Connection, scope: Scope, seq: int) -> list[tuple[Entry, bytes]]:
    """Entries newer than `seq`, each with its term ids."""
    rows = _BETWEEN.rows(connection, {"scope": scope.id, "first": seq + 1, "last": scope.seq})
    return [(Entry(*row[1:]), row[0]) for row in rows]


def advance(connection: Connection, scope: Scope, added: int) -> int:
    """Number this many more entries, and return the last number before them."""
    seq: int = connection.execute(_ADVANCE, {"scope": scope.id, "added": added}).scalar_one()
    jobs.request(connection, scope.tenant, INDEX_JOB, scope.id)
    return seq - added
