"""What one user turn states about the user, found by rules alone. Precision comes first."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

from contextmode.memory.language.afterthoughts import Recent, afterthoughts, with_a_wrong_digit
from contextmode.memory.language.fields import Fields
from contextmode.memory.language.grammar import grammar
from contextmode.memory.language.mentions import IMPLIED, STATED, Mention, Reader, lookalike
from contextmode.memory.language.patterns import narrow
from contextmode.memory.language.secrets import holds_secret
from contextmode.memory.language.turn import Turn
from contextmode.memory.language.withdrawals import withdrawals
from contextmode.retrieval.errors import InvalidInputError
from contextmode.retrieval.terms import split_terms

__all__ = ["Statement", "extract", "holds_secret"]

_END_CHARS = 1500  # the middle of a longer turn is pasted matter, not the user's own words
_IDENTITY = ("name", "phone", "email", "address")
_CLAUSE_CHARS = 200
_RECENT_VALUES = 8  # of a field's current values, those that a turn may correct
_QUESTION_CHARS = 400  # of the assistant's turn, only the end can be what the user answers
_CHINESE = re.compile("[\u4e00-\u9fff]")
_AFTER_LAST_BREAK = re.compile(r"(?s).*[\n。！？]|.*[.!?](?= )")
_UP_TO_FIRST_BREAK = re.compile(r"[\n。！？]|[.!?] |$")


@dataclass(frozen=True, slots=True)
class Statement:
    key: str | None  # None for free text
    value: str  # negated and empty: every value of the key is retracted
    negated: bool = False
    topic: str | None = None  # free texts with the same topic replace one another
    confidence: float = IMPLIED
    since: datetime | None = None


def extract(
    text: str,
    at: datetime,
    previous_assistant: str | None,
    current: Mapping[str, Sequence[str]],
    fields: Fields,
    just_said: Sequence[Statement] = (),
) -> list[Statement]:
    """The turn's statements, to be applied in order.

    `current` lists values oldest first. `just_said` holds the values that the user last gave in
    this session, one or two turns ago, which "scratch that" or "I meant Graz" refers to.
    """
    text, previous = _ends(text).strip(), (previous_assistant or "")[-_QUESTION_CHARS:]
    languages = ("en", "zh") if _CHINESE.search(text + previous) else ("en",)
    turn = Turn(text, previous, grammar(fields, languages))
    mentions = _mentions(turn, current, _recent(turn, just_said))
    placed = [(one.start, found) for one in mentions for found in _keyed(one, turn, at, fields)]
    placed += _lasting(turn, at, mentions)
    ordered = [statement for _, statement in sorted(placed, key=lambda pair: pair[0])]
    return list(_with_corrections(_once_each(ordered), turn, current, fields))


def _ends(text: str) -> str:
    """Whole sentences only, since a cut could drop a "not" or half of a number."""
    if len(text) <= 2 * _END_CHARS:
        return text
    head, tail = _AFTER_LAST_BREAK.match(text[:_END_CHARS]), text[-_END_CHARS:]
    return f"{head[0] if head else ''}\n{_UP_TO_FIRST_BREAK.split(tail, maxsplit=1)[1]}"


def _mentions(
    turn: Turn, current: Mapping[str, Sequence[str]], recent: list[Recent]
) -> list[Mention]:
    found = []
    sole = sum(bool(values) for key, values in current.items() if key != "request") == 1
    sole = sole and all(one.rules.key != "request" for one in recent)
    mistyped = with_a_wrong_digit(turn, recent)
    for rules in turn.grammar.fields:
        held = current.get(rules.key, ())[-_RECENT_VALUES:]
        if rules.key == "allergy":
            found += Reader(turn, rules, held).phrases_and_answers()
            continue
        given = Reader(turn, rules, held).mentions()
        found += given + (withdrawals(turn, rules, held, given, sole, mistyped) if held else [])
    found = [one for one in found if not any(_gives_way(one, other) for other in found)]
    found += afterthoughts(turn, recent, found)
    return [one for one in found if not _is_weak_replacement(one, turn, current)]


def _is_weak_replacement(one: Mention, turn: Turn, current: Mapping[str, Sequence[str]]) -> bool:
    """A shape or a bare answer is a guess, which takes the place of no held value."""
    guessed = one.confidence < STATED and not one.negated and one.key in _IDENTITY
    return guessed and bool(current.get(one.key)) and not (turn.corrects or turn.marks("change"))


def _recent(turn: Turn, just_said: Sequence[Statement]) -> list[Recent]:
    return [
        Recent(rules, one.value)
        for one in just_said[-_RECENT_VALUES:]
        for rules in turn.grammar.fields
        if rules.key == one.key != "allergy" and not one.negated
    ]


def _gives_way(one: Mention, other: Mention) -> bool:
    """Words are one field's value, and giving a new address is no open request."""
    if one.key == other.key or not one.said:
        return False
    if one.key == "request":
        return bool(other.said) and other.key != "order_id" and one.start <= other.start < one.end
    return (one.start, one.end) == (other.start, other.end) and one.confidence < other.confidence


