"""Collections, how far their documents are indexed, and the chunks that each was cut into."""

import json
from dataclasses import dataclass

from sqlalchemy import Connection, func, or_, select

from contextmode.errors import NotFoundError
from contextmode.inspection.listing import Page, paged
from contextmode.memory.documents.records import Document, Shelving, as_document, find_document
from contextmode.memory.recall.entries import find_scope
from contextmode.memory.storage.tables import documents, entries, scopes
from contextmode.memory.validation import Count, Id, LongId
from contextmode.retrieval.files.passages import as_cited


class NumberedPage(Page):
    after: Count


class DocumentSearch(Shelving, Page):
    search: Id | None
    after: LongId | None


class ChunkPage(Shelving, NumberedPage):
    id: LongId


@dataclass(frozen=True, slots=True)
class Collection:
    name: str
    user: str | None  # whose private documents these are
    documents: int


@dataclass(frozen=True, slots=True)
class Collections:
    collections: list[Collection]
    next: int | None


@dataclass(frozen=True, slots=True)
class DocumentStatus:
    document: Document
    unindexed: int  # passages that are found by keyword only, until they have their vectors


@dataclass(frozen=True, slots=True)
class DocumentStatuses:
    documents: list[DocumentStatus]
    next: str | None


@dataclass(frozen=True, slots=True)
class Chunk:
    id: str
    number: int
    heading: str | None
    place: str | None
    tokens: int
    indexed: bool
    text: str


@dataclass(frozen=True, slots=True)
class Chunks:
    document: Document
    chunks: list[Chunk]
    next: int | None


def list_collections(connection: Connection, tenant: str, page: NumberedPage) -> Collections:
    held = select(func.count()).where(documents.c.scope_id == scopes.c.id).scalar_subquery()
    found = select(scopes.c.id, scopes.c.kind, scopes.c.name, held).where(
        scopes.c.tenant == tenant, scopes.c.kind.in_(["collection", "private"])
    )
    shared_first = found.order_by(scopes.c.kind, scopes.c.name)
    rows = connection.execute(shared_first.offset(page.after).limit(page.limit + 1)).all()
    rows, next = paged(rows, page.limit, lambda _: page.after + page.limit)
    listed = []
    for _, kind, name, count in rows:
        user, collection = json.loads(name) if kind == "private" else (None, name)
        listed.append(Collection(collection, user, count))
    return Collections(listed, next)


def document_statuses(
    connection: Connection, tenant: str, page: DocumentSearch
) -> DocumentStatuses:
    if (scope := find_scope(connection, tenant, *page.scope_name)) is None:
        return DocumentStatuses([], None)
    own = documents.c
    waiting = select(func.count()).where(
        entries.c.scope_id == scope.id,
        entries.c.document == own.key,
        entries.c.kind == "passage",
        entries.c.seq > scope.indexed_seq,
    )
    found = select(documents, waiting.scalar_subquery().label("unindexed")).where(
        own.scope_id == scope.id, own.key > (page.after or "")
    )
    if page.search:
        named = (each.icontains(page.search, autoescape=True) for each in (own.key, own.title))
        found = found.where(or_(*named))
    rows = connection.execute(found.order_by(own.key).limit(page.limit + 1))
    statuses = [DocumentStatus(as_document(row, page), row.unindexed) for row in rows]
    return DocumentStatuses(*paged(statuses, page.limit, lambda each: each.document.id))


def list_chunks(connection: Connection, tenant: str, page: ChunkPage) -> Chunks:
    scope = find_scope(connection, tenant, *page.scope_name)
    if scope is None or (stored := find_document(connection, scope, page.id)) is None:
        raise NotFoundError(f"id: there is no document {page.id!r} in {page.collection!r}")
    found = select(entries).filter_by(scope_id=scope.id, document=page.id, kind="passage")
    found = found.where(entries.c.position >= page.after).order_by(entries.c.position)
    chunks = [
        Chunk(
            row.key, row.position + 1, row.speaker, as_cited(row.place), row.tokens,
            row.seq <= scope.indexed_seq, row.text,
        )
        for row in connection.execute(found.limit(page.limit + 1))
    ]  # fmt: skip
    return Chunks(as_document(stored, page), *paged(chunks, page.limit, lambda each: each.number))
