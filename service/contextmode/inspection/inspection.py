"""What the inspector shows: `engine.inspection`. A page's `next` is the next one's `after`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from sqlalchemy import Connection

from contextmode.inspection.directory import (
    SessionLines,
    SessionSearch,
    UserLines,
    list_users,
    search_sessions,
)
from contextmode.inspection.library import (
    ChunkPage,
    Chunks,
    Collections,
    DocumentSearch,
    DocumentStatuses,
    NumberedPage,
    document_statuses,
    list_chunks,
    list_collections,
)
from contextmode.inspection.listing import NamePage
from contextmode.inspection.overview import (
    ACTIVE_MINUTES,
    Overview,
    Period,
    count_active,
    overview_of,
)
from contextmode.inspection.playground import Trial, TrialRequest, try_input
from contextmode.inspection.timeline import Stretch, Timeline, timeline_of
from contextmode.inspection.traces import (
    TraceDetail,
    Traces,
    TraceSearch,
    list_traces,
    trace_detail,
)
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

    def overview(self, *, hours: int = 24) -> Overview:
        """What is stored, and the prompts and tokens of each of the last hours."""
        self._store.recorder.flush()
        return self._read(overview_of, Period(hours=hours))

    def users(
        self,
        *,
        search: str | None = None,
        whole: bool = False,
        after: str | None = None,
        limit: int = PAGE,
    ) -> UserLines:
        """Those whose id holds `search`, or with `whole` is it, in the order of their ids."""
        page = NamePage(search=search, whole=whole, after=after, limit=limit)
        return self._read(list_users, page)

    def sessions(
        self,
        *,
        search: str | None = None,
        whole: bool = False,
        user: str | None = None,
        after: str | None = None,
        limit: int = PAGE,
    ) -> SessionLines:
        """Found as `users` are, the most recently created first."""
        page = SessionSearch(search=search, whole=whole, user=user, after=after, limit=limit)
        return self._read(search_sessions, page)

    def timeline(
        self, session: str, *, event: str | None = None, after: int | None = None, limit: int = PAGE
    ) -> Timeline:
        """A session's newest events, or those around `event`, with their summaries."""
        asked = Stretch(session=session, event=event, after=after, limit=limit)
        return self._read(timeline_of, asked)

    def traces(
        self, *, session: str | None = None, after: str | None = None, limit: int = PAGE
    ) -> Traces:
        """The figures of recent prompts, the newest first."""
        self._store.recorder.flush()
        page = TraceSearch(session=session, after=after, limit=limit)
        return self._read(list_traces, page)

    def trace(self, id: str) -> TraceDetail:
        """What one prompt held and left out."""
        self._store.recorder.flush()
        return self._read(trace_detail, checked_id("id", id))

    def collections(self, *, after: int = 0, limit: int = PAGE) -> Collections:
        """The shared ones, and then users' private ones."""
        return self._read(list_collections, NumberedPage(after=after, limit=limit))

    def documents(
        self,
        *,
        collection: str = DEFAULT_COLLECTION,
        user: str | None = None,
        search: str | None = None,
        after: str | None = None,
        limit: int = PAGE,
    ) -> DocumentStatuses:
        """Those whose id or title holds `search`, and how far each is indexed."""
        page = DocumentSearch(
            collection=collection, user=user, search=search, after=after, limit=limit
        )
        return self._read(document_statuses, page)

    def chunks(
        self,
        id: str,
        *,
        collection: str = DEFAULT_COLLECTION,
        user: str | None = None,
        after: int = 0,
        limit: int = PAGE,
    ) -> Chunks:
        """A document's passages, in order."""
        page = ChunkPage(id=id, collection=collection, user=user, after=after, limit=limit)
        return self._read(list_chunks, page)

    def policies(self) -> list[NamedPolicy]:
        """The configured ones."""
        names = dict.fromkeys(["default", *sorted(self._settings.policies)])
        named = ((name, self._policies.resolve(name)) for name in names)
        return [NamedPolicy(name, policy.mode, policy.budget) for name, policy in named]

    def playground(self, /, input: Any = None, **options: Any) -> Trial:
        """The prompt for a `user`, `session`, `policy` and `mode`. It stores nothing."""
        asked = TrialRequest.of(input=input, **options)
        return try_input(self._store, self._policies, self._settings.tenant, asked)

    def metrics(self) -> str:
        """The tenant's measures in Prometheus's text format."""
        tenant = self._settings.tenant
        with self._store.database.reading() as connection:
            active = count_active(connection, tenant)
        waiting, failed, parked = self._store.workers.counts(tenant)
        opened = f"Open sessions that were active in the last {ACTIVE_MINUTES} minutes"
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