def _keyed(mention: Mention, turn: Turn, at: datetime, fields: Fields) -> Iterator[Statement]:
    key, said, spec = mention.key, narrow(mention.said), fields.spec(mention.key)
    if not said:
        yield Statement(key, "", True, confidence=mention.confidence)
        return
    values = [mention.said]
    if spec.strict and spec.choices and not spec.pattern:
        values = [
            fields.choice(key, name) or name for name in turn.grammar.choices[key].findall(said)
        ]
        # Of "email or text", the first is the preferred one.
        values = values if mention.negated or spec.many else values[:1]
    elif key == "allergy":
        values = turn.grammar.marks["list_break"].split(said)
    since = None if key in ("order_id", "request") else turn.since(mention.start, at)
    for value in filter(None, map(str.strip, values)):
        with suppress(InvalidInputError):  # not a value of this field after all
            fields.check(key, value)
            yield Statement(key, value, mention.negated, None, mention.confidence, since)


def _lasting(turn: Turn, at: datetime, keyed: list[Mention]) -> Iterator[tuple[int, Statement]]:
    taken = {turn.clause(mention.start) for mention in keyed}
    for topic, pattern in turn.grammar.lasting.items():
        for found in pattern.finditer(turn.text):
            start, (_, end) = found.start(), (clause := turn.clause(found.start()))
            if clause in taken or end - start > _CLAUSE_CHARS or turn.is_question(start):
                continue
            if not turn.asserts(start, end) or turn.has("passing", start, end):
                continue
            taken.add(clause)
            name = _topic(topic, found[found.lastindex] if found.lastindex else None)
            said = turn.written[start:end].strip()
            yield start, Statement(None, said, False, name, IMPLIED, turn.since(start, at))


def _topic(kind: str, about: str | None) -> str | None:
    if about is None:
        return None if kind == "other" else kind
    stems = about if _CHINESE.search(about) else " ".join(split_terms(about))
    return f"{kind}:{stems}" if stems else None


def _once_each(statements: list[Statement]) -> list[Statement]:
    last = {(one.key, one.value.casefold(), one.negated): one for one in statements}
    return [one for one in statements if last[one.key, one.value.casefold(), one.negated] is one]


def _with_corrections(
    statements: list[Statement], turn: Turn, current: Mapping[str, Sequence[str]], fields: Fields
) -> Iterator[Statement]:
    """Name what "sorry, I mistyped" takes back, and keep "my old one is gone" off the new value."""
    denied = {statement.key for statement in statements if statement.negated}
    stated: set[str | None] = set()
    for statement in statements:
        key = statement.key
        if not statement.value and key in stated:
            continue
        if key and fields.spec(key).many and key not in denied | stated | {"allergy"}:
            held = current.get(key, ())
            new = fields.normal(key, statement.value) not in {fields.normal(key, v) for v in held}
            if new and (wrong := _mistaken(statement.value, held, turn)):
                yield replace(statement, value=wrong, negated=True, since=None)
        if not statement.negated:
            stated.add(key)
        yield statement


def _mistaken(value: str, held: Sequence[str], turn: Turn) -> str | None:
    if not held or not turn.corrects or turn.marks("addition"):
        return None
    return lookalike(value, held[-_RECENT_VALUES:]) or held[-1]
