"""Keep a server's memory level. These settings are the process's, so the library makes none."""

import ctypes
import gc
import platform
from functools import partial

from contextmode.memory.upkeep import Upkeep

_M_ARENA_MAX = -8  # from glibc's malloc.h
_ARENAS = 2
_TRIM_SECONDS = 5


def keep_level() -> None:
    """Call it before the engine starts its threads."""
    gc.freeze()  # or each full collection would walk through all that has been imported
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        # By default nearly every thread has a heap of its own, which stays at its largest size.
        libc.mallopt(_M_ARENA_MAX, _ARENAS)
        Upkeep([partial(libc.malloc_trim, 0)], _TRIM_SECONDS)
