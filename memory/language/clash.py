"""Spot two texts that plainly differ on the same subject, in amount, duration or polarity."""

import re
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cache, lru_cache
from itertools import pairwise

from contextmode.memory.language.numerals import with_digits
from contextmode.memory.language.patterns import Pattern, compiled, expand, load, narrow
from contextmode.retrieval.terms import split_terms

_READ_CHARS = 2000  # several times a passage
_READ_SENTENCES = 20
_SAME_SUBJECT = 0.5  # of the shorter sentence's terms, the share that the other must have
_SAME_DENIAL = 0.6  # of the denied terms, the share that the other must affirm
_SAME_SCOPE = 0.5  # the same, of those after the negation, where the subject is shared
_FRAME_TERMS = 40  # aligning is quadratic
_FOREVER = 1e12
_TOLERANCE = 0.02  # a year is 12 months, and also 365 days
_MONEY = ("dollars", "euros", "pounds", "yuan")
_QUANTITY = " \0 "  # stands where a quantity was
_NUMBER = r"(?<![\d.,-])(\d{1,9}(?:,\d{3})*(?:\.\d+)?)(?: ?(?:-|~|to|到|至) ?(\d{1,9}))?"

_Terms = frozenset[str]
_Range = tuple[float, float]


@dataclass(frozen=True, slots=True)
class _Denial:
    """One clause's terms, on each side of its negation."""

    topic: _Terms
    scope: _Terms
    order: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class _Sentence:
    terms: _Terms
    subject: _Terms  # the terms before the first quantity
    affirmed: _Terms
    denials: list[_Denial]
    order: tuple[str, ...]  # the terms as they come
    preceded: dict[str, str]  # the term before each term, in its clause
    quantities: dict[str, list[_Range]]
    contrasts: dict[int, _Terms]
    dated: bool  # it holds for a named time alone


def clash(a: str, b: str) -> str | None:
    """The reason, "amount", "duration" or "polarity"; None unless the texts plainly differ."""
    ours, theirs = _sentences(a[:_READ_CHARS]), _sentences(b[:_READ_CHARS])
    pairs = [(one, other) for one in ours for other in theirs if _comparable(one, other)]
    agreeing: dict[str, bool] = {}  # one pair that agrees outweighs any that do not
    for one, other in pairs:
        alike = len(one.terms & other.terms) >= _SAME_SUBJECT * min(
            len(one.terms), len(other.terms)
        )
        if alike and not _told_apart(one.subject & other.subject, one, other):
            for kind in one.quantities.keys() & other.quantities.keys():
                same = _overlap(one.quantities[kind], other.quantities[kind])
                agreeing[kind] = agreeing.get(kind, False) or same
    if differing := [kind for kind, same in agreeing.items() if not same]:
        return "duration" if {"duration", "clock"} & set(differing) else "amount"
    denied = any(_denies(one, other, theirs) or _denies(other, one, ours) for one, other in pairs)
    return "polarity" if denied else None


def _comparable(one: _Sentence, other: _Sentence) -> bool:
    if one.terms.isdisjoint(other.terms) or one.dated != other.dated:
        return False
    return all(names & other.contrasts.get(index, names) for index, names in one.contrasts.items())


def _told_apart(shared: _Terms, one: _Sentence, other: _Sentence) -> bool:
    """Whether each qualifies a shared term in its own way: "wool coats", "leather coats"."""
    return any(
        one.preceded.get(term, term) not in other.terms
        and other.preceded.get(term, term) not in one.terms
        for term in shared
    )


def _overlap(ours: list[_Range], theirs: list[_Range]) -> bool:
    return any(max(x[0], y[0]) <= min(x[1], y[1]) * (1 + _TOLERANCE) for x in ours for y in theirs)


def _denies(one: _Sentence, other: _Sentence, others_text: list[_Sentence]) -> bool:
    """Whether one denies what the other affirms and its text nowhere denies."""
    # "No returns on gold plans" is a limit, not a denial.
    if one.contrasts.keys() - other.contrasts.keys():
        return False
    conceded = [denial.scope for sentence in others_text for denial in sentence.denials]
    return any(
        _is_affirmed(denial, other)
        and not _are_siblings(denial, other)
        and not _told_apart((denial.topic | denial.scope) & other.terms, one, other)
        and not any(denial.scope & scope for scope in conceded)
        for denial in one.denials
    )


def _is_affirmed(denial: _Denial, other: _Sentence) -> bool:
    whole, shared = denial.topic | denial.scope, denial.scope & other.affirmed
    if shared and len(whole & other.affirmed) >= _SAME_DENIAL * len(whole):
        return True
    # One Chinese character is too little to go by.
    telling = len("".join(shared)) > 1 and len(shared) >= _SAME_SCOPE * len(denial.scope)
    return telling and len(denial.topic & other.terms) >= _SAME_SUBJECT * len(denial.topic)


