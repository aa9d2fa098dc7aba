"""What shows in the form of a text: where a value or a sentence ends, and what is set apart."""

import re
from collections.abc import Iterator
from functools import cache

from contextmode.memory.language.patterns import Pattern, compiled, expand, load, narrow

Place = tuple[int, int]

_SHAPED_KINDS = ("phone", "email", "order")
_WORD = re.compile(r"[0-9A-Za-zÀ-ɏЀ-ӿ]+(?:-[0-9A-Za-zÀ-ɏ]+)*")
_UNBROKEN = re.compile(r"(?:(?![,;\"'()])[!-~])+")
_AROUND_VALUE = " \n,.;:?\"'()。、¶"
_REACH_CHARS = 100


@cache
def shape(name: str) -> Pattern:
    rules = load("shapes")
    return compiled([expand(rules[name], rules["words"])])


def speaks_of(subject: str, *texts: str) -> bool:
    """Whether any of the texts has a word for the subject. One with no words is always in view."""
    return any(map(_subject(subject).search, texts))


@cache
def _subject(name: str) -> Pattern:
    return compiled([expand(load("shapes")["subjects"].get(name, "^"), {})])


def whole_value(kind: str, text: str, start: int, end: int) -> Place | None:
    """The value of which this is a part, or None where nothing there has the kind's shape."""
    text = narrow(text)
    while start < end and text[start] in _AROUND_VALUE:
        start += 1
    while start < end and text[end - 1] in _AROUND_VALUE:
        end -= 1
    unit = shape(kind) if kind in _SHAPED_KINDS else _UNBROKEN if kind == "secret" else _WORD
    near = unit.finditer(text, max(start - _REACH_CHARS, 0), end + _REACH_CHARS)
    touched = [each.span() for each in near if each.start() < end and start < each.end()]
    if kind in _SHAPED_KINDS:
        return touched[0] if touched else None
    if touched:
        start, end = min(start, touched[0][0]), max(end, touched[-1][1])
    end = start + len(text[start:end].rstrip(".?:"))
    return (start, end) if start < end else None


def set_apart(text: str) -> list[Place]:
    """Code blocks, quotations and blocks in tags, none of which are the user's own words."""
    text = narrow(text)
    places = [found.span() for found in shape("set_apart").finditer(text) if found.lastindex]
    opened: dict[str, int] = {}
    for tag in shape("tag").finditer(text):
        closes, name = tag[1], tag[2].lower()
        if not closes:
            opened.setdefault(name, tag.start())
        elif name in opened and not shape("own_tags").fullmatch(name):
            places.append((opened.pop(name), tag.end()))
    return places


def sentences(text: str) -> list[Place]:
    """Without the marks that end them."""
    return list(_between(shape("sentence_end"), narrow(text), 0, len(text)))


def clauses(text: str, sentence: Place) -> list[Place]:
    return list(_between(shape("clause_end"), narrow(text), *sentence))


def overlaps(one: Place, other: Place) -> bool:
    return one[0] < other[1] and other[0] < one[1]


def _between(breaks: Pattern, text: str, start: int, end: int) -> Iterator[Place]:
    for first, last in [*(found.span() for found in breaks.finditer(text, start, end)), (end, end)]:
        if text[start:first].strip():
            yield start, first
        start = last
