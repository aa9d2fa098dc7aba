"""Compare the ids that Chroma holds with those that SQL says it should."""

from collections.abc import Iterator
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from contextmode.doctor.findings import Check, DoctorRequest, Finding, counted
from contextmode.doctor.outages import sentence
from contextmode.errors import UnavailableError
from contextmode.memory.recall.entries import scope_by_id
from contextmode.memory.recall.indexer import shelf_of, vector_ids
from contextmode.memory.storage.tables import entries, scopes, sessions, stale_vectors, vectors
from contextmode.memory.store import Store

INDEX = Check("index")

_SCOPES = 100
_ENTRIES = 5000  # in all: what a small scope does not use goes to the larger ones
_REBUILD = "Run `contextmode reindex`, which fills it again from SQL."


class _Comparison(NamedTuple):
    compared: int
    lost: set[str]
    surplus: set[str]


def check_index(store: Store, tenant: str, asked: DoctorRequest) -> Iterator[Finding]:
    with store.database.reading() as connection:
        chosen = _choose_scopes(connection, tenant, asked)
        gap = func.sum(scopes.c.seq - scopes.c.indexed_seq)
        behind = int(connection.scalar(select(gap).where(scopes.c.tenant == tenant)) or 0)
    try:
        store.vectors.chroma.get(shelf_of(0, large=False), vector_ids(0, 0, 1))
    except UnavailableError as error:
        fix = "Start the Chroma server, or correct chroma_url."
        if store.vectors.embedded:
            fix = "See that the disk has room, and restart: the index is then rebuilt from SQL."
        message = f"{sentence(str(error))} Recall is by keyword only."
        yield INDEX.problem("index_down", message, fix)
        return
    compared, lost, surplus = _compare_all(store, chosen)
    if lost or surplus:  # a write between reading the two would not fall there a second time
        again = _compare_all(store, chosen)
        lost, surplus = lost & again.lost, surplus & again.surplus
    if lost:
        message = f"Chroma lacks {len(lost):,} of the {counted(compared, 'vector')} compared."
        yield INDEX.problem("vectors_lost", message, _REBUILD)
    if surplus:
        message = f"Chroma still holds {counted(len(surplus), 'vector')} of deleted text."
        yield INDEX.problem("vectors_left", message, _REBUILD)
    if behind:
        yield INDEX.note(
            "not_embedded",
            f"The index is {counted(behind, 'entry')} behind SQL; keywords find them meanwhile.",
            "Keep an engine open until it catches up; engine.settle() waits for that.",
        )
    elif not (compared or surplus):
        yield INDEX.ok("Chroma answers; there is nothing to index yet.")
    elif not (lost or surplus):
        yield INDEX.ok(f"Chroma agrees with SQL on the {counted(compared, 'vector')} compared.")


def _choose_scopes(connection: Connection, tenant: str, asked: DoctorRequest) -> list[int]:
    """The one asked about, the collections, and then the newest; the smallest is returned first."""
    own = select(sessions.c.scope_id).filter_by(tenant=tenant, name=asked.session or "")
    named = scopes.c.id.in_(own) | (
        (scopes.c.kind == "user") & (scopes.c.name == (asked.user or ""))
    )
    rows = connection.execute(
        select(scopes.c.indexed_seq, scopes.c.id)
        .where(scopes.c.tenant == tenant, scopes.c.indexed_seq > 0)
        .order_by(named.desc(), (scopes.c.kind == "collection").desc(), scopes.c.id.desc())
        .limit(_SCOPES)
    )
    return [scope_id for _, scope_id in sorted(rows)]


def _compare_all(store: Store, scope_ids: list[int]) -> _Comparison:
    compared, room = 0, _ENTRIES
    lost: set[str] = set()
    surplus: set[str] = set()
    for place, scope_id in enumerate(scope_ids):
        with store.database.reading() as connection:
            if (scope := scope_by_id(connection, scope_id)) is None:
                continue
            share = room // (len(scope_ids) - place)
            seqs = list(range(scope.indexed_seq, 0, -(scope.indexed_seq // share + 1)))
            held, gone = _expected_ids(connection, scope_id, seqs)
        room -= len(seqs)
        found = store.vectors.chroma.get(shelf_of(scope.id, scope.large), [*held, *gone]).keys()
        compared += len(held)
        lost |= held - found
        surplus |= gone & found
    return _Comparison(compared, lost, surplus)


def _expected_ids(
    connection: Connection, scope_id: int, seqs: list[int]
) -> tuple[set[str], set[str]]:
    """What must be there and what must not. Of a long text, its first and last pieces."""
    present = (
        select(entries.c.seq, vectors.c.pieces)
        .outerjoin(vectors)
        .where(entries.c.scope_id == scope_id, entries.c.seq.in_(seqs))
    )
    pieces = {seq: count or 1 for seq, count in connection.execute(present)}
    ids = [vector_ids(scope_id, seq, count) for seq, count in pieces.items()]
    queued = select(stale_vectors.c.seq).where(stale_vectors.c.scope_id == scope_id)
    deleted = set(seqs) - pieces.keys() - set(connection.scalars(queued))
    return (
        {each[end] for each in ids for end in (0, -1)},
        {vector_ids(scope_id, seq, 1)[0] for seq in deleted},
    )
