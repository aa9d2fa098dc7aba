"""One user turn: its sentences and clauses, and which parts the user asserts of themselves."""

import re
from bisect import bisect_right
from datetime import UTC, datetime
from functools import cached_property

from contextmode.memory.language.grammar import Grammar
from contextmode.memory.language.numerals import with_digits
from contextmode.memory.language.patterns import compiled, literals, narrow
from contextmode.memory.language.secrets import secret_spans

Span = tuple[int, int]

REACH_CHARS = 80  # how far a word such as "not" or "order" bears on a value


class Turn:
    """Most turns state nothing, so everything here is worked out only when first asked for."""

    def __init__(self, written: str, previous: str, grammar: Grammar) -> None:
        self.written = written
        self.text = narrow(written)
        self.previous = narrow(previous)  # what the assistant said just before
        self.grammar = grammar
        self._found: dict[str, list[Span]] = {}

    @cached_property
    def questions(self) -> list[str]:
        """The assistant's sentences that want an answer."""
        sentences = re.split(r"(?<=[.!?] )|(?<=[。\n])", self.previous)
        return [one for one in sentences if self.grammar.marks["asking"].search(one)]

    @cached_property
    def corrects(self) -> bool:
        """Whether the user mends a slip, or answers that the assistant found no such thing."""
        return bool(self.marks("mistake") or self.grammar.marks["unfound"].search(self.previous))

    @cached_property
    def was_acknowledged(self) -> bool:
        """Whether the assistant has only confirmed taking something down."""
        return self.grammar.marks["noted"].match(self.previous) is not None

    def was_echoed(self, value: str) -> bool:
        """Whether the assistant has just used the value, or its first word, as with a name."""
        return any(places(word, self.previous) for word in value.split()[:1])

    def find(self, value: str) -> list[Span]:
        return places(value, self.text)

    def marks(self, name: str) -> list[Span]:
        if name not in self._found:
            self._found[name] = [
                mark.span() for mark in self.grammar.marks[name].finditer(self.text)
            ]
        return self._found[name]

    def has(self, name: str, start: int, end: int) -> bool:
        return self.grammar.marks[name].search(self.text[start:end]) is not None

    def sentence(self, at: int) -> Span:
        return self._around(at, self.marks("sentence_end"))

    def clause(self, at: int) -> Span:
        return self._around(at, self._clause_ends)

    def clauses(self) -> list[Span]:
        return [self.clause(at) for at in (0, *(end for _, end in self._clause_ends))]

    def asserts(self, start: int, end: int) -> bool:
        """Whether the words are meant as true, and of the user."""
        after = self.text[end : end + REACH_CHARS]
        return self.is_own(start, end) and not self.grammar.marks["anothers_after"].match(after)

    def is_own(self, start: int, end: int) -> bool:
        """Not supposed, quoted, secret, or in a part of the sentence that is about another."""
        sentence, clause = self.sentence(start)[0], self.clause(start)[0]
        scopes = {"task": 0, "supposed": sentence, "hedged": clause}
        hidden = (*self._secrets, *self.marks("quoted"))
        return not (
            any(
                since <= at <= start for name, since in scopes.items() for at, _ in self.marks(name)
            )
            or any(first < end and start < last for first, last in hidden)
            or self._is_anothers(sentence, start)
        )

    def follows_another(self, at: int) -> bool:
        """Whether the talk has turned to someone else, and this clause does not turn it back."""
        if self.has("self", *self.clause(at)):
            return False
        companion, you = self.grammar.marks["companion"], self.grammar.marks["yourself"]
        others = [end for _, end in self.marks("companion") if end <= at]
        if not others:
            return any(companion.search(one) and not you.search(one) for one in self.questions[-1:])
        return not any(others[-1] <= start <= at for start, _ in self.marks("own"))

    def is_doubted(self, start: int, end: int) -> bool:
        """Whether a value's clause, or a next one that refers to it, says anything against it."""
        first, last = self.clause(start)[0], self.clause(end)[1]
        if remark := self.grammar.marks["remark"].match(self.text, last):
            last = self.clause(remark.end())[1]
        return self.has("doubt", first, start) or self.has("doubt", end, last)

    def is_denied(self, start: int, end: int) -> bool:
        """Whether the words around a value say that it is wrong or outdated."""
        first = max(self.clause(start)[0], start - REACH_CHARS)
        after = self.grammar.marks["denied_after"].match(self.text, end)
        return after is not None or self.has("denied_before", first, start)

    def is_question(self, at: int) -> bool:
        start, end = self.clause(at)
        return self.has("question", start, end + 1) and not self.has("polite", start, end)

    def since(self, position: int, now: datetime) -> datetime | None:
        """The time that the clause names, or that a clause before it consists of."""
        start, end = self.clause(position)
        before = self.clause(max(start - 1, self.sentence(position)[0]))
        when = self.grammar.marks["when"]
        found = when.search(self.text, start, end) or when.fullmatch(self.text, *before)
        if found is None:
            return None
        import dateparser

        phrase = with_digits(found[found.lastindex or 0].lower())
        for said, meant in self.grammar.dates:
            phrase = said.sub(meant, phrase)
        base = now.replace(tzinfo=None)
        first = {"PREFER_DAY_OF_MONTH": "first", "PREFER_MONTH_OF_YEAR": "first"}
        settings = {"RELATIVE_BASE": base, "PREFER_DATES_FROM": "past", "TIMEZONE": "UTC", **first}
        date: datetime | None = dateparser.parse(phrase, languages=["en", "zh"], settings=settings)
        return date.replace(tzinfo=now.tzinfo or UTC) if date and date <= base else None

    def _is_anothers(self, sentence: int, at: int) -> bool:
        """Whether the person last mentioned in the sentence is someone else."""
        others = [end for start, end in self.marks("other") if sentence <= start < at]
        return bool(others) and not any(others[-1] <= me <= at for me, _ in self.marks("self"))

    def _around(self, at: int, breaks: list[Span]) -> Span:
        index = bisect_right(breaks, at, key=lambda span: span[1])
        start = breaks[index - 1][1] if index else 0
        return start, max(start, breaks[index][0]) if index < len(breaks) else len(self.text)

    @cached_property
    def _clause_ends(self) -> list[Span]:
        return sorted(self.marks("sentence_end") + self.marks("clause_end"), key=lambda s: s[1])

    @cached_property
    def _secrets(self) -> list[Span]:
        return secret_spans(self.text)


def places(value: str, text: str) -> list[Span]:
    if not value or narrow(value).lower() not in text.lower():  # spares compiling a pattern
        return []
    return [found.span() for found in compiled([literals([value])]).finditer(text)]
