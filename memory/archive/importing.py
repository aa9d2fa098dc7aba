"""Import an export: check all of it against the store, then add it in short transactions."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any

from contextmode.memory.archive import belongings, conversations, records
from contextmode.memory.archive.batch import Batch, Import
from contextmode.memory.archive.reading import Item, Seen, on_line, read_header, read_items
from contextmode.memory.archive.secrets import ExportedSecrets
from contextmode.memory.store import Store
from contextmode.retrieval.errors import InvalidInputError, LimitError
from contextmode.retrieval.tokens import TokenCounter

_BATCH_RECORDS = 200
_BATCH_CHARS = 500_000
_MAX_MISSING_EVENTS = 1_000_000

Progress = Callable[[int, int], None]
_Step = Callable[[Batch, Sequence[Item]], int]  # returns how many were new


def _each(add: Callable[[Batch, Item], bool]) -> _Step:
    return lambda batch, items: sum(add(batch, item) for item in items)


_STEPS: dict[type, _Step] = {
    records.KeyRecord: _each(belongings.add_key),
    records.OwnerRecord: _each(belongings.add_owner),
    records.SessionRecord: conversations.add_sessions,
    records.EventRecord: conversations.add_timeline,
    records.FactRecord: conversations.add_timeline,
    records.SummaryRecord: conversations.add_timeline,
    records.VerdictRecord: _each(belongings.add_verdict),
    records.SyncRecord: _each(belongings.add_sync),
    records.DocumentRecord: _each(belongings.add_document),
    records.GroupRecord: _each(belongings.add_group_entry),
}


@dataclass(frozen=True, slots=True)
class Terms:
    """What the caller lets a file do."""

    tenant: str | None  # where it all goes; with None, each tenant keeps its name, and keys count
    remote: bool  # the file is from someone who shares the store with others
    policy: Callable[[Any], tuple[str | None, TokenCounter]]


class Importer:
    def __init__(self, store: Store, file: IO[bytes], terms: Terms, own_tenant: str) -> None:
        self.added = self.unchanged = self.skipped = 0
        self._store = store
        self._file = file
        self._terms = terms
        self._own_tenant = own_tenant
        self._header = header = read_header(file)
        self._several = len(header.tenants or ()) > 1
        if self._several and terms.tenant not in (None, *(header.tenants or ())):
            raise InvalidInputError(f"holds several tenants, and {terms.tenant!r} is not one")
        usable = not terms.remote and header.model == store.encoder.identity
        self._model = header.model if usable else None

    def run(self, progress: Progress) -> None:
        with closing(Seen()) as matched:
            secrets, is_old = ExportedSecrets(self._store.masker), self._header.version == 1
            run = Import(
                self._store.fields, secrets, self._terms.policy, self._model, matched, is_old
            )
            total = self._check(run)
            for tenant, items in self._batches(run):
                self._store_batch(run, tenant, items)
                progress(self.added + self.unchanged, total)
        for start in range(0, len(run.unfinished), _BATCH_RECORDS):
            with self._store.database.writing() as connection:
                for session in run.unfinished[start : start + _BATCH_RECORDS]:
                    conversations.resume_upkeep(connection, *session)
        self._store.workers.wake()

    def _check(self, run: Import) -> int:
        total = missing = 0
        for tenant, items in self._batches(run):
            with self._store.database.reading() as connection:
                _step_of(items[0])(Batch(connection, tenant, run, writes=False), items)
            for item in items:
                run.secrets.read(tenant, item.record)
            total += len(items)
            missing += sum(_positions_to_visit(item.record) for item in items)
        # Upkeep visits each position, so one line could keep it from other tenants for hours.
        if self._terms.remote and missing > _MAX_MISSING_EVENTS:
            raise LimitError(f"length: the sessions lack over {_MAX_MISSING_EVENTS:,} events")
        return total

    def _store_batch(self, run: Import, tenant: str, items: list[Item]) -> None:
        step, count = _step_of(items[0]), len(items)
        for item in items:
            item.record = run.secrets.masked(tenant, item.record)
        items = [item for item in items if item.record is not None]
        conversations.prepare_timeline(run, tenant, items)
        for item in items:
            if isinstance(item.record, records.DocumentRecord):
                belongings.prepare_document(item)
        with self._store.database.writing() as connection:
            batch = Batch(connection, tenant, run, writes=True)
            added = step(batch, items)
            batch.flush()
        if step is _STEPS[records.VerdictRecord]:
            self._store.reputations.changed(tenant)
        self.added += added
        self.unchanged += count - added

    def _batches(self, run: Import) -> Iterator[tuple[str, list[Item]]]:
        """Runs of records that are one tenant's, and are stored by the same step."""
        self.skipped = size = 0
        items: list[Item] = []
        for item in read_items(self._file, self._header, self._store.masked):
            if not self._is_wanted(item):
                self.skipped += 1
                continue
            with on_line(item.line):
                self._admit(run, item)
            if items and (
                len(items) == _BATCH_RECORDS
                or size + item.size > _BATCH_CHARS
                or (item.tenant, _step_of(item)) != (items[0].tenant, _step_of(items[0]))
            ):
                yield self._tenant_of(items[0]), items
                items, size = [], 0
            items.append(item)
            size += item.size
        if items:
            yield self._tenant_of(items[0]), items

    def _is_wanted(self, item: Item) -> bool:
        if isinstance(item.record, records.OverwrittenRecord):
            return False
        if self._terms.tenant is None:
            return True
        foreign = self._several and item.tenant != self._terms.tenant
        return not foreign and not isinstance(item.record, records.KeyRecord)

    def _tenant_of(self, item: Item) -> str:
        return self._terms.tenant or item.tenant or self._own_tenant

    def _admit(self, run: Import, item: Item) -> None:
        """The checks that need this store's settings and model."""
        if isinstance(session := item.record, records.SessionRecord):
            run.policies[self._tenant_of(item), session.id] = run.policy(session.policy)
        for record in (item.record, *item.parts) if self._model else ():
            vector = record.__dict__.get("vector")
            if vector and len(vector.data) != vector.pieces * self._vector_bytes:
                raise InvalidInputError("vector: does not have the size of this model's")

    @cached_property
    def _vector_bytes(self) -> int:
        """One of another size would spoil a Chroma collection that other scopes share."""
        self._store.encoder.wait()
        return int(self._store.encoder.embed_texts(["size"])[0][0].nbytes)


def _positions_to_visit(record: object) -> int:
    """Summed over a file, those that are still to be summarised or read, less the events."""
    if isinstance(record, records.SessionRecord):
        return record.length - min(record.progress.summarised, record.progress.extracted)
    return -isinstance(record, records.EventRecord)


def _step_of(item: Item) -> _Step:
    return _STEPS[type(item.record)]
