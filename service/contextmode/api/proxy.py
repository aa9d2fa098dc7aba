"""The OpenAI-compatible proxy: the traffic to and from the upstream. `relay` holds its rules."""

import json
import logging
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any
from urllib.parse import quote

import anyio
import httpx
from litestar import Response, Router, get, post
from litestar.response import Stream

from contextmode.api.access import AnyRequest
from contextmode.api.edge import ANY_QUERY, path_id
from contextmode.api.problems import headers_of, problem_of
from contextmode.api.replies import StreamedReply, whole_reply
from contextmode.engine import Engine
from contextmode.errors import ContextModeError, InvalidInputError, ModelError, UnavailableError
from contextmode.memory.sessions.messages import Message
from contextmode.memory.traces.built import new_trace_id
from contextmode.relay.relay import Exchange
from contextmode.relay.request import ChatRequest
from contextmode.settings import Settings

logger = logging.getLogger(__name__)

_PASSED_HEADERS = ("retry-after", "x-request-id", "x-ratelimit-", "x-should-retry", "openai-")


class Upstream:
    """The client's own Authorization header is never passed on."""

    def __init__(self, settings: Settings) -> None:
        self.url = (settings.upstream_url or settings.llm_url or "").rstrip("/")
        key = settings.key_for_upstream
        self._client = httpx.AsyncClient(
            headers={"authorization": f"Bearer {key}"} if key else {},
            timeout=httpx.Timeout(600, connect=10),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=32),
        )

    def require(self) -> None:
        if not self.url:
            raise UnavailableError("no upstream is configured: set upstream_url, or llm_url")

    async def open(self, request: AnyRequest, path: str, body: object = None) -> httpx.Response:
        self.require()
        outgoing = self._client.build_request(
            request.method,
            self.url + path,
            params=request.url.query,
            # Not json=, which refuses the half emoji that the client sent in another field.
            content=None if body is None else json.dumps(body),
            headers={"content-type": "application/json"},
        )
        try:
            return await self._client.send(outgoing, stream=True)
        except httpx.HTTPError as error:
            raise ModelError(f"the upstream cannot be reached: {type(error).__name__}") from None

    async def close(self) -> None:
        await self._client.aclose()


@post("/chat/completions", status_code=200, opt={ANY_QUERY: True})
async def chat_completions(
    request: AnyRequest, engine: Engine, upstream: Upstream
) -> Response[Any]:
    """Record the new messages, add memory, forward the request, and record the reply."""
    upstream.require()
    body = await request.json()
    if not isinstance(body, dict):
        raise InvalidInputError("body: a JSON object is required")
    named = {
        name: request.headers.get(f"x-{name}")
        for name in ("user-id", "session-id", "policy", "stainless-retry-count")
    }
    exchange = await anyio.to_thread.run_sync(_prepare, engine, body, named)
    answer = await upstream.open(
        request, "/chat/completions", body | {"messages": exchange.messages}
    )
    headers = _headers_of(answer) | {"x-trace-id": exchange.trace_id or new_trace_id()}
    if exchange.session:
        headers["x-session-id"] = quote(exchange.session, safe="")
    logger.info("trace=%s upstream=%d", headers["x-trace-id"], answer.status_code)
    record = partial(_record, engine, exchange)
    if answer.is_success and "event-stream" in answer.headers.get("content-type", ""):
        return Stream(_relayed(answer, record), media_type="text/event-stream", headers=headers)
    response = await _passed_whole(answer, headers)
    if answer.is_success and (reply := whole_reply(answer.content)):
        await anyio.to_thread.run_sync(record, reply)
    return response


@get("/models", opt={ANY_QUERY: True})
async def models(request: AnyRequest, upstream: Upstream) -> Response[Any]:
    """The upstream's models."""
    answer = await upstream.open(request, "/models")
    return await _passed_whole(answer, _headers_of(answer))


