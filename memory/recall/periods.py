"""The days that a question names, in English or Chinese: "on 3 May", "last week", "上个月".

A date parser gives a moment rather than a span, and takes longer than a whole prompt may.
"""

import re
from collections.abc import Callable, Iterator
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import cache
from typing import NamedTuple

from contextmode.memory.language.numerals import with_digits
from contextmode.memory.recall.entries import DAY_SECONDS

_WEST_SECONDS, _EAST_SECONDS = -8 * 3600, 9 * 3600  # offsets from California to Japan
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()
_WEEKDAYS = "mon tue wed thu fri sat sun".split()
_UNITS = {"天": "day", "日": "day", "周": "week", "星期": "week", "月": "month", "年": "year"}
_UNIT_DAYS = {"day": 1, "week": 7, "month": 30, "year": 365}
_COUNTS = {"a": 1, "few": 3, "couple of": 2, "几": 3, "半": 0.5}
# Any other word, such as "last", is one step back.
_STEPS_BACK = {"this": 0, "这": 0, "本": 0, "今": 0, "前": 2, "day before": 2, "上上": 2}

_MONTH = (
    r"(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|(?:oct|nov|dec)(?:[eo]m?ber)?)\b\.?"
)
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?\b"
_YEAR = r"(?P<year>(?:19|20)\d\d)(?!\d)"
_COUNT = r"(?P<count>\d{1,3}|few|couple of|a|几|半)"
_UNIT = r"(?P<unit>day|week|month|year|天|周|星期|月|年)"
_WORD_START = "(?<![晚早马网线加基日成以之目提如])"  # not the 上月 of 晚上月亮
# Most inputs name no time, and this tells at the cost of one search.
_HINT = re.compile(rf"[\d天周期月年昨]|\b(?:last|past|this|ago|yesterday|{'|'.join(_MONTHS)})")

_Days = tuple[date, date]  # the first, and the one after the last
_Parts = dict[str, str]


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


def days_named(text: str, today: date) -> _Days | None:
    text = text.lower()
    if not _HINT.search(text):
        return None
    text = with_digits(text)
    for pattern, resolve in _forms():
        if found := pattern.search(text):
            try:
                return resolve({k: v for k, v in found.groupdict().items() if v}, today)
            except (ValueError, OverflowError):  # 31 June
                continue
    return None


@cache
def _forms() -> list[tuple[re.Pattern[str], Callable[[_Parts, date], _Days]]]:
    forms = [
        (rf"\b{_YEAR}[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)(?!\d)", _on_calendar),
        (rf"\b{_DAY} (?:of )?{_MONTH}(?:,? ?{_YEAR})?", _on_calendar),
        (rf"\b{_MONTH} (?:the )?{_DAY}(?:,? ?{_YEAR})?", _on_calendar),
        (rf"\b{_MONTH},? (?:of )?{_YEAR}", _on_calendar),
        (
            rf"(?:(?:{_YEAR}|(?P<step>[今去前])) ?年 ?)?(?<!\d)(?P<month>\d\d?) ?月"
            r"(?: ?(?P<day>\d\d?) ?[日号])?",
            _on_calendar,
        ),
        (rf"\b(?:in|during|(?P<past>last)|early|late|mid|of)[ -]{_MONTH}", _on_calendar),
        (rf"(?:\b(?:last|past) |最近|过去的?|[近这]){_COUNT} ?个?{_UNIT}", _up_to_now),
        (rf"\b(?:the last|past) {_UNIT}\b(?! of)", _up_to_now),
        (rf"\b{_COUNT} {_UNIT}s? ago\b", _ago),
        (rf"(?<!\d){_COUNT} ?个?{_UNIT}[之以]?前", _ago),
        (r"\b(?:last|past) (?P<weekday>weekend|(?:mon|tues|wednes|thurs|fri|satur|sun)day)", _last),
        (rf"{_WORD_START}(?P<step>上上?)个?(?:周|星期)(?P<weekday>[1-6日天末])", _in_week),
        (rf"{_WORD_START}(?P<step>前(?=天)|day before(?= yesterday))", _steps_back),
        (r"\byesterday\b|\blast night\b|昨[天日晚]", _steps_back),
        (r"\b(?P<step>last|this) (?P<unit>week|month|year)\b", _steps_back),
        (rf"{_WORD_START}(?P<step>上上?|这|本)个?(?P<unit>周|星期|月)(?!末)", _steps_back),
        (rf"{_WORD_START}(?P<step>[今去前])(?P<unit>年)", _steps_back),
    ]
    return [(re.compile(pattern, re.ASCII), resolve) for pattern, resolve in forms]


def _on_calendar(parts: _Parts, today: date) -> _Days:
    name = parts["month"]
    month, day = int(name) if name.isdigit() else _MONTHS.index(name[:3]) + 1, parts.get("day")
    if "step" in parts:
        year = today.year - _STEPS_BACK.get(parts["step"], 1)
    else:  # without a year, the latest such date
        begun = (month, int(day or 1)) <= (today.month, 0 if "past" in parts else today.day)
        year = int(parts.get("year") or today.year - (not begun))
    return _span(date(year, month, int(day)), 1) if day else _months(12 * year + month - 1, 1)


def _up_to_now(parts: _Parts, today: date) -> _Days:
    return today - timedelta(_length(parts)), today + timedelta(1)


def _ago(parts: _Parts, today: date) -> _Days:
    """People round: "two months ago" is some weeks either way."""
    slack = (_length(parts) if parts["count"] in _COUNTS else _UNIT_DAYS[_unit(parts)]) // 2
    return _span(today - timedelta(_length(parts) + slack), 2 * slack + 1)


def _last(parts: _Parts, today: date) -> _Days:
    weekend = parts["weekday"] == "weekend"
    weekday = 6 if weekend else _WEEKDAYS.index(parts["weekday"][:3])
    return _span(today - timedelta((today.weekday() - weekday - 1) % 7 + 1 + weekend), 1 + weekend)


def _in_week(parts: _Parts, today: date) -> _Days:
    monday, _ = _steps_back(parts | {"unit": "week"}, today)
    name = parts["weekday"]
    weekday = int(name) - 1 if name.isdigit() else 6 - (name == "末")
    return _span(monday + timedelta(weekday), 1 + (name == "末"))


def _steps_back(parts: _Parts, today: date) -> _Days:
    steps = _STEPS_BACK.get(parts.get("step", ""), 1)
    match _unit(parts):
        case "day":
            return _span(today - timedelta(steps), 1)
        case "week":
            return _span(today - timedelta(today.weekday() + 7 * steps), 7)
        case "month":
            return _months(12 * today.year + today.month - 1 - steps, 1)
    return _months(12 * (today.year - steps), 12)


def _unit(parts: _Parts) -> str:
    unit = parts.get("unit", "day")
    return _UNITS.get(unit, unit)


def _length(parts: _Parts) -> int:
    count = parts.get("count", "1")
    return round(_UNIT_DAYS[_unit(parts)] * float(_COUNTS.get(count, count)))


def _span(first: date, days: int) -> _Days:
    return first, first + timedelta(days)


def _months(first: int, count: int) -> _Days:
    """`first` counts months from the year 0."""
    last = first + count
    return date(first // 12, first % 12 + 1, 1), date(last // 12, last % 12 + 1, 1)
