"""From the parts of a wording, such as a count and a unit, to days on the calendar."""

from collections.abc import Callable
from datetime import date, timedelta

Days = tuple[date, date]  # the first, and the one after the last
Parts = dict[str, str]  # in lower case, with numbers as digits
Span = Callable[[Parts, date], Days]

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()
_WEEKDAYS = {
    name: number
    for number, names in enumerate("mon 1,tue 2,wed 3,thu 4,fri 5,sat 6,sun 日 天".split(","))
    for name in names.split()
}
_WEEKENDS = ("weekend", "末")
_UNITS = {"天": "day", "周": "week", "星期": "week", "礼拜": "week", "月": "month", "年": "year"}
_UNIT_DAYS = {"day": 1, "week": 7, "month": 30, "year": 365}
_COUNTS = {"a": 1, "few": 3, "couple": 2, "couple of": 2, "half a": 0.5, "几": 3, "半": 0.5}
_STEPS_BACK = {
    word: steps
    for steps, words in enumerate(
        [
            "后",
            "next|明",
            "this|today|这|本|今",
            "last|上|去",
            "day before|before last|前|上上",
            "大前",
        ],
        -2,
    )
    for word in words.split("|")
}


def on_calendar(parts: Parts, today: date) -> Days:
    name = parts["month"]
    month, day = int(name) if name.isdigit() else _MONTHS.index(name[:3]) + 1, parts.get("day")
    if "step" in parts:
        year = today.year - _STEPS_BACK[parts["step"]]
    else:  # without a year, the latest such date
        begun = (month, int(day or 1)) <= (today.month, 0 if "past" in parts else today.day)
        year = int(parts.get("year") or today.year - (not begun))
    return _span(date(year, month, int(day)), 1) if day else _months(12 * year + month - 1, 1)


def in_month(parts: Parts, today: date) -> Days:
    first, _ = steps_back(parts | {"unit": "month"}, today)
    return _span(first.replace(day=int(parts["day"])), 1)


def up_to_now(parts: Parts, today: date) -> Days:
    return today - timedelta(_length(parts)), today + timedelta(1)


def lately(_: Parts, today: date) -> Days:
    return today - timedelta(7), today


def ago(parts: Parts, today: date) -> Days:
    """People round: "two months ago" is some weeks either way."""
    slack = (_length(parts) if parts["count"] in _COUNTS else _UNIT_DAYS[_unit(parts)]) // 2
    return _span(today - timedelta(_length(parts) + slack), 2 * slack + 1)


def latest_weekday(parts: Parts, today: date) -> Days:
    weekday, length = _weekday(parts)
    return _span(today - timedelta((today.weekday() - weekday - length) % 7 + length), length)


def in_week(parts: Parts, today: date) -> Days:
    monday, _ = steps_back(parts | {"unit": "week"}, today)
    weekday, length = _weekday(parts)
    return _span(monday + timedelta(weekday), length)


def steps_back(parts: Parts, today: date) -> Days:
    steps = _STEPS_BACK[parts.get("step", "last")]
    match _unit(parts):
        case "day":
            return _span(today - timedelta(steps), 1)
        case "week":
            return _span(today - timedelta(today.weekday() + 7 * steps), 7)
        case "month":
            return _months(12 * today.year + today.month - 1 - steps, 1)
    return _months(12 * (today.year - steps), 12)


def _weekday(parts: Parts) -> tuple[int, int]:
    """Days from Monday, and how many days it lasts."""
    name = parts["weekday"]
    return (5, 2) if name in _WEEKENDS else (_WEEKDAYS[name[:3]], 1)


def _unit(parts: Parts) -> str:
    unit = parts.get("unit", "day")
    return _UNITS.get(unit, unit)


def _length(parts: Parts) -> int:
    count = parts.get("count", "1")
    return round(_UNIT_DAYS[_unit(parts)] * float(_COUNTS.get(count, count)))


def _span(first: date, days: int) -> Days:
    return first, first + timedelta(days)


def _months(first: int, count: int) -> Days:
    """`first` counts months from the year 0."""
    last = first + count
    return date(first // 12, first % 12 + 1, 1), date(last // 12, last % 12 + 1, 1)
