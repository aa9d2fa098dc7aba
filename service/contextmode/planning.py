"""Work out the context window that a product needs."""

import math
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from contextmode.errors import InvalidInputError
from contextmode.memory.validation import Checked
from contextmode.policy import Policy

_Positive = Annotated[float, Field(gt=0, le=10_000_000)]
# So that most sessions fit, and not only the average one.
_PERCENTILE = 0.9


class PlanRequest(Checked):
    turn_tokens: _Positive | None = None
    turns: _Positive | None = None
    safety: Annotated[float, Field(ge=1.5, le=2)] = 1.5
    concurrent: Annotated[int, Field(ge=1, le=1_000_000_000)] = 1

    @property
    def complete(self) -> bool:
        return self.turn_tokens is not None and self.turns is not None


@dataclass(frozen=True, slots=True)
class Plan:
    turn_tokens: float
    turns: float
    safety: float
    measured_sessions: int
    history_tokens: int  # turn_tokens x turns x safety
    window: int  # with room for the reply and the margin
    concurrent: int
    total_tokens: int  # history_tokens x concurrent
    policy: str  # for contextmode.toml


def make_plan(request: PlanRequest, sessions: list[tuple[int, int]]) -> Plan:
    """`sessions` holds the stored ones' turns and tokens, for the figures that were not given."""
    if not request.complete and not sessions:
        raise InvalidInputError("turn_tokens, turns: give both, since no session is stored yet")
    lengths = sorted(turns for turns, _ in sessions)
    turn_tokens = request.turn_tokens or sum(tokens for _, tokens in sessions) / sum(lengths)
    turns = request.turns or lengths[math.ceil(_PERCENTILE * len(lengths)) - 1]
    history = math.ceil(turn_tokens * turns * request.safety)
    defaults = Policy()
    budget = history / defaults.compress_at  # so that all of it stays verbatim
    window = 1000 * math.ceil((budget + defaults.output_tokens + defaults.margin) / 1000)
    policy = f'[policies.planned]\nmode = "adaptive"\nwindow = {window}\n'
    return Plan(
        turn_tokens=round(turn_tokens, 1),
        turns=turns,
        safety=request.safety,
        measured_sessions=len(sessions),
        history_tokens=history,
        window=window,
        concurrent=request.concurrent,
        total_tokens=history * request.concurrent,
        policy=policy,
    )
