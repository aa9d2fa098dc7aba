"""Commands of `engine.archive`."""

from collections.abc import Callable

commands: list[Callable[..., None]] = []
