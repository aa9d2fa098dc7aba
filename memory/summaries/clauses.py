"""Split turns into clauses that can stand alone, and weigh what each one says."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import zip_longest
from typing import NamedTuple

from contextmode.memory.rules import Rules
from contextmode.retrieval.terms import CJK, fold, language_of, split_terms

RULES = Rules(__package__, "clauses.toml")

_MAX_CLAUSE_CHARS = 240
_END_CHARS = 6000  # of a longer turn, only this much of each end is read
_SENTENCE = re.compile(
    r"(?<=[。！？；\n])|(?<=[.!?;])(?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St|Mt)\.)(?<!Mrs\.)\s+"
)
# A comma before a capital or a digit is usually inside a place, a date or a list.
_COMMA = re.compile(r"(?<=，)|(?<=,) +(?=[a-z]|I\b)|(?<=\w) (?=and (?:I|it|my|can)\b|but\b)")
_ANY_COMMA = re.compile(r"(?<=[，、])|(?<=,) +")
_EDGES = " \t\r\n,.!;:，。！；：、-"
_CJK_RUN = re.compile(f"[{CJK}]{{2,}}")

# What a mention is worth, by its kind and then by who made it.
_IDENTIFIER, _FIGURE, _NAME, _TIME, _WORD, _PAIR = 5.0, 2.0, 1.6, 1.2, 0.35, 0.3
_SPEAKER = {"user": 1.0, "assistant": 0.15, "tool": 0.15}
_SETTLED = 0.6  # the assistant's word, where it says what was done or agreed
_ASKED = 0.5  # plain words count for less in a question, and for more in a wish
_WANTED = 1.5
_REVERSAL = 1.5  # leaving out a correction would leave the summary wrong, not just short


class Turn(NamedTuple):
    position: int
    role: str
    name: str | None
    text: str
    tokens: int


class Clause(NamedTuple):
    position: int
    place: int
    role: str
    name: str | None
    text: str
    mentions: dict[str, float]


def clauses_of(turns: Sequence[Turn]) -> Iterator[Clause]:
    for turn, reply in zip_longest(turns, turns[1:]):
        verdict = _verdict(reply) if turn.role == "assistant" else None
        for place, said in enumerate(_split(turn.text)):
            if not (text := _trimmed(said)):
                continue
            answered = verdict if verdict and RULES.match("offer", text) else None
            if mentions := _mentions(text, turn.role, answered == "accepted"):
                text = _in_third_person(text, turn.role)
                if answered:
                    text += RULES.data["words"][language_of(text)][answered]
                yield Clause(turn.position, place, turn.role, turn.name, text, mentions)


def entities(text: str) -> set[str]:
    """The names, ids, dates and amounts in a text, folded for comparing."""
    found = RULES["figure"].findall(text) + RULES["name"].findall(text)
    return {fold(entity).lstrip("$€£¥").replace(",", "") for entity in found}


def identifiers(text: str) -> set[str]:
    """Figures that name one thing, such as an order: not years, times or amounts."""
    figures = map(fold, RULES["figure"].findall(text))
    return {figure for figure in figures if RULES.match("reference", figure)}


def missing(wanted: set[str], text: str) -> list[str]:
    """Those of the entities that the text does not hold as whole words."""
    folded = fold(text).replace(",", "")
    return sorted(
        entity
        for entity in wanted
        if not re.search(rf"(?<![a-z\d]){re.escape(entity)}(?!\d)", folded)
    )


def _split(text: str) -> Iterator[str]:
    if len(text) > 2 * _END_CHARS:
        text = f"{text[:_END_CHARS]}\n{text[-_END_CHARS:]}"
    for sentence in _SENTENCE.split(text):
        start = 0
        for comma in (_COMMA if len(sentence) <= _MAX_CLAUSE_CHARS else _ANY_COMMA).finditer(
            sentence
        ):
            if RULES.match("governing", sentence[start : comma.start()]):
                break
            if not RULES["governing"].match(sentence, comma.end()):
                yield sentence[start : comma.start()]
                start = comma.end()
        yield sentence[start:]


def _trimmed(clause: str) -> str:
    asks = clause.rstrip().endswith(("?", "？"))
    text, before = " ".join(clause.split()).strip(_EDGES + "?？"), None
    if len(text) > _MAX_CLAUSE_CHARS:
        return text[:_MAX_CLAUSE_CHARS] + "…"
    while text != before:
        before = text
        if filler := RULES["leading"].match(text):
            text = text[filler.end() :].lstrip(_EDGES)
        text = _trailing().sub("", text).rstrip(_EDGES)
    return text + "?" if text and asks else text


@cache
def _trailing() -> re.Pattern[str]:
    return re.compile(f"(?:{RULES['trailing'].pattern})$", re.IGNORECASE)


def _verdict(reply: Turn | None) -> str | None:
    if reply is None or reply.role != "user":
        return None
    if RULES.match("declining", reply.text[:200]):
        return "declined"
    return "accepted" if RULES.match("accepting", reply.text[:200]) else None


def _mentions(text: str, role: str, accepted: bool) -> dict[str, float]:
    plain = RULES["common"].sub(" ", RULES["figure"].sub(" ", text))
    tone = (
        _WANTED if RULES.match("wanting", text) else _ASKED if RULES.match("question", text) else 1
    )
    worth = {term: _WORD * tone for term in split_terms(plain) if term.isascii()}
    for run in _CJK_RUN.findall(plain):
        worth |= {run[at : at + 2]: _PAIR * tone for at in range(len(run) - 1)}
    # A user's bare answer starts with its name, which the capital of a sentence would hide.
    named = f"x {text}" if role == "user" and len(text.split()) <= 3 else text
    for kind, weight in ("time_or_count", _TIME), ("name", _NAME):
        for found in RULES[kind].findall(named):
            worth["".join(split_terms(found)[:1]) if found.isascii() else found] = weight
    worth.pop("", None)
    settled = role != "user" and (accepted or RULES.match("standing", text))
    speaker = _SETTLED if settled else _SPEAKER[role]
    worth = {mention: weight * speaker for mention, weight in worth.items()}
    for figure in map(fold, RULES["figure"].findall(text)):
        is_identifier = RULES.match("identifier", figure)
        worth[figure] = (_IDENTIFIER if is_identifier else _FIGURE) * speaker
    if RULES.match("negation", text):  # "not Tuesday" is news even after "Tuesday"
        return {f"not {mention}": weight * _REVERSAL for mention, weight in worth.items()}
    return worth


def _in_third_person(text: str, role: str) -> str:
    for pattern, replacement in _voice(role):
        text = pattern.sub(replacement, text)
    return text.removesuffix("?") if text.startswith("asks to ") else text


@cache
def _voice(role: str) -> list[tuple[re.Pattern[str], str]]:
    rules = RULES.data.get(f"{role}_voice", ())
    return [(re.compile(pattern, re.IGNORECASE), replacement) for pattern, replacement in rules]
