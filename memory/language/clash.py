"""Spot two texts that plainly differ on the same subject, in amount, duration or polarity."""

import re
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import pairwise

from contextmode.memory.language.numerals import with_digits
from contextmode.memory.language.rules import Pattern, compiled, expand, load, narrow
from contextmode.retrieval.terms import split_terms

_READ_CHARS = 2000  # several times a passage
_READ_SENTENCES = 20
_SAME_SUBJECT = 0.5  # of the shorter sentence's terms, the share that the other must have
_SAME_DENIAL = 0.6  # of the denied terms, the share that the other must affirm
_TOLERANCE = 0.02  # a year is 12 months, and also 365 days
_MONEY = ("dollars", "euros", "pounds", "yuan")
_QUANTITY = " \0 "  # stands where a quantity was
_NUMBER = r"(?<![\d.,-])(\d{1,9}(?:,\d{3})*(?:\.\d+)?)(?: ?(?:-|~|to|到|至) ?(\d{1,9}))?"

_Terms = frozenset[str]
_Range = tuple[float, float]


@dataclass(frozen=True, slots=True)
class _Sentence:
    terms: _Terms
    subject: _Terms  # the terms before the first quantity
    affirmed: _Terms
    denials: list[_Terms]  # the terms of each clause with a negation
    preceded: dict[str, str]  # the term before each term, in its clause
    quantities: dict[str, list[_Range]]
    contrasts: dict[int, _Terms]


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
        return "duration" if "duration" in differing else "amount"
    denied = any(_denies(one, other, theirs) or _denies(other, one, ours) for one, other in pairs)
    return "polarity" if denied else None


def _comparable(one: _Sentence, other: _Sentence) -> bool:
    return not one.terms.isdisjoint(other.terms) and all(
        names & other.contrasts.get(index, names) for index, names in one.contrasts.items()
    )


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
    # "No returns after 30 days" and "no returns on gold plans" are limits, not denials.
    if one.quantities or one.contrasts.keys() - other.contrasts.keys():
        return False
    return any(
        len(denial & other.affirmed) >= _SAME_DENIAL * len(denial)
        and not _told_apart(denial & other.terms, one, other)
        and not any(denial & theirs for sentence in others_text for theirs in sentence.denials)
        for denial in one.denials
    )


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
        rest, negations = _pattern("negation").subn(" ", rest)
        if subject is None and _QUANTITY in rest:
            subject = [*terms, *_terms(rest.partition(_QUANTITY)[0])]
        terms += (words := _terms(rest))
        preceded |= {term: before for before, term in pairwise(words)}
        if binding and not negations:
            affirmed.update(words)
        elif binding and negations == 1 and len("".join(words)) > 1:
            denials.append(frozenset(words))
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
        preceded,
        quantities,
        contrasts,
    )


def _take_quantities(clause: str, into: dict[str, list[_Range]]) -> str:
    """Record the clause's quantities by kind, and return the clause without them."""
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
