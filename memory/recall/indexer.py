"""Keep Chroma in step with SQL: embed what is new, and put back what was lost."""

import time
from collections.abc import Callable, Sequence

import numpy as np
from sqlalchemy import (
    ColumnElement,
    Connection,
    case,
    delete,
    func,
    insert,
    literal,
    select,
    update,
)

from contextmode.memory.recall.entries import INDEX_JOB, Scope, scope_by_id
from contextmode.memory.storage.database import AnyRow, Database
from contextmode.memory.storage.tables import entries, jobs, scopes, stale_vectors, vectors
from contextmode.retrieval.chroma import ChromaIndex, Shelf
from contextmode.retrieval.encoder.loader import Encoder
from contextmode.retrieval.encoder.spec import Vectors

_SCOPES_PER_SHELF = 64  # Chroma loads a whole shelf for its first reader; a change needs a rebuild
# One step of a job: long enough to pay for its commits, short enough for others to get a turn.
_STEP_ENTRIES = 2000
_STEP_TOKENS = 8000


def of_model(model: str | ColumnElement[str]) -> ColumnElement[bool]:
    """Joins an entry to its vectors, unless another model made them."""
    return (vectors.c.entry_id == entries.c.id) & (vectors.c.model == model)


def shelf_of(scope_id: int, large: bool) -> Shelf:
    if large:
        return Shelf(f"scope-{scope_id}", searched=True)
    return Shelf(f"shared-{scope_id // _SCOPES_PER_SHELF}", searched=False)


def vector_ids(scope_id: int, seq: int, pieces: int) -> list[str]:
    return [f"{scope_id}:{seq}:{piece}" for piece in range(pieces)]


def seq_of(vector_id: str) -> int:
    return int(vector_id.split(":")[1])


def indexed_ids(connection: Connection, scope: Scope, after_seq: int) -> list[str]:
    """The ids that Chroma should hold for the scope's entries after `after_seq`."""
    pieces = select(entries.c.seq, vectors.c.pieces).join(vectors).order_by(entries.c.seq)
    within = entries.c.seq.between(after_seq + 1, scope.indexed_seq)
    rows = connection.execute(pieces.where(entries.c.scope_id == scope.id, within)).all()
    return [vector_id for seq, count in rows for vector_id in vector_ids(scope.id, seq, count)]


def count_unindexed(connection: Connection) -> int:
    waiting = select(jobs.c.subject).where(jobs.c.kind == INDEX_JOB)
    behind = select(func.sum(scopes.c.seq - scopes.c.indexed_seq)).where(scopes.c.id.in_(waiting))
    return connection.scalar(behind) or 0


def schedule_rebuild(connection: Connection, *which: ColumnElement[bool]) -> None:
    """Have the scopes (all, by default) indexed again from their first entry."""
    subjects = select(scopes.c.id).where(*which)
    connection.execute(delete(jobs).where(jobs.c.kind == INDEX_JOB, jobs.c.subject.in_(subjects)))
    wanted = select(scopes.c.tenant, literal(INDEX_JOB), scopes.c.id, literal(time.time()))
    columns = ["tenant", "kind", "subject", "due"]
    connection.execute(insert(jobs).from_select(columns, wanted.where(scopes.c.seq > 0, *which)))
    reached = case(
        (scopes.c.indexed_seq > scopes.c.rebuild_seq, scopes.c.indexed_seq),
        else_=scopes.c.rebuild_seq,
    )
    connection.execute(update(scopes).where(*which).values(indexed_seq=0, rebuild_seq=reached))


def stored_copies(
    connection: Connection, scope: Scope, after_seq: int, model: str
) -> tuple[dict[str, Vectors], int]:
    """SQL's copies of what Chroma has lost, by id, and the entry up to which none is missing."""
    copies = (
        select(entries.c.seq, vectors.c.pieces, vectors.c.data)
        .outerjoin_from(entries, vectors, of_model(model))
        .where(entries.c.scope_id == scope.id)
        .where(entries.c.seq.between(after_seq + 1, scope.rebuild_seq))
    )
    found: dict[str, Vectors] = {}
    for row in connection.execute(copies.order_by(entries.c.seq)).all():
        if row.data is None:
            return found, row.seq - 1
        found.update(zip(vector_ids(scope.id, row.seq, row.pieces), _block(row), strict=True))
    return found, scope.rebuild_seq


