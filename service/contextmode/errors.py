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
    "BudgetError",
    "ConflictError",
    "ContextModeError",
    "InvalidInputError",
    "LimitError",
    "ModelError",
    "NotFoundError",
    "StoreError",
    "UnavailableError",
]


class BudgetError(InvalidInputError):
    """What is never cut does not fit the budget."""
