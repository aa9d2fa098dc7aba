"""Match the messages that a client sends with those that are stored. Pure functions."""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

_COMPARED = 16  # messages before a reply, to tell it from others like it


class Mark(NamedTuple):
    """A message, as far as matching goes. One that is only sent has no position yet."""

    fingerprint: str
    is_reply: bool
    is_question: bool  # with neither, it is a tool's result
    position: int = 0
    relayed: bool = False  # the model was seen to say it, so it is no greeting or example
    key: str = ""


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


def align_run(stored: Sequence[Mark], sent: Sequence[Mark]) -> tuple[int, Mark | None]:
    """For an agent: how many messages are known, and the last of those if it ends their path."""
    asked, last = _last_question(sent), _last_question(stored)
    if asked is not None and asked < len(sent) - 1:  # a run is under way, or over
        if last is not None and (same := shared_start(stored[last:], sent[asked:])):
            return asked + same, stored[last + same - 1]
        sent = sent[: asked + 1]  # its replies are new, even if the model has said them before
    if asked is not None and any(mark.is_reply for mark in sent):
        stored = as_kept_by(sent, stored)
        known, kept, _ = align_history(stored, sent)
        if known:
            return known, stored[kept - 1]
    return shared_start(stored[-1:], sent), None


def as_kept_by(sent: Sequence[Mark], stored: Sequence[Mark]) -> Sequence[Mark]:
    """Many applications keep only what was said, and no tool's result or the call before it."""
    if any(map(_is_result, sent)):
        return stored
    return [
        mark
        for at, mark in enumerate(stored)
        if mark.is_question or not any(map(_is_result, stored[at : at + 2]))
    ]


def shared_start(stored: Sequence[Mark], sent: Sequence[Mark]) -> int:
    pairs = zip(stored, sent, strict=False)
    return len(list(takewhile(bool, (one.fingerprint == two.fingerprint for one, two in pairs))))


def repeats_request(stored: Sequence[Mark], sent: Sequence[Mark]) -> bool:
    """Whether the session holds this request, its answer if any, and nothing else."""
    return _prints(without_answer(stored)) == _prints(sent)


def without_answer(stored: Sequence[Mark]) -> Sequence[Mark]:
    return stored[:-1] if stored and stored[-1].relayed else stored


def _go_on(
    stored: Sequence[Mark], kept: int, sent: Sequence[Mark], known: int, anchor: Mark
) -> Alignment:
    same = shared_start(stored[kept:], sent[known:])
    return Alignment(known + same, kept + same, anchor)


def _agreement(stored: Sequence[Mark], twin: int, sent: Sequence[Mark], at: int) -> int:
    """How many messages agree, going back from the two without a break."""
    reach = min(twin, at, _COMPARED) + 1
    differing = (
        n for n in range(reach) if stored[twin - n].fingerprint != sent[at - n].fingerprint
    )
    return next(differing, reach)


def _last_question(marks: Sequence[Mark]) -> int | None:
    return next((at for at in reversed(range(len(marks))) if marks[at].is_question), None)


def _is_result(mark: Mark) -> bool:
    return not (mark.is_reply or mark.is_question)


def _prints(marks: Sequence[Mark]) -> list[str]:
    return [mark.fingerprint for mark in marks]
