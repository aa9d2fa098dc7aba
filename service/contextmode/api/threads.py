"""Handlers' threads, in pools, so that calls which wait or run long hold up only their own kind."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, TypeVar

from litestar import Request

Result = TypeVar("Result")

POOL = "pool"  # an option of routes, which names one of these
_THREADS = {
    "read": 8,
    "write": 8,  # they wait for the database's lock
    "health": 2,
    "ask": 32,  # they wait for the language model, and cost little meanwhile
    "settle": 8,
    "doctor": 2,
    "upload": 4,  # they wait for the one process that reads binary formats
    "archive": 4,
    "long": 4,  # the work grows with the body, or with what is stored
}
_LARGE_BODY_BYTES = 256 * 1024

pool: ContextVar[str] = ContextVar("pool", default="read")  # of the request in hand


def pool_for(request: Request[Any, Any, Any], writing: bool) -> str:
    if named := request.route_handler.opt.get(POOL):
        return str(named)
    if (request.content_length or 0) > _LARGE_BODY_BYTES:
        return "long"
    return "write" if writing else "read"


class HandlerThreads(ThreadPoolExecutor):
    """asyncio takes no other class for its default executor. Threads start when first needed."""

    def __init__(self) -> None:
        super().__init__()
        self._pools = {name: ThreadPoolExecutor(size, name) for name, size in _THREADS.items()}

    def submit(self, call: Callable[..., Result], /, *given: Any, **named: Any) -> Future[Result]:
        return self._pools[pool.get()].submit(call, *given, **named)
