"""Routes of `engine.inspection`. Ids go in the query: a browser would resolve `..` in a path."""

from dataclasses import dataclass
from typing import Annotated

from litestar import Router, get, post
from litestar.params import Parameter
from litestar.types import ControllerRouterHandler

from contextmode.api import pages
from contextmode.api.access import READS
from contextmode.api.threads import POOL
from contextmode.engine import Engine
from contextmode.inspection.directory import SessionLines, UserLines
from contextmode.inspection.inspection import PAGE, NamedPolicy
from contextmode.inspection.library import Chunks, Collections, DocumentStatuses
from contextmode.inspection.overview import Overview
from contextmode.inspection.playground import Trial, TrialRequest
from contextmode.inspection.timeline import Timeline
from contextmode.inspection.traces import TraceDetail, Traces

AfterId = Annotated[str | None, Parameter(query="next")]
AfterNumber = Annotated[int, Parameter(query="next")]


@dataclass(frozen=True)
class NamedPolicies:
    policies: list[NamedPolicy]


@get("/overview", sync_to_thread=True, opt={POOL: "long"})
def overview(engine: Engine, hours: int = 24) -> Overview:
    """What is stored, and the prompts and tokens of each of the last hours."""
    return engine.inspection.overview(hours=hours)


@get("/users", sync_to_thread=True)
def users(
    engine: Engine,
    search: str | None = None,
    whole: bool = False,
    after: AfterId = None,
    limit: int = PAGE,
) -> UserLines:
    """Users whose id holds `search`, or with `whole` is it."""
    return engine.inspection.users(search=search, whole=whole, after=after, limit=limit)


@get("/sessions", sync_to_thread=True)
def sessions(
    engine: Engine,
    search: str | None = None,
    whole: bool = False,
    user: str | None = None,
    after: AfterId = None,
    limit: int = PAGE,
) -> SessionLines:
    """Sessions, found as users are, the most recently created first."""
    return engine.inspection.sessions(
        search=search, whole=whole, user=user, after=after, limit=limit
    )


@get("/timeline", sync_to_thread=True)
def timeline(
    engine: Engine,
    session: str,
    event: str | None = None,
    after: Annotated[int | None, Parameter(query="next")] = None,
    limit: int = PAGE,
) -> Timeline:
    """A session's newest events, or those around `event`, with their summaries."""
    return engine.inspection.timeline(session, event=event, after=after, limit=limit)


@get("/traces", sync_to_thread=True)
def traces(
    engine: Engine, session: str | None = None, after: AfterId = None, limit: int = PAGE
) -> Traces:
    """The figures of recent prompts, the newest first."""
    return engine.inspection.traces(session=session, after=after, limit=limit)


@get("/trace", sync_to_thread=True)
def trace(engine: Engine, id: str) -> TraceDetail:
    """What one prompt held and left out."""
    return engine.inspection.trace(id)


@get("/collections", sync_to_thread=True)
def collections(engine: Engine, after: AfterNumber = 0, limit: int = PAGE) -> Collections:
    """Shared collections, and then users' private ones."""
    return engine.inspection.collections(after=after, limit=limit)


@get("/documents", sync_to_thread=True)
def documents(
    engine: Engine,
    collection: str = "default",
    user: str | None = None,
    search: str | None = None,
    after: AfterId = None,
    limit: int = PAGE,
) -> DocumentStatuses:
    """Documents whose id or title holds `search`, and how far each is indexed."""
    return engine.inspection.documents(
        collection=collection, user=user, search=search, after=after, limit=limit
    )


@get("/chunks", sync_to_thread=True)
def chunks(
    engine: Engine,
    id: str,
    collection: str = "default",
    user: str | None = None,
    after: AfterNumber = 0,
    limit: int = PAGE,
) -> Chunks:
    """A document's passages, in order."""
    return engine.inspection.chunks(id, collection=collection, user=user, after=after, limit=limit)


@get("/policies", sync_to_thread=False)
def policies(engine: Engine) -> NamedPolicies:
    """The configured policies."""
    return NamedPolicies(engine.inspection.policies())


@post("/playground", status_code=200, sync_to_thread=True, opt={READS: True})
def playground(engine: Engine, data: TrialRequest) -> Trial:
    """The prompt for an input under another policy, mode or budget. It stores nothing."""
    return engine.inspection.playground(**dict(data))


@get("/metrics", media_type="text/plain; version=0.0.4", sync_to_thread=True, tags=["inspection"])
def metrics(engine: Engine) -> str:
    """The tenant's measures, for Prometheus."""
    return engine.inspection.metrics()


_HANDLERS = [
    overview, users, sessions, timeline, traces, trace, collections, documents, chunks, policies,
    playground,
]  # fmt: skip
routes: list[ControllerRouterHandler] = [
    Router("/v1/inspect", route_handlers=_HANDLERS, tags=["inspection"]),
    metrics,
    pages.router,
]
