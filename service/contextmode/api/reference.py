"""The API's description at /schema: JSON for a program, and the inspector's view for a browser."""

import inspect
from importlib.metadata import version
from typing import Any

from litestar import Request, Router
from litestar.enums import ScopeType
from litestar.handlers import HTTPRouteHandler
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin
from litestar.openapi.spec import Components, SecurityScheme
from litestar.types import ASGIApp, Receive, Scope, Send
from litestar.utils.sync import AsyncCallable

from contextmode.api.pages import SHELL, static_file

_PATH = "/schema"


def openapi_config() -> OpenAPIConfig:
    return OpenAPIConfig(
        title="contextmode",
        version=version("contextmode"),
        operation_id_creator=_operation_id,
        components=Components(security_schemes={"key": SecurityScheme("http", scheme="bearer")}),
        security=[{"key": []}, {}],
        # JSON only: litestar's reference pages load scripts from other sites.
        render_plugins=[JsonRenderPlugin(path=["/", "/openapi.json"])],
        openapi_router=Router(
            _PATH,
            route_handlers=[],
            middleware=[_readable],
            response_headers={"vary": "accept"},
            include_in_schema=False,
        ),
    )


def _readable(app: ASGIApp) -> ASGIApp:
    """A browser gets the inspector's shell, which holds no data, and fetches the JSON itself."""

    async def negotiate(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == ScopeType.HTTP and scope["raw_path"] == _PATH.encode():
            request: Request[Any, Any, Any] = Request(scope)
            if request.accept.best_match(["application/json", "text/html"]) == "text/html":
                page = static_file(request, SHELL)
                page.set_header("vary", "accept")
                return await page.to_asgi_response(None, request)(scope, receive, send)
        await app(scope, receive, send)

    return negotiate


def _operation_id(handler: HTTPRouteHandler, method: str, path: list[Any]) -> str:
    """Litestar would name a handler that runs in a thread after its wrapper, and describe it so."""
    function: object = handler.fn
    while isinstance(function, AsyncCallable):  # twice, where routers share a path
        function = function.func
    handler.description = inspect.getdoc(function)
    parts = (part if isinstance(part, str) else f"by_{part.name}" for part in path)
    return "_".join([method.lower(), *parts])
