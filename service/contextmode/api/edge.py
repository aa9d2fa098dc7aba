"""What happens to a request before a handler sees it."""

import json
from typing import Any
from urllib.parse import unquote

from litestar import Request
from litestar.concurrency import sync_to_thread
from litestar.types import ASGIApp, Receive, Scope, Send

from contextmode.errors import InvalidInputError, LimitError

MAX_VALUES = 500_000
ANY_QUERY = "any_query"  # an option of routes that pass the query on


class LenientRequest(Request[Any, Any, Any]):
    async def json(self) -> Any:
        """The standard parser, since litestar's refuses the half emoji that clients do send."""
        body = await self.body()
        # So few bytes cannot hold too many values.
        return _parsed(body) if len(body) < 2 * MAX_VALUES else await sync_to_thread(_counted, body)


def _parsed(body: bytes) -> Any:
    try:
        return json.loads(body)
    except RecursionError:
        raise LimitError("body: is nested too deeply") from None
    except ValueError as error:
        raise InvalidInputError(f"body: is not JSON: {error}") from None


def _counted(body: bytes) -> Any:
    """Checking each value takes far longer than parsing it, and holds up other requests."""
    found = [_parsed(body)]
    for value in found:
        if isinstance(value, list | dict):
            if len(found) + len(value) > MAX_VALUES:
                raise LimitError(f"body: is over the limit of {MAX_VALUES:,} JSON values")
            found += value.values() if isinstance(value, dict) else value
    return found[0]


def refuse_unknown_query(request: Request[Any, Any, Any]) -> None:
    """Passing over `?user=ana` on an upload would publish a document meant to be private."""
    handler = request.route_handler
    if request.query_params and not handler.opt.get(ANY_QUERY):
        known = {
            getattr(parameter.kwarg_definition, "query", None) or name
            for name, parameter in handler.parsed_fn_signature.parameters.items()
            if name not in ("engine", "data", "request", *request.path_params)
        }
        if unknown := set(request.query_params) - known:
            raise InvalidInputError(f"{min(unknown)!a:.80}: is no query parameter of this route")


def routed_undecoded(app: ASGIApp) -> ASGIApp:
    """Route on the path as it was sent, so that an id may hold an escaped slash."""

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        if raw_path := scope.get("raw_path"):
            scope["path"] = raw_path.partition(b"?")[0].decode("latin-1")
        await app(scope, receive, send)

    return route


def path_id(segment: str | bytes) -> str:
    try:
        return unquote(segment, errors="strict")
    except UnicodeDecodeError:
        raise InvalidInputError("id: is not percent-encoded UTF-8") from None