class Indexer:
    def __init__(
        self,
        database: Database,
        encoder: Encoder,
        chroma: ChromaIndex,
        exact_limit: int,
        embedded: Callable[[Connection, str, set[str]], None],
    ) -> None:
        """`embedded` is told, in the same transaction, which sessions' turns now have vectors."""
        self._embedded = embedded
        self._database = database
        self._encoder = encoder
        self._chroma = chroma
        self._exact_limit = exact_limit

    def step(self, scope_id: int) -> float | None:
        """The job: index the scope's next entries. Repeating a step after a crash does no harm."""
        with self._database.reading() as connection:
            scope = scope_by_id(connection, scope_id)
            its_own = select(stale_vectors).where(stale_vectors.c.scope_id == scope_id)
            stale = connection.execute(its_own.limit(_STEP_ENTRIES)).all()
            model = self._encoder.identity
            rows = _next_rows(connection, scope, scope.indexed_seq, model) if scope else []
        if scope is None:
            return self._clear_after(scope_id, stale)
        made = self._embed([row for row in rows if row.data is None])
        self._put(scope, rows, made)
        # After the new are in: emptying a collection first leaves many unreachable.
        self._delete(shelf_of(scope.id, scope.large), stale)
        reached = rows[-1].seq if rows else scope.seq
        with self._database.writing(scope.id) as connection:
            _keep_copies(connection, scope, rows, made, model)
            unmoved = (scopes.c.id == scope.id, scopes.c.indexed_seq == scope.indexed_seq)
            connection.execute(update(scopes).where(*unmoved).values(indexed_seq=reached))
            self._embedded(
                connection,
                scope.tenant,
                {row.session for row in rows if row.id in made and row.kind == "turn"},
            )
        if reached < scope.seq or len(stale) == _STEP_ENTRIES:
            return time.time()
        if not scope.large and self._count_vectors(scope) > self._exact_limit:
            self._move_to_own_shelf(scope._replace(indexed_seq=reached))
        return None

    def _clear_after(self, scope_id: int, stale: Sequence[AnyRow]) -> float | None:
        """The scope was erased, or merged into another."""
        self._chroma.drop(shelf_of(scope_id, large=True))
        self._delete(shelf_of(scope_id, large=False), stale)
        return time.time() if len(stale) == _STEP_ENTRIES else None

    def _delete(self, shelf: Shelf, stale: Sequence[AnyRow]) -> None:
        if stale:
            ids = [each for row in stale for each in vector_ids(row.scope_id, row.seq, row.pieces)]
            self._chroma.delete(shelf, ids)
            with self._database.bookkeeping() as connection:
                done = stale_vectors.c.id.in_(row.id for row in stale)
                connection.execute(delete(stale_vectors).where(done))

    def _embed(self, rows: Sequence[AnyRow]) -> dict[int, Vectors]:
        if not rows:
            return {}
        self._encoder.wait()
        # With the speaker's name, "What did Ana buy?" lies close to her "I bought a lamp".
        texts = [f"{row.speaker}: {row.text}" if row.speaker else row.text for row in rows]
        return dict(zip((row.id for row in rows), self._encoder.embed_texts(texts), strict=True))

    def _put(self, scope: Scope, rows: Sequence[AnyRow], made: dict[int, Vectors]) -> None:
        ids, blocks = [], []
        for row in rows:
            block = made[row.id] if row.id in made else _block(row)
            ids += vector_ids(scope.id, row.seq, len(block))
            blocks.append(block)
        if ids:
            self._chroma.put(shelf_of(scope.id, scope.large), ids, np.concatenate(blocks))

    def _count_vectors(self, scope: Scope) -> int:
        total = select(func.sum(vectors.c.pieces)).join_from(entries, vectors)
        with self._database.reading() as connection:
            return connection.scalar(total.where(entries.c.scope_id == scope.id)) or 0

    def _move_to_own_shelf(self, scope: Scope) -> None:
        """Copy, switch and only then delete, so that searches never find the shelf half filled."""
        moved, seq = scope._replace(large=True, seq=scope.indexed_seq), 0
        while True:
            with self._database.reading() as connection:
                rows = _next_rows(connection, moved, seq, self._encoder.identity)
            if not rows:
                break
            self._put(moved, rows, {})
            seq = rows[-1].seq
        with self._database.writing(scope.id) as connection:
            switch = update(scopes).where(scopes.c.id == scope.id)
            connection.execute(switch.values(large=True, epoch=scopes.c.epoch + 1))
            left_behind = indexed_ids(connection, scope, 0)
        self._chroma.delete(shelf_of(scope.id, scope.large), left_behind)


def _block(copy: AnyRow) -> Vectors:
    return np.frombuffer(copy.data, "<f4").reshape(copy.pieces, -1)


def _next_rows(connection: Connection, scope: Scope, after_seq: int, model: str) -> list[AnyRow]:
    columns = [
        entries.c[name] for name in ("id", "seq", "kind", "session", "speaker", "text", "tokens")
    ]
    statement = (
        select(*columns, vectors.c.pieces, vectors.c.data)
        .outerjoin_from(entries, vectors, of_model(model))
        .where(entries.c.scope_id == scope.id, entries.c.seq.between(after_seq + 1, scope.seq))
        .order_by(entries.c.seq)
        .limit(_STEP_ENTRIES)
    )
    rows, tokens, pieces = [], 0, 0
    with connection.execute(statement) as result:
        for row in result:
            rows.append(row)
            tokens += row.tokens if row.data is None else 0
            pieces += row.pieces or 0
            if tokens >= _STEP_TOKENS or pieces >= _STEP_ENTRIES:
                break
    return rows


def _keep_copies(
    connection: Connection,
    scope: Scope,
    rows: Sequence[AnyRow],
    made: dict[int, Vectors],
    model: str,
) -> None:
    """An entry may have gone or moved since the step began, which leaves its new vectors stale."""
    if not made:
        return
    here = select(entries.c.id).where(entries.c.id.in_(made), entries.c.scope_id == scope.id)
    present = set(connection.scalars(here))
    connection.execute(delete(vectors).where(vectors.c.entry_id.in_(present)))
    copies, stale = [], []
    for row in rows:
        if (block := made.get(row.id)) is not None:
            shared = {"tenant": scope.tenant, "pieces": len(block)}
            if row.id in present:
                copies.append(
                    shared
                    | {"entry_id": row.id, "model": model, "data": block.astype("<f4").tobytes()}
                )
            else:
                stale.append(shared | {"scope_id": scope.id, "seq": row.seq})
    for table, added in (vectors, copies), (stale_vectors, stale):
        if added:
            connection.execute(insert(table), added)
