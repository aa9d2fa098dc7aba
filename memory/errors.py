"""Errors about what is stored."""

from contextmode.retrieval.errors import ContextModeError


class ConflictError(ContextModeError):
    """The call contradicts what is stored: another user's session, or an id with other content."""


class NotFoundError(ContextModeError, LookupError):
    """Nothing is stored under that id."""


class ModelError(ContextModeError):
    """The language model could not be reached, or its reply is of no use."""


class RefusedError(ModelError):
    """The endpoint refuses this request, as it does a text that is too long or filtered."""


class PurgeError(ContextModeError):
    """What was erased cannot be cleared from the files yet. It shows as a failed job."""
