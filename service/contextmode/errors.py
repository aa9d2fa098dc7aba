"""The whole exception tree. Each layer defines the errors that it raises."""

from contextmode.memory.errors import ConflictError, ModelError, NotFoundError
from contextmode.retrieval.errors import (
    ContextModeError,
    InvalidInputError,
    LimitError,
    StoreError,
    UnavailableError,
)

__all__ = [
    "AccessError",
    "BudgetError",
    "ConflictError",
    "ContextModeError",
    "InvalidInputError",
    "LimitError",
    "ModelError",
    "NotFoundError",
    "RateLimitError",
    "StoreError",
    "UnavailableError",
]


class AccessError(ContextModeError):
    """The server wants a key, or one that may do more."""


class RateLimitError(ContextModeError):
    """The key has made all the requests that it may for now."""


class BudgetError(InvalidInputError):
    """What is never cut does not fit the budget."""
