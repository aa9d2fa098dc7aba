"""The ASGI application over an engine."""

from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from litestar import Litestar, get, post
from litestar.di import Provide
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin
from litestar.types import ASGIApp

from contextmode.api import agents, documents, facts, problems, proxy, sessions
from contextmode.api.edge import LenientRequest, routed_undecoded, screen
from contextmode.context import Hit
from contextmode.engine import Engine, Health
from contextmode.memory.summaries.audit import AuditedSummary
from contextmode.memory.validation import MAX_REQUEST_BYTES
from contextmode.planning import Plan, PlanRequest
from contextmode.searching import SearchRequest


@dataclass(frozen=True)
class Hits:
    hits: list[Hit]


@dataclass(frozen=True)
class Audit:
    summaries: list[AuditedSummary]


@post("/v1/search", status_code=200, sync_to_thread=True)
def search(engine: Engine, data: SearchRequest) -> Hits:
    """Search a user's memory, a collection of documents, or both."""
    return Hits(engine.search(**dict(data)))


@get("/v1/audit", sync_to_thread=True)
def audit(engine: Engine, session: str | None = None, limit: int = 10) -> Audit:
    """Sample summaries beside their sources, with the entities that they lost."""
    return Audit(engine.audit(session=session, limit=limit))


@post("/v1/plan", status_code=200, sync_to_thread=True)
def plan(engine: Engine, data: PlanRequest) -> Plan:
    """The context window needed, from given figures or from the stored sessions."""
    return engine.plan(**dict(data))


@post("/v1/settle", status_code=204, sync_to_thread=True)
def settle(engine: Engine) -> None:
    """Answer once the background work is done."""
    engine.settle()


@get("/healthz", sync_to_thread=True)
def health(engine: Engine) -> Health:
    """200 while requests can be served, even if degraded; 503 without the database."""
    return engine.health()


def _operation_id(_: object, method: str, path: list[Any]) -> str:
    """Litestar's own would give every handler that runs in a thread the same name."""
    parts = (part if isinstance(part, str) else f"by_{part.name}" for part in path)
    return "_".join([method.lower(), *parts])


def create_app(engine: Engine) -> ASGIApp:
    upstream = proxy.Upstream(engine.settings)
    app = Litestar(
        [
            sessions.router,
            sessions.list_sessions,
            *agents.routers,
            *documents.routes,
            *facts.routes,
            proxy.router,
            settle,
            search,
            audit,
            plan,
            health,
        ],
        dependencies={
            "engine": Provide(lambda: engine, sync_to_thread=False),
            "upstream": Provide(lambda: upstream, sync_to_thread=False),
        },
        on_shutdown=[upstream.close],
        before_request=screen,
        exception_handlers={Exception: problems.respond},
        request_class=LenientRequest,
        request_max_body_size=MAX_REQUEST_BYTES,
        logging_config=None,
        openapi_config=OpenAPIConfig(
            title="contextmode",
            version=version("contextmode"),
            use_handler_docstrings=True,
            operation_id_creator=_operation_id,
            # JSON only: litestar's reference pages load scripts from other sites.
            render_plugins=[JsonRenderPlugin(path=["/", "/openapi.json"])],
        ),
    )
    problems.document(app.openapi_schema)
    return routed_undecoded(app)
