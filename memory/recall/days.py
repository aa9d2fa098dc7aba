"""The past days that a question names, in English or Chinese: "on 3 May", "last week", "上个月".

A date parser gives a moment rather than a span, and takes longer than a whole prompt may.
Turns from these days outrank most others, so a doubtful wording names none.
"""

import re
from datetime import date, timedelta
from functools import cache
from typing import Any, NamedTuple

from contextmode.memory.language.numerals import with_digits
from contextmode.memory.language.patterns import Pattern, Source, expand, narrow
from contextmode.memory.recall import day_spans
from contextmode.memory.recall.day_spans import Days, Parts, Span
from contextmode.memory.rules import read_rules

# A date without a year that last began this long ago is the one coming in the next two months.
_NEARLY_A_YEAR = timedelta(305)
_LEAD_CHARS = 80  # how far before a date the words that make it a target are looked for


class _Form(NamedTuple):
    pattern: Pattern
    span: Span
    tenses: list[str] | None


def days_named(text: str, today: date) -> Days | None:
    """The most exact ones in the text."""
    if not _hint().search(text.lower()):
        return None
    text = narrow(text)
    refused: set[int] = set()  # a looser form must not read part of a refused date
    for form in _forms():
        for found in form.pattern.finditer(text):
            places = range(*found.span())
            if refused.isdisjoint(places) and (days := _read(form, found, today)):
                return days
            refused.update(places)
    return None


def _read(form: _Form, found: re.Match[str], today: date) -> Days | None:
    if _follows("before", found) or _precedes("after", found):
        return None
    parts = {name: with_digits(v.lower().strip()) for name, v in found.groupdict().items() if v}
    try:
        first, end = form.span(parts, today)
        if first > today or not _fits(_tense(found), form, parts, (first, end), today):
            return None
        since = _follows("since", found) or found[0].lower().startswith("since")
        return first, today + timedelta(1) if since or _precedes("until_now", found) else end
    except (ValueError, OverflowError):  # 31 June
        return None


def _fits(tense: str, form: _Form, parts: Parts, days: Days, today: date) -> bool:
    """Whether a clause in this tense means these days, rather than some to come."""
    first, end = days
    if form.tenses:
        return tense in form.tenses
    if "month" in parts and parts.keys().isdisjoint({"year", "step", "past"}):
        if today - first >= _NEARLY_A_YEAR or tense == "future":
            return False
        if first.year < today.year and today - first > _NEARLY_A_YEAR / 2:
            return tense == "past"
    still_running = end > today and form.span is not day_spans.up_to_now
    return tense == "past" or not still_running or ("year" in parts and tense != "future")


def _tense(found: re.Match[str]) -> str:
    """That of the verb which the date belongs to: before it in English, after it in Chinese."""
    clause_break = _around()["clause_break"]
    before = clause_break.split(found.string[: found.start()])[-1]
    after = found.string[found.end() :]
    if not before.strip():  # "Today, what did I order?"
        after = after.lstrip(", ")
    cues = list(_tenses().finditer(before))[-1:] if found[0].isascii() else []
    cue = cues[0] if cues else _tenses().search(clause_break.split(after, 1)[0])
    return (cue and cue.lastgroup) or ""


def _follows(name: str, found: re.Match[str]) -> bool:
    start = found.start()
    leads = _around()[name].finditer(found.string, max(start - _LEAD_CHARS, 0), found.end() + 1)
    return any(lead.start() < start <= lead.end() for lead in leads)


def _precedes(name: str, found: re.Match[str]) -> bool:
    return bool(_around()[name].match(found.string, found.end()))


def _rules() -> dict[str, Any]:
    return read_rules(__package__, "days.toml")


def _expanded(source: Source) -> str:
    return expand(source, _rules()["words"])


def _compiled(source: Source) -> Pattern:
    return re.compile(_expanded(source), re.ASCII | re.IGNORECASE)


@cache
def _hint() -> Pattern:
    return re.compile(_expanded(_rules()["hint"]), re.ASCII)


@cache
def _forms() -> list[_Form]:
    return [
        _Form(_compiled(pattern), getattr(day_spans, form["span"]), form.get("tenses"))
        for form in _rules()["forms"]
        for pattern in form["patterns"]
    ]


@cache
def _around() -> dict[str, Pattern]:
    return {name: _compiled(source) for name, source in _rules()["around"].items()}


@cache
def _tenses() -> Pattern:
    return _compiled(
        [f"(?P<{name}>{_expanded(cues)})" for name, cues in _rules()["tenses"].items()]
    )
