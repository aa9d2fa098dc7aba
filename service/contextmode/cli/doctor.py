"""Commands of `engine.doctor`."""

from collections.abc import Callable

commands: list[Callable[..., None]] = []
