"""A prompt that was built, reduced to ids and figures."""

import os
import time
from collections import Counter
from typing import NamedTuple

from contextmode.memory.sessions.records import SessionState

# An item's session, id, kind, slot, tokens, score in hundredths, and reason.
Listed = tuple[str | None, str, str, str, int, int, str]


class Built(NamedTuple):
    id: str
    state: SessionState
    seconds: float
    mode: str
    budget: int
    tokens: int
    slots: dict[str, int]
    degraded: tuple[str, ...]
    memory_only: bool  # it was added to a history that the proxy passed on whole
    beside_history: int  # the tokens that a prompt with the full history would hold as well
    omissions: Counter[tuple[str, str]]  # by slot and cause
    shown: int
    items: str  # JSON: two lists of `Listed`, of what it held and what it left out

    def against(self, history: int | None) -> tuple[int, int]:
        """The tokens sent, and those of the full history. If that is unknown, nothing was saved."""
        if history is None:
            return self.tokens, self.tokens
        return self.tokens + history * self.memory_only, self.beside_history + history


def new_trace_id() -> str:
    return f"{time.time_ns():016x}{os.urandom(8).hex()}"


def time_of(trace_id: str) -> float:
    return int(trace_id[:16], 16) / 1e9
