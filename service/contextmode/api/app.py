"""The ASGI application over an engine."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from litestar import Litestar, get, post
from litestar.di import Provide
from litestar.types import ASGIApp

from contextmode.api import (
    agents,
    archive,
    doctor,
    documents,
    erasure,
    facts,
    inspection,
    jobs,
    problems,
    proxy,
    sessions,
)
from contextmode.api.access import (
    PUBLIC,
    READS,
    AnyRequest,
    Gate,
    engine_of,
    show_access,
    unavailable,
)
from contextmode.api.edge import LenientRequest, refuse_unknown_query, routed_undecoded
from contextmode.api.reference import openapi_config
from contextmode.api.threads import POOL, HandlerThreads
from contextmode.context import Hit
from contextmode.engine import Engine, Health
from contextmode.errors import UnavailableError
from contextmode.memory.summaries.audit import AuditedSummary
from contextmode.memory.validation import MAX_REQUEST_BYTES
from contextmode.planning import Plan, PlanRequest
from contextmode.retrieval.tokens import counter_for
from contextmode.searching import SearchRequest


@dataclass(frozen=True)
class Hits:
    hits: list[Hit]


@dataclass(frozen=True)
class Audit:
    summaries: list[AuditedSummary]


@post("/v1/search", status_code=200, sync_to_thread=True, opt={READS: True})
def search(engine: Engine, data: SearchRequest) -> Hits:
    """Search a user's memory, a collection of documents, or both."""
    return Hits(engine.search(**dict(data)))


@get("/v1/audit", sync_to_thread=True, opt={POOL: "long"})
def audit(engine: Engine, session: str | None = None, limit: int = 10) -> Audit:
    """Sample summaries beside their sources, with the entities that they lost."""
    return Audit(engine.audit(session=session, limit=limit))


@post("/v1/plan", status_code=200, sync_to_thread=True, opt={READS: True, POOL: "long"})
def plan(engine: Engine, data: PlanRequest) -> Plan:
    """The context window needed, from given figures or from the stored sessions."""
    return engine.plan(**dict(data))


@get("/healthz", sync_to_thread=True, opt={PUBLIC: True, POOL: "health"})
def health(engine: Engine) -> Health:
    """200 while requests can be served, even if degraded; 503 without the database."""
    try:
        return engine.health()
    except UnavailableError as error:
        raise unavailable(error) from None


def create_app(engine: Engine, on_shutdown: Sequence[Callable[[], None]] = ()) -> ASGIApp:
    counter_for(engine.settings.tokenizer)  # loaded now, rather than by the first request
    upstream, gate = proxy.Upstream(engine.settings), Gate(engine)

    async def screen(request: AnyRequest) -> None:
        await gate.admit(request)
        refuse_unknown_query(request)

    app = Litestar(
        [
            sessions.router,
            sessions.list_sessions,
            *agents.routers,
            *documents.routes,
            *facts.routes,
            *erasure.routes,
            *jobs.routes,
            *archive.routes,
            *inspection.routes,
            *doctor.routes,
            proxy.router,
            show_access,
            search,
            audit,
            plan,
            health,
        ],
        dependencies={
            "engine": Provide(engine_of, sync_to_thread=False),
            "upstream": Provide(lambda: upstream, sync_to_thread=False),
        },
        on_startup=[lambda: asyncio.get_running_loop().set_default_executor(HandlerThreads())],
        on_shutdown=[upstream.close, *on_shutdown],
        before_request=screen,
        exception_handlers={Exception: problems.respond},
        request_class=LenientRequest,
        request_max_body_size=MAX_REQUEST_BYTES,
        logging_config=None,
        openapi_config=openapi_config(),
    )
    problems.document(app.openapi_schema)
    return routed_undecoded(app)
