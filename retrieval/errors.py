"""The root of the exception tree, and the errors that every layer raises."""


class ContextModeError(Exception):
    """Base of every error that contextmode raises on purpose."""


class InvalidInputError(ContextModeError, ValueError):
    """An argument or setting is wrong. The message names it, and nothing was stored."""


class LimitError(InvalidInputError):
    """The input is past a stated limit."""


class UnavailableError(ContextModeError):
    """The encoder, the vector index or the database cannot be used at present."""


class StoreError(ContextModeError):
    """The data folder cannot be used: it is locked, unreadable, from a newer release, or closed."""
