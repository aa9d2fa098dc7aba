"""How a session's prompts are built."""

from collections.abc import Callable
from pathlib import PurePath
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from contextmode.memory.recall.defaults import DEFAULT_HALF_LIFE_DAYS
from contextmode.memory.validation import Checked, Count, Id, Text

Slot = Literal["system", "retrieval", "long_term", "summary", "recent", "input"]
SharedSlot = Literal["system", "retrieval", "long_term", "summary", "recent"]

_DEFAULT_BUDGET = 6800
_DEFAULT_SHARES: dict[SharedSlot, int] = {
    "system": 500,
    "retrieval": 2000,
    "long_term": 1000,
    "summary": 800,
    "recent": 1500,
}
_LANGUAGE_NAMES = {"english": "en", "chinese": "zh"}


def _language_code(value: object) -> object:
    return _LANGUAGE_NAMES.get(value.lower(), value) if isinstance(value, str) else value


def _path_as_text(value: object) -> object:
    return str(value) if isinstance(value, PurePath) else value


class Policy(Checked):
    """Every field has a default; docs/policies.md explains them."""

    mode: Literal["adaptive", "full", "summary", "stateless"] = "adaptive"
    overflow: Literal["summary", "drop"] = "summary"
    system: Text | None = None
    reminder: Text | None = None
    window: Count = 8000
    output_tokens: Count = 1000
    margin: Count = 200
    slots: dict[SharedSlot, Count] = Field(default_factory=dict)
    recent_rounds: Count = 6
    min_recent_rounds: Count = 2
    collections: Annotated[tuple[Id, ...], Field(max_length=32)] = ("default",)
    max_passages: Annotated[int, Field(ge=0, le=200)] = 8
    layout: Literal["standard", "cached"] = "standard"
    language: Annotated[Literal["auto", "en", "zh"], BeforeValidator(_language_code)] = "auto"
    tokenizer: Annotated[str | Callable[[str], int], BeforeValidator(_path_as_text)] | None = None
    half_life_days: Annotated[float, Field(ge=0.001, allow_inf_nan=False)] = DEFAULT_HALF_LIFE_DAYS
    compress_at: Annotated[float, Field(gt=0, le=1)] = 0.8
    summary_ratio: Annotated[float, Field(gt=0, le=1)] = 0.25
    topic_threshold: Annotated[float, Field(ge=-1, le=2)] = 0.3
    idle_minutes: Annotated[float, Field(gt=0, le=10_000_000)] = 30.0

    @model_validator(mode="after")
    def _leave_a_budget(self) -> Self:
        if self.budget <= 0:
            raise ValueError(
                f"window: {self.window} leaves no budget after output_tokens "
                f"({self.output_tokens}) and margin ({self.margin})"
            )
        return self

    @property
    def budget(self) -> int:
        return self.window - self.output_tokens - self.margin

    def shares(self, budget: int) -> dict[str, float]:
        """Each slot's tokens in a prompt of this size."""
        shares = {slot: share / _DEFAULT_BUDGET for slot, share in _DEFAULT_SHARES.items()}
        shares |= {slot: share / self.budget for slot, share in self.slots.items()}
        return {slot: share * budget for slot, share in shares.items()}


def _policy_or_name(value: object) -> object:
    # Chosen here, so that a faulty policy is not also reported for not being a name.
    return value if isinstance(value, str) else Policy.parse(value)


PolicyOrName = Annotated[Policy | str, BeforeValidator(_policy_or_name)]
