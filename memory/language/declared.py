"""Find the values of an application's own fields, by their cues, patterns and choices."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from contextmode.memory.language.fields import Fields, FieldSpec, shape_of
from contextmode.memory.language.labels import Span, Stance
from contextmode.memory.language.patterns import (
    Pattern,
    compiled,
    expand,
    literals,
    load,
    narrow,
)
from contextmode.memory.language.shapes import clauses, sentences

_CONFIDENCE = 0.9
_PATTERNED, _CHOICE = "\ue000", "\ue001"  # stand for each character of a value
_MIXED = re.compile(r"(?i)(?=.*[a-z]).*\d")  # unlike a year, this is seldom anything else


class _Wording(NamedTuple):
    key: str
    pattern: Pattern
    choices: Pattern
    cue: Pattern
    # shapes.toml has the rest. They are matched once each value has been blanked out.
    evident: Pattern  # a value that needs no cue
    stated: Pattern
    labelled: Pattern
    answer: Pattern
    erased: Pattern
    doubt: Pattern


def declared_values(text: str, question: str, fields: Fields) -> Iterator[Span]:
    """Each span's kind is its field's key. An empty one denies the whole field."""
    text = narrow(text)
    for wording in _wordings(fields):
        found = {span[:2]: span for span in reversed(list(_values(text, question, wording)))}
        yield from found.values()


def _values(written: str, question: str, wording: _Wording) -> Iterator[Span]:
    """The surest reading of a value comes first."""

    def span(found: re.Match[str], stance: Stance, offset: int = 0) -> Span:
        start, end = found.span(found.lastindex or 0)
        return Span(offset + start, offset + end, wording.key, stance, _CONFIDENCE)

    text = wording.pattern.sub(lambda value: _PATTERNED * len(value[0]), written)
    text = wording.choices.sub(lambda value: _CHOICE * len(value[0]), text)
    for sentence in sentences(text):
        for start, end in clauses(text, sentence):
            clause = text[start:end]
            if wording.doubt.search(text, sentence[0], end):
                continue
            if wording.erased.search(clause):
                yield Span(end, end, wording.key, "denied", _CONFIDENCE)
            if not text.startswith("?", end):
                yield from (span(one, "stated", start) for one in wording.stated.finditer(clause))
            yield from (span(one, "guessed", start) for one in wording.labelled.finditer(clause))
            evident = (span(one, "guessed", start) for one in wording.evident.finditer(clause))
            yield from (one for one in evident if _MIXED.match(written, one.start, one.end))
    if wording.cue.search(question) and (answer := wording.answer.search(text)):
        yield span(answer, "guessed")


@lru_cache(maxsize=16)
def _wordings(fields: Fields) -> list[_Wording]:
    return [_wording(key, spec) for key, spec in fields.items() if fields.is_described(key)]


def _wording(key: str, spec: FieldSpec) -> _Wording:
    rules = load("shapes")["declared"] | {"evident": [] if spec.cues else "{patterned}"}
    aliases = (name for choice, names in spec.choices.items() for name in (choice, *names))
    words = {
        "cue": literals([key.replace("_", " "), *spec.cues]),
        "choice": f"{_CHOICE}++",
        "patterned": f"{_PATTERNED}++",
        "shaped": "{choice}|{patterned}",
        "value": "{shaped}" if spec.pattern or spec.choices else rules["free_value"],
    }
    return _Wording(
        key,
        compiled([shape_of(spec.pattern)] if spec.pattern else []),
        compiled([literals(aliases)]),
        compiled([words["cue"]]),
        *(compiled([expand(rules[name], words)]) for name in _Wording._fields[4:]),
    )