def _are_siblings(one: _Denial, other: _Sentence) -> bool:
    """One frame with one part swapped, as for the lid and the tray, speaks of two things."""
    edits = SequenceMatcher(None, one.order, other.order, autojunk=False).get_opcodes()
    return [edit[0] for edit in edits if edit[0] != "equal"] == ["replace"] and len(edits) > 1


@lru_cache(maxsize=512)
def _sentences(text: str) -> list[_Sentence]:
    text = narrow(text).lower()
    ends = [end.end() for end in _pattern("sentence_end").finditer(text)]
    parts = (text[start:end] for start, end in zip([0, *ends], [*ends, None], strict=True))
    stated = [part for part in parts if part and not _pattern("question").search(part)]
    return [_analyse(part) for part in stated[:_READ_SENTENCES]]


def _analyse(sentence: str) -> _Sentence:
    quantities: dict[str, list[_Range]] = {}
    terms: list[str] = []
    subject = None
    preceded: dict[str, str] = {}
    affirmed: set[str] = set()
    denials = []
    for clause in _pattern("clause_end").split(with_digits(sentence)):
        binding = not _pattern("circumstance").search(clause)
        rest = _take_quantities(clause, quantities if binding else {})
        sides = _pattern("negation").split(rest)
        rest, negations = " ".join(sides), len(sides) - 1
        if subject is None and _QUANTITY in rest:
            subject = [*terms, *_terms(rest.partition(_QUANTITY)[0])]
        terms += (words := _terms(rest))
        preceded |= {term: before for before, term in pairwise(words)}
        if binding and not negations:
            affirmed.update(words)
        elif binding and negations == 1 and len("".join(words)) > 1 and not _limits(quantities):
            topic, scope = (frozenset(_terms(side)) for side in sides)
            if not scope:  # "smoking is prohibited"
                topic, scope = scope, topic
            denials.append(_Denial(topic, scope, tuple(words[:_FRAME_TERMS])))
    contrasts = {
        index: frozenset(names)
        for index, pattern in enumerate(load("clash")["contrasts"])
        if (names := re.findall(pattern, sentence))
    }
    return _Sentence(
        frozenset(terms),
        frozenset(subject or terms),
        frozenset(affirmed),
        denials,
        tuple(terms[:_FRAME_TERMS]),
        preceded,
        quantities,
        contrasts,
        _pattern("dated").search(sentence) is not None,
    )


def _limits(quantities: dict[str, list[_Range]]) -> bool:
    """Whether a negation so far only sets a bound, as in "no returns after 30 days"."""
    return any(low < _FOREVER for ranges in quantities.values() for low, _ in ranges)


def _take_quantities(clause: str, into: dict[str, list[_Range]]) -> str:
    """Record the clause's quantities by kind, and return the clause without them."""
    for found in _pattern("clock").finditer(clause):
        hour, minute = (int(number) for number in re.findall(r"\d+", f"{found[0]} 0")[:2])
        minutes = 60 * (hour % 12) + minute  # "at 8" may be morning or evening
        into.setdefault("clock", []).append((minutes, minutes))
    clause, lasting = _pattern("forever").subn(_QUANTITY, _pattern("clock").sub(_QUANTITY, clause))
    if lasting:
        into.setdefault("duration", []).append((_FOREVER, _FOREVER))
    for kind, size, pattern in _units() if re.search(r"\d", clause) else ():
        for found in pattern.finditer(clause):
            sizes = [size * float(number.replace(",", "")) for number in found.groups() if number]
            into.setdefault(kind, []).append((min(sizes), max(sizes)))
        clause = pattern.sub(_QUANTITY, clause)
    clause, free = _pattern("free").subn(" cost ", clause)
    for kind in _MONEY if free else ():
        into.setdefault(kind, [(0, 0)])
    return clause


def _terms(clause: str) -> list[str]:
    """In order. Chinese counts by its characters, since pairs of them straddle words."""
    for word, pattern in _synonyms():
        clause = pattern.sub(f" {word} ", clause)
    pieces = re.findall(r"[a-z' ]+|[^\W\d]", _pattern("empty").sub(" ", clause))
    terms = (term for piece in pieces for term in split_terms(piece))
    return [term for term in terms if len(term) > 1 or not term.isascii()]


@cache
def _synonyms() -> list[tuple[str, Pattern]]:
    return [
        (word, compiled([expand(said, {})])) for word, said in load("clash")["synonyms"].items()
    ]


@cache
def _pattern(name: str) -> Pattern:
    return compiled([expand(load("clash")[name], {})])


@cache
def _units() -> list[tuple[str, int, Pattern]]:
    units = []
    for kind, sizes in load("clash")["units"].items():
        for source, size in sizes.items():
            unit = expand(source, {})
            signed = [rf"(?=[$€£¥]){unit} ?{_NUMBER}"] if kind in _MONEY else []
            units.append((kind, size, compiled([rf"{_NUMBER}[ -]?{unit}", *signed])))
    return units
