"""Search a user's memory, a collection of documents, or both."""

import heapq
from dataclasses import replace
from datetime import UTC, datetime
from itertools import islice

from contextmode.context import Hit
from contextmode.memory.documents.finder import Sought
from contextmode.memory.documents.records import DEFAULT_COLLECTION, visible_scopes
from contextmode.memory.recall.entries import find_scope
from contextmode.memory.recall.query import Query
from contextmode.memory.store import Store
from contextmode.memory.validation import Checked, Filter, Id, LocalTime, PageSize, Text
from contextmode.retrieval.files.passages import as_cited


class SearchRequest(Checked):
    query: Text
    user: Id | None = None
    collection: Id | None = None
    memory: bool = True  # off, `user` only adds that user's private documents
    filter: Filter | None = None
    limit: PageSize = 10
    at: LocalTime | None = None


def search(store: Store, tenant: str, asked: SearchRequest) -> list[Hit]:
    owner = asked.user if asked.memory else None
    names = [asked.collection or DEFAULT_COLLECTION] if asked.collection or not owner else []
    with store.database.reading() as connection:
        memory = find_scope(connection, tenant, "user", owner) if owner else None
        collections = (
            visible_scopes(connection, tenant, names, asked.user).collections if names else []
        )
    query, now = Query(asked.query, store.encoder), asked.at or datetime.now(UTC)
    remembered = [
        (
            found.relevance,
            Hit(e.key, e.kind, e.text, found.score, e.session, None, e.source, e.time),
        )
        for found in (store.recaller.search(memory, query, now, asked.limit) if memory else ())
        for e in [found.entry]
    ]
    retrieved = [
        (
            each.relevance,
            Hit(
                e.key,
                e.kind,
                e.text,
                each.score,
                None,
                e.document,
                each.document.source,
                e.time,
                as_cited(e.place),
            ),
        )
        for each in store.finder.search(collections, query, Sought(asked.filter, now, asked.limit))
        for e in each.entries
    ]
    merged = heapq.merge(remembered, retrieved, key=lambda pair: -pair[0])
    hits = [hit for _, hit in islice(merged, asked.limit)]
    # A score serves only to order, so it follows the order where merging or recency changed that.
    scores = sorted((hit.score for hit in hits), reverse=True)
    return [
        hit if hit.score == score else replace(hit, score=score)
        for hit, score in zip(hits, scores, strict=True)
    ]
