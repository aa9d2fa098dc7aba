"""The stretch of time that a question's days cover, in the caller's zone."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, time, tzinfo
from typing import NamedTuple

from contextmode.memory.recall.days import days_named
from contextmode.memory.recall.entries import DAY_SECONDS

_WEST_SECONDS, _EAST_SECONDS = -8 * 3600, 9 * 3600  # offsets from California to Japan


class Period(NamedTuple):
    """In seconds since the epoch."""

    start: float
    end: float
    # UTC usually means that the user's zone is unknown, and these bound the days in any likely one.
    earliest: float
    latest: float


def period_named(text: str, now: datetime) -> Period | None:
    """The most exact time in the text, in the days of `now`'s zone."""
    days = days_named(text, now.date())
    if not days:
        return None
    start, end = (_midnight(day, now.tzinfo) for day in days)
    bounds = [start, end]
    if not now.utcoffset():
        for today, west, east in _dates_elsewhere(now):
            if there := days if today == now.date() else days_named(text, today):
                bounds += [_midnight(there[0], UTC) - east, _midnight(there[1], UTC) - west]
    return Period(start, end, min(bounds), max(bounds))


def _dates_elsewhere(now: datetime) -> Iterator[tuple[date, float, float]]:
    """Each date that it is in a likely zone, with the least and greatest offset at which it is."""
    elapsed = now.timestamp() - _midnight(now.date(), UTC)
    for shift in (-1, 0, 1):
        begins = shift * DAY_SECONDS - elapsed
        ends, ordinal = begins + DAY_SECONDS, now.toordinal() + shift
        if begins <= _EAST_SECONDS and ends > _WEST_SECONDS and 0 < ordinal <= date.max.toordinal():
            yield date.fromordinal(ordinal), max(begins, _WEST_SECONDS), min(ends, _EAST_SECONDS)


def _midnight(day: date, zone: tzinfo | None) -> float:
    return datetime.combine(day, time(), zone).timestamp()
