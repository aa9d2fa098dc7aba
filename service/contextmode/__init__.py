"""Context and long-term memory for LLM applications, inside an exact token budget."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from contextmode.awaitable import Async
    from contextmode.client.client import Client
    from contextmode.context import Conflict, Context, Hit, Item
    from contextmode.engine import Engine
    from contextmode.errors import (
        AccessError,
        BudgetError,
        ConflictError,
        ContextModeError,
        InvalidInputError,
        LimitError,
        ModelError,
        NotFoundError,
        RateLimitError,
        StoreError,
        UnavailableError,
    )
    from contextmode.memory.documents.records import Document
    from contextmode.memory.facts.claims import Fact
    from contextmode.memory.sessions.events import Event
    from contextmode.policy import Policy
    from contextmode.session import Session

__all__ = [
    "AccessError",
    "Async",
    "BudgetError",
    "Client",
    "Conflict",
    "ConflictError",
    "Context",
    "ContextModeError",
    "Document",
    "Engine",
    "Event",
    "Fact",
    "Hit",
    "InvalidInputError",
    "Item",
    "LimitError",
    "ModelError",
    "NotFoundError",
    "Policy",
    "RateLimitError",
    "Session",
    "StoreError",
    "UnavailableError",
]

# Lightest first. Names load on first use, so that `contextmode --help` does not load the engine.
_HOMES = (
    "errors",
    "awaitable",
    "context",
    "policy",
    "memory.sessions.events",
    "facts",
    "documents",
    "engine",
    "client.client",
)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in __all__:
            for home in _HOMES:
                if hasattr(module := import_module(f"contextmode.{home}"), name):
                    return getattr(module, name)
        raise AttributeError(f"module 'contextmode' has no attribute {name!r}")
