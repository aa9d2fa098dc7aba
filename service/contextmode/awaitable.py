"""Awaitable calls for an `Engine` or a `Client`: the same calls, each run in a thread."""

import asyncio
from functools import partial
from typing import Any, Self

_HANDLES = ("session", "group")  # calls whose result has calls of its own
_PARTS = ("facts", "documents", "tools", "jobs", "keys", "inspection", "doctor", "archive")


class Async:
    """`await Async(engine).search(...)`. Properties that read the store are awaited too."""

    def __init__(self, wrapped: Any) -> None:
        self._wrapped = wrapped

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __getattr__(self, name: str) -> Any:
        if name in _PARTS:
            return Async(getattr(self._wrapped, name))
        if isinstance(getattr(type(self._wrapped), name, None), property):
            return asyncio.to_thread(getattr, self._wrapped, name)
        value = getattr(self._wrapped, name)
        return partial(_run, name, value) if callable(value) else value


async def _run(name: str, call: Any, /, *arguments: Any, **named: Any) -> Any:
    result = await asyncio.to_thread(call, *arguments, **named)
    return Async(result) if name in _HANDLES else result
