"""Handlers' threads. Writers have their own, so that reads go on while all of them wait."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, TypeVar

Result = TypeVar("Result")

_THREADS = 8

writes: ContextVar[bool] = ContextVar("writes", default=False)  # of the request in hand


class HandlerThreads(ThreadPoolExecutor):
    def __init__(self) -> None:
        super().__init__(_THREADS, "reader")
        self._writers = ThreadPoolExecutor(_THREADS, "writer")

    def submit(self, call: Callable[..., Result], /, *given: Any, **named: Any) -> Future[Result]:
        return (self._writers.submit if writes.get() else super().submit)(call, *given, **named)
