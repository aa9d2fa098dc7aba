"""The whole exception tree. Each layer defines the errors that it raises."""

from contextmode.memory.errors import ConflictError, NotFoundError, StoreError
from contextmode.retrieval.errors import (
    ContextModeError,
    InvalidInputError,
    LimitError,
    UnavailableError,
)

__all__ = [
    "BudgetError",
    "ConflictError",
    "ContextModeError",
    "InvalidInputError",
    "LimitError",
    "NotFoundError",
    "StoreError",
    "UnavailableError",
]


class BudgetError(InvalidInputError):
    """What is never cut does not fit the budget."""
