"""Match the messages that a client sends with those that are stored. Pure functions."""

from collections.abc import Sequence
from typing import NamedTuple

_COMPARED = 16  # messages before a reply, to tell it from others like it


class Mark(NamedTuple):
    """A message, as far as matching goes. One that is only sent has no position yet."""

    fingerprint: str
    is_reply: bool
    position: int = 0
    relayed: bool = False  # the proxy saw the model say it, so it is no greeting or example


class Alignment(NamedTuple):
    known: int  # how many of the sent messages need no storing
    kept: int  # how many of the stored ones are still on the client's path
    anchor: Mark | None = None  # the stored reply that the client goes on from


def align_history(stored: Sequence[Mark], sent: Sequence[Mark]) -> Alignment:
    """By the last reply that both have: clients trim, decorate and reword what precedes it."""
    places: dict[str, list[int]] = {}
    for place, mark in enumerate(stored):
        places.setdefault(mark.fingerprint, []).append(place)
    replies = [place for place, mark in enumerate(sent) if mark.is_reply]
    for at in reversed(replies):
        twins = places.get(sent[at].fingerprint, [])
        if twins:
            agreement, twin = max((_agreement(stored, twin, sent, at), twin) for twin in twins)
            repeated = sum(sent[other].fingerprint == sent[at].fingerprint for other in replies) > 1
            # A stock reply ("ok") needs the turn before it to agree as well.
            if agreement > 1 or not repeated:
                return _go_on(stored, twin + 1, sent, at + 1, stored[twin])
    # No reply in common: the client may have kept a broken or reworded one to the last question.
    asked = len(without_answer(stored))
    if asked and _prints(stored[:asked]) == _prints(sent[:asked]):
        return Alignment(asked, asked)
    return Alignment(0, len(stored))


def align_opening(stored: Sequence[Mark], sent: Sequence[Mark]) -> Alignment:
    """For a client that resends its history, and now sends none: it is back at the start."""
    if _prints(stored[: len(sent)]) == _prints(sent):
        return Alignment(len(sent), len(sent))
    return Alignment(0, len(stored))


def align_news(stored: Sequence[Mark], sent: Sequence[Mark], is_retry: bool) -> Alignment:
    """For a client that sends only what is new."""
    waiting = without_answer(stored) if is_retry else stored
    if _prints(waiting[-len(sent) :]) == _prints(sent):
        return Alignment(len(sent), len(waiting))
    return Alignment(0, len(stored))


def repeats_request(stored: Sequence[Mark], sent: Sequence[Mark]) -> bool:
    """Whether the session holds this request, its answer if any, and nothing else."""
    return _prints(without_answer(stored)) == _prints(sent)


def without_answer(stored: Sequence[Mark]) -> Sequence[Mark]:
    return stored[:-1] if stored and stored[-1].relayed else stored


def _go_on(
    stored: Sequence[Mark], kept: int, sent: Sequence[Mark], known: int, anchor: Mark
) -> Alignment:
    while (
        kept < len(stored)
        and known < len(sent)
        and stored[kept].fingerprint == sent[known].fingerprint
    ):
        kept, known = kept + 1, known + 1
    return Alignment(known, kept, anchor)


def _agreement(stored: Sequence[Mark], twin: int, sent: Sequence[Mark], at: int) -> int:
    """How many messages agree, going back from the two without a break."""
    reach = min(twin, at, _COMPARED) + 1
    differing = (
        n for n in range(reach) if stored[twin - n].fingerprint != sent[at - n].fingerprint
    )
    return next(differing, reach)


def _prints(marks: Sequence[Mark]) -> list[str]:
    return [mark.fingerprint for mark in marks]
