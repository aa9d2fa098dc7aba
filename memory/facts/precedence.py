"""Which of two free texts that clash is to be followed, and why."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Protocol, TypeVar

from contextmode.memory.facts.credibility import RANKS, Rank
from contextmode.memory.recall.query import states_wish

UNDECIDED = "the sources are of equal rank and age"
_SAME_BATCH = timedelta(hours=1)  # within which the order of adding says nothing


class Said(Protocol):
    @property
    def text(self) -> str: ...
    @property
    def source(self) -> str: ...
    @property
    def at(self) -> datetime: ...


AnySaid = TypeVar("AnySaid", bound=Said)


def decide(
    one: AnySaid, other: AnySaid, difference: str, rank: Callable[[str], Rank]
) -> tuple[AnySaid, AnySaid, str]:
    """The winner, the loser and the reason."""

    def strength(each: Said) -> tuple[float, float]:
        # A user's wish yields only to a rule; their belief, also to a document.
        wish = difference in ("polarity", "meaning") and states_wish(each.text)
        place = 0.5 if rank(each.source) == "user" and wish else RANKS.index(rank(each.source))
        return place, -each.at.timestamp()

    winner, loser = sorted((one, other), key=strength)
    reason = f"{rank(winner.source)} outranks {rank(loser.source)}"
    if rank(winner.source) == rank(loser.source):
        newer = winner.at - loser.at > _SAME_BATCH
        reason = "of equal sources, it is the newer" if newer else UNDECIDED
    elif rank(winner.source) == "user" and rank(loser.source) != "inference":
        reason = "on their own preferences, the user's word decides"
    return winner, loser, reason
