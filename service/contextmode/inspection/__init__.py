"""What the inspector shows. Its parts load on first use, since most programs never need them."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from contextmode.inspection import (
        directory,
        library,
        listing,
        overview,
        playground,
        timeline,
        traces,
    )

__all__ = ["directory", "library", "listing", "overview", "playground", "timeline", "traces"]


def __getattr__(name: str) -> ModuleType:
    if name not in __all__:
        raise AttributeError(name)
    return import_module(f"{__name__}.{name}")
