"""Import what stands apart from sessions: keys, verdicts, documents and group entries."""

from datetime import datetime
from typing import Any

from sqlalchemy import Table, insert, select, update

from contextmode.memory.archive import records
from contextmode.memory.archive.batch import Batch, clash
from contextmode.memory.archive.reading import Item
from contextmode.memory.documents.records import find_document
from contextmode.memory.facts.credibility import stamp_verdicts
from contextmode.memory.facts.mirror import sync_prefix
from contextmode.memory.recall.entries import Entry, ScopeKind, advance, entry_row, find_scope
from contextmode.memory.storage.database import get_setting, put_setting
from contextmode.memory.storage.tables import api_keys, documents, group_entries, verdicts
from contextmode.retrieval.tokens import DEFAULT_ENCODING, counter_for


def add_key(batch: Batch, item: Item) -> bool:
    key: records.KeyRecord = item.record
    this = (api_keys.c.id == key.id) | (api_keys.c.digest == key.digest)
    stored = batch.connection.execute(select(api_keys).where(this)).first()
    if stored and stored._asdict() | {"revoked_at": key.revoked_at} != dict(key):
        raise clash(item, f"key {key.id!r} is stored with other content")
    if not batch.writes:
        return False
    if stored is None:
        batch.connection.execute(insert(api_keys), dict(key))
    elif key.revoked_at and not stored.revoked_at:  # never the other way round
        batch.connection.execute(update(api_keys).where(this).values(revoked_at=key.revoked_at))
    return stored is None


def add_owner(batch: Batch, item: Item) -> bool:
    user = item.record.user
    kind: ScopeKind = "subjects" if user is None else "user"
    known = find_scope(batch.connection, batch.tenant, kind, user or "")
    return known is None and batch.owner(user) is not None


def add_verdict(batch: Batch, item: Item) -> bool:
    verdict: records.VerdictRecord = item.record
    if (scope := batch.owner(verdict.user)) is None:
        return False
    place = {"scope_id": scope.id, "subject": verdict.subject or ""}
    place |= verdict.model_dump(include={"key", "source"})
    what = f"the verdict on {verdict.source!r} for {verdict.key!r}"
    if added := _add_row(batch, item, verdicts, place, {"right": verdict.right}, what):
        stamp_verdicts(batch.connection, batch.tenant)
    return added


def add_sync(batch: Batch, item: Item) -> bool:
    sync: records.SyncRecord = item.record
    if not batch.writes or (scope := batch.owner(sync.user)) is None:
        return False
    key = sync_prefix(scope) + sync.source
    stored = get_setting(batch.connection, key)
    if later := stored is None or datetime.fromisoformat(stored) < sync.at:
        put_setting(batch.connection, key, sync.at.isoformat())
    return later


def add_group_entry(batch: Batch, item: Item) -> bool:
    entry: records.GroupRecord = item.record
    place = {"tenant": batch.tenant, "group": entry.group, "key": entry.key}
    rest = entry.model_dump(include={"version", "by", "at", "conflict"})
    rest["removed"] = entry.value is None
    what = f"{entry.key!r} of group {entry.group!r}"
    return _add_row(batch, item, group_entries, place, {"value": entry.value}, what, **rest)


def _add_row(
    batch: Batch,
    item: Item,
    table: Table,
    place: dict[str, Any],
    content: dict[str, Any],
    what: str,
    **rest: Any,
) -> bool:
    found = select(*(table.c[name] for name in content)).filter_by(**place)
    stored = batch.connection.execute(found).first()
    if stored and stored._asdict() != content:
        raise clash(item, f"{what} is stored with another value")
    if new := stored is None and batch.writes:
        batch.connection.execute(
            insert(table), {"tenant": batch.tenant, **place, **content, **rest}
        )
    return new


def prepare_document(item: Item) -> None:
    """Pair each part's entry with its vector, before the transaction."""
    document: records.DocumentRecord = item.record
    count, paired = counter_for(DEFAULT_ENCODING).count, []
    for position, part in enumerate(item.parts):
        at = document.updated_at.timestamp()
        entry = Entry("passage", "", part.text, count(part.text), at, "document")
        entry.document = document.id
        if isinstance(part, records.PassageRecord):
            entry.key, entry.position = f"{document.id}#{position + 1}", position
            entry.speaker, entry.place = part.heading, part.place
        else:
            entry.kind, entry.key, entry.at = "change", part.id, part.at.timestamp()
        paired.append((entry_row(entry), part.vector))
    item.parts = paired


def add_document(batch: Batch, item: Item) -> bool:
    document: records.DocumentRecord = item.record
    if (scope := batch.scope(*document.scope_name)) is None:
        return False
    stored = find_document(batch.connection, scope, document.id)
    if stored and not (stored.digest == document.digest and document.are_stored_in(stored)):
        raise clash(item, f"document {document.id!r} is stored with other content")
    if stored or not batch.writes:
        return False
    own = {"label", "title", "updated_at", "passages", "folder", "digest"}
    row = document.columns | document.model_dump(include=own)
    row |= {"tenant": batch.tenant, "scope_id": scope.id, "key": document.id}
    row["outline"] = document.outline and document.outline.to_json()
    batch.connection.execute(insert(documents), row)
    for entry, vector in item.parts:
        batch.index(scope, entry, vector)
    if not item.parts:
        advance(batch.connection, scope, 1)  # so that caches still notice it
    return True
