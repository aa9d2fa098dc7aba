"""Errors about what is stored."""

from contextmode.retrieval.errors import ContextModeError


class ConflictError(ContextModeError):
    """The call contradicts what is stored: another user's session, or an id with other content."""


class NotFoundError(ContextModeError, LookupError):
    """Nothing is stored under that id."""


class StoreError(ContextModeError):
    """The data folder cannot be used: it is locked, unreadable, from a newer release, or closed."""