@get("/models/{name:path}", opt={ANY_QUERY: True})
async def model(request: AnyRequest, upstream: Upstream, name: str) -> Response[Any]:
    """One of the upstream's models."""
    if not (id := path_id(name.lstrip("/"))).strip("."):  # or it would lead to another route
        raise InvalidInputError("model: is not a name")
    answer = await upstream.open(request, f"/models/{quote(id, safe='')}")
    return await _passed_whole(answer, _headers_of(answer))


@post("/embeddings", status_code=200, opt={ANY_QUERY: True})
async def embeddings(request: AnyRequest, upstream: Upstream) -> Response[Any]:
    """The upstream's embeddings, for a bot that uses one client for both."""
    answer = await upstream.open(request, "/embeddings", await request.json())
    return await _passed_whole(answer, _headers_of(answer))


def _prepare(engine: Engine, body: dict[str, Any], headers: dict[str, str | None]) -> Exchange:
    named = {name: value and path_id(value.encode("latin-1")) for name, value in headers.items()}
    output, user = body.get("max_completion_tokens") or body.get("max_tokens"), body.get("user")
    asked = ChatRequest.of(
        messages=body.get("messages"),
        tools=body.get("tools"),
        output_tokens=output
        if isinstance(output, int) and output > 0
        else None,  # -1 is "no limit"
        user=named["user-id"] or (str(user) if isinstance(user, int) else user) or None,
        session=named["session-id"] or None,
        policy=named["policy"] or None,
        is_retry=named["stainless-retry-count"] not in (None, "0"),
    )
    return engine.relay.prepare(asked)


def _record(engine: Engine, exchange: Exchange, reply: Message) -> None:
    try:
        engine.relay.record_reply(exchange, reply)
    except ContextModeError as error:  # the client is owed its answer, and will send it back anyway
        logger.warning("a reply was not stored: %s", error)


async def _relayed(
    answer: httpx.Response, record: Callable[[Message], None]
) -> AsyncIterator[bytes]:
    reply, recorded = StreamedReply(), False
    try:
        async for chunk in answer.aiter_bytes():
            reply.feed(chunk)
            if not recorded and (message := reply.message):
                recorded = True  # before the client sees the end, so that its next request finds it
                with anyio.CancelScope(shield=True):
                    await anyio.to_thread.run_sync(record, message)
            yield chunk
    except httpx.HTTPError as error:
        broken = _in_openai_shape(
            502, "ModelError", f"the upstream broke off: {type(error).__name__}"
        )
        yield f"\n\ndata: {json.dumps(broken)}\n\n".encode()
    finally:
        with anyio.CancelScope(shield=True):
            await answer.aclose()


async def _passed_whole(answer: httpx.Response, headers: dict[str, str]) -> Response[Any]:
    try:
        content = await answer.aread()
    except httpx.HTTPError as error:
        raise ModelError(f"the upstream broke off: {type(error).__name__}") from None
    finally:
        await answer.aclose()
    media_type = answer.headers.get("content-type", "application/json").partition(";")[0]
    return Response(content, status_code=answer.status_code, media_type=media_type, headers=headers)


def _headers_of(answer: httpx.Response) -> dict[str, str]:
    return {
        name: value for name, value in answer.headers.items() if name.startswith(_PASSED_HEADERS)
    }


def _in_openai_shape(status: int, code: str, message: str) -> dict[str, Any]:
    kind = "invalid_request_error" if status < 500 else "server_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def _respond(_: AnyRequest, error: Exception) -> Response[Any]:
    problem = problem_of(error)
    body = _in_openai_shape(problem.status, problem.title, problem.detail)
    # OpenAI's clients would otherwise try a conflict twice more.
    headers = {"x-should-retry": "false"} if problem.status < 500 and problem.status != 429 else {}
    return Response(body, status_code=problem.status, headers=headers | headers_of(error))


router = Router(
    "/v1",
    route_handlers=[chat_completions, models, model, embeddings],
    exception_handlers={Exception: _respond},
    tags=["proxy"],
)
