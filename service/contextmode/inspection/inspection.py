"""What the inspector shows: `engine.inspection`. A page's `next` is the next one's `after`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from sqlalchemy import Connection

from contextmode import inspection as parts
from contextmode.memory.documents.records import DEFAULT_COLLECTION
from contextmode.memory.store import Store
from contextmode.memory.validation import checked_id
from contextmode.policies import Policies
from contextmode.settings import Settings

PAGE = 50

Asked = TypeVar("Asked")
Found = TypeVar("Found")


@dataclass(frozen=True, slots=True)
class NamedPolicy:
    name: str
    mode: str
    budget: int


class Inspection:
    def __init__(self, store: Store, policies: Policies, settings: Settings) -> None:
        self._store = store
        self._policies = policies
        self._settings = settings

    def overview(self, *, hours: int = 24) -> parts.overview.Overview:
        """What is stored, and the prompts and tokens of each of the last hours."""
        self._store.recorder.flush()
        return self._read(parts.overview.overview_of, parts.overview.Period(hours=hours))

    def users(
        self,
        *,
        search: str | None = None,
        whole: bool = False,
        after: str | None = None,
        limit: int = PAGE,
    ) -> parts.directory.UserLines:
        """Those whose id holds `search`, or with `whole` is it, in the order of their ids."""
        page = parts.listing.NamePage(search=search, whole=whole, after=after, limit=limit)
        return self._read(parts.directory.list_users, page)

    def sessions(
        self,
        *,
        search: str | None = None,
        whole: bool = False,
        user: str | None = None,
        after: str | None = None,
        limit: int = PAGE,
    ) -> parts.directory.SessionLines:
        """Found as `users` are, the most recently created first."""
        page = parts.directory.SessionSearch(
            search=search, whole=whole, user=user, after=after, limit=limit
        )
        return self._read(parts.directory.search_sessions, page)

    def timeline(
        self, session: str, *, event: str | None = None, after: int | None = None, limit: int = PAGE
    ) -> parts.timeline.Timeline:
        """A session's newest events, or those around `event`, with their summaries."""
        asked = parts.timeline.Stretch(session=session, event=event, after=after, limit=limit)
        return self._read(parts.timeline.timeline_of, asked)

    def traces(
        self, *, session: str | None = None, after: str | None = None, limit: int = PAGE
    ) -> parts.traces.Traces:
        """The figures of recent prompts, the newest first."""
        self._store.recorder.flush()
        page = parts.traces.TraceSearch(session=session, after=after, limit=limit)
        return self._read(parts.traces.list_traces, page)

    def trace(self, id: str) -> parts.traces.TraceDetail:
        """What one prompt held and left out."""
        self._store.recorder.flush()
        detail = partial(parts.traces.trace_detail, masker=self._store.masker)
        return self._read(detail, checked_id("id", id))

    def collections(self, *, after: int = 0, limit: int = PAGE) -> parts.library.Collections:
        """The shared ones, and then users' private ones."""
        return self._read(
            parts.library.list_collections, parts.library.NumberedPage(after=after, limit=limit)
        )

    def documents(
        self,
        *,
        collection: str = DEFAULT_COLLECTION,
        user: str | None = None,
        search: str | None = None,
        after: str | None = None,
        limit: int = PAGE,
    ) -> parts.library.DocumentStatuses:
        """Those whose id or title holds `search`, and how far each is indexed."""
        page = parts.library.DocumentSearch(
            collection=collection, user=user, search=search, after=after, limit=limit
        )
        return self._read(parts.library.document_statuses, page)

    def chunks(
        self,
        id: str,
        *,
        collection: str = DEFAULT_COLLECTION,
        user: str | None = None,
        after: int = 0,
        limit: int = PAGE,
    ) -> parts.library.Chunks:
        """A document's passages, in order."""
        page = parts.library.ChunkPage(
            id=id, collection=collection, user=user, after=after, limit=limit
        )
        return self._read(parts.library.list_chunks, page)

    def policies(self) -> list[NamedPolicy]:
        """The configured ones."""
        names = dict.fromkeys(["default", *sorted(self._settings.policies)])
        named = ((name, self._policies.resolve(name)) for name in names)
        return [NamedPolicy(name, policy.mode, policy.budget) for name, policy in named]

    def playground(self, /, input: Any = None, **options: Any) -> parts.playground.Trial:
        """The prompt for a `user`, `session`, `policy` and `mode`. It stores nothing."""
        asked = parts.playground.TrialRequest.of(input=input, **options)
        return parts.playground.try_input(self._store, self._policies, self._settings.tenant, asked)

    def metrics(self) -> str:
        """The tenant's measures in Prometheus's text format."""
        tenant = self._settings.tenant
        with self._store.database.reading() as connection:
            active = parts.overview.count_active(connection, tenant)
        waiting, failed, parked = self._store.workers.counts(tenant)
        opened = (
            f"Open sessions that were active in the last {parts.overview.ACTIVE_MINUTES} minutes"
        )
        gauges = {
            "active_sessions": (opened, active),
            "job_backlog": ("Background jobs that wait their turn", waiting),
            "job_failures": ("Jobs that failed when last tried", failed),
            "jobs_parked": ("Failed jobs that are now tried only once a day", parked),
        }
        return self._store.recorder.exposition(tenant, gauges)

    def _read(self, find: Callable[[Connection, str, Asked], Found], asked: Asked) -> Found:
        with self._store.database.reading() as connection:
            return find(connection, self._settings.tenant, asked)
