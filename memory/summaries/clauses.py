"""Split turns into clauses that can stand alone, and weigh what each one says."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import zip_longest
from typing import NamedTuple

from contextmode.memory.language.secrets import reveals_secret
from contextmode.memory.rules import Rules
from contextmode.retrieval.terms import CJK, fold, language_of, split_terms

RULES = Rules(__package__, "clauses.toml")

FAILED = "[failed"  # how the stored text of a failed tool run begins

_MAX_CLAUSE_CHARS = 240
_END_CHARS = 6000  # of a longer turn, only this much of each end is read
_SENTENCE = re.compile(
    r"(?<=[。！？；\n])|(?<=[.!?;])(?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St|Mt)\.)(?<!Mrs\.)\s+"
)
# A comma before a capital or a digit is usually inside a place, a date or a list.
_COMMA = re.compile(r"(?<=，)|(?<=,) +(?=[a-z]|I\b)|(?<=\w) (?=and (?:I|it|my|can)\b)")
_ANY_COMMA = re.compile(r"(?<=[，、])|(?<=,) +")
_EDGES = " \t\r\n,.!;:，。！；：、"
_QUOTATION = re.compile('["“「]')  # whose "I" is somebody else
_CJK_RUN = re.compile(f"[{CJK}]{{2,}}")

# What a mention is worth, by its kind and then by who made it.
_IDENTIFIER, _FIGURE, _NAME, _TIME, _WORD, _PAIR = 5.0, 2.0, 1.6, 1.2, 0.35, 0.3
_SPEAKER = {"user": 1.0, "assistant": 0.15, "tool": 0.15}
_SETTLED = 0.6  # the assistant's word, where it says what was done or agreed
_ASKED = 0.5  # plain words count for less in a question, and for more in a wish
_WANTED = 1.5
_RETRACTION = 6.0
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
        # Of a failed run only the failure is told, as the rest would read as done.
        failed = turn.role == "tool" and turn.text.startswith(FAILED)
        pieces = [turn.text] if failed else list(_split(turn.text))
        texts = [(place, text) for place, piece in enumerate(pieces) if (text := _trimmed(piece))]
        verdict = _verdict(reply) if turn.role == "assistant" else None
        asked = [place for place, text in texts if text.endswith("?") or RULES.match("offer", text)]
        for place, text in texts:
            answer = verdict if place in asked[-1:] else None
            mentions = _mentions(text, turn.role, answer is not None)
            if turn.role == "user" and RULES.match("retraction", text):
                mentions[f"retraction at {turn.position}"] = _RETRACTION
            if mentions and not reveals_secret(text):
                text = _in_third_person(text, turn.role)
                if answer:
                    text += RULES.data["words"][language_of(text)][answer]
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
        if not re.search(rf"(?<![a-z\d]){re.escape(entity)}(?!\.?\d{_ending(entity)})", folded)
    )


def _ending(entity: str) -> str:
    """Ann is not in Annual, while 5 is in 5pm."""
    return "|[a-z]{2}" if entity[-1:].isalpha() else "|s\\b"


def _split(text: str) -> Iterator[str]:
    if len(text) > 2 * _END_CHARS:
        text = f"{text[:_END_CHARS]}\n{text[-_END_CHARS:]}"
    for sentence in _SENTENCE.split(text):
        start = 0
        commas = _COMMA if len(sentence) <= _MAX_CLAUSE_CHARS else _ANY_COMMA
        for comma in commas.finditer(sentence):
            rest = sentence[comma.end() : comma.end() + _MAX_CLAUSE_CHARS]
            if RULES.match("governing", sentence[start : comma.start()]) or RULES.match(
                "qualifying", rest
            ):
                break
            if not RULES["governing"].match(rest):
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
        return "no"
    return "yes" if RULES.match("accepting", reply.text[:200]) else None


def _mentions(text: str, role: str, answered: bool) -> dict[str, float]:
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
    settled = role != "user" and (answered or RULES.match("standing", text))
    speaker = _SETTLED if settled else _SPEAKER[role]
    worth = {mention: weight * speaker for mention, weight in worth.items()}
    for figure in map(fold, RULES["figure"].findall(text)):
        is_identifier = RULES.match("identifier", figure)
        worth[figure] = (_IDENTIFIER if is_identifier else _FIGURE) * speaker
    if RULES.match("negation", text):  # "not Tuesday" is news even after "Tuesday"
        return {f"not {mention}": weight * _REVERSAL for mention, weight in worth.items()}
    return worth


def _in_third_person(text: str, role: str) -> str:
    for pattern, replacement in () if _QUOTATION.search(text) else _voice(role):
        text = pattern.sub(replacement, text)
    return text.removesuffix("?") if text.startswith("asks to ") else text


@cache
def _voice(role: str) -> list[tuple[re.Pattern[str], str]]:
    rules = RULES.data.get(f"{role}_voice", ())
    return [(re.compile(pattern, re.IGNORECASE), replacement) for pattern, replacement in rules]
