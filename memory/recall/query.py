"""What a search looks for: weighted terms, and a vector that is made once, when first needed."""

import re
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Literal

from contextmode.memory.rules import Rules
from contextmode.retrieval.encoder.loader import Encoder
from contextmode.retrieval.encoder.spec import QueryVector
from contextmode.retrieval.errors import UnavailableError
from contextmode.retrieval.terms import split_terms

_CUES = Rules(__package__, "cues.toml")
_STANDING_CHARS = 400  # a longer message costs too much to carry unasked
_COURTESY_CHARS = 40
_QUESTION_CHARS = 400  # in a longer input, a date or a "where" is most likely in what was pasted
_TELLING_CHARS = 300
_FRAMING_WEIGHT = 0.2
_SHORT_NAME_CHARS = 3  # 王小明 is also called 小明
_FOLLOW_UP_WORDS = 3
_BORROWED_CHARS = 200
_BORROWED_WEIGHT = 0.4
_END_CHARS = 4000  # of a longer input, only this much of each end gives terms
_IDENTIFIER = re.compile(r"(?=.*\d{3})(?!\d{1,4}$|\d+(?:s|st|nd|rd|th)$)[a-z\d]+")
_CAPITALISED = re.compile(r"(?<=\w )[A-Z]\w+")

Trait = Literal["about_user", "holds_name", "holds_time"]


def states_preference(text: str) -> bool:
    return len(text) <= _STANDING_CHARS and _CUES.match("standing", text)


def states_wish(text: str) -> bool:
    return states_preference(text) or _CUES.match("wish", text[:_STANDING_CHARS])


def tells(what: Trait, text: str) -> bool:
    return _CUES.match(what, text[:_TELLING_CHARS])


@cache
def _time_terms() -> frozenset[str]:
    words = _CUES.data["words"]
    return frozenset(split_terms(words["times"]) + words["chinese_times"].split())


@cache
def _framing_terms() -> frozenset[str]:
    return frozenset(split_terms(_CUES.data["words"]["framing"]))


class Query:
    def __init__(self, text: str, encoder: Encoder, earlier: Sequence[str] = ()) -> None:
        """`earlier` holds the turns just before, from which a short follow-up borrows."""
        if len(text) > 2 * _END_CHARS:
            text = f"{text[:_END_CHARS]}\n{text[-_END_CHARS:]}"
        terms = split_terms(text)
        self.weights = dict.fromkeys(terms, 1.0)
        self.about_user = _CUES.match("about_user", text)
        self.looks_back = _CUES.match("looks_back", text)
        self.personal = self.about_user or _CUES.match("request", text)
        self.is_courtesy = len(text) <= _COURTESY_CHARS and bool(
            _CUES["courtesy"].fullmatch(text.strip())
        )
        self.question = text if len(text) <= _QUESTION_CHARS else ""
        if earlier and _is_follow_up(text, terms):
            borrowed = " ".join(turn[:_BORROWED_CHARS] for turn in earlier)
            self.weights = dict.fromkeys(split_terms(borrowed), _BORROWED_WEIGHT) | self.weights
            text = f"{borrowed} {text}"
        self.identifiers = [term for term in self.weights if _IDENTIFIER.fullmatch(term)]
        self.degraded: set[str] = set()
        self.text = text
        self._encoder = encoder

    def asks(self, what: Literal["asks_time", "asks_name", "about_assistant"]) -> bool:
        return _CUES.match(what, self.question)

    def names(self, name: str, term: str) -> bool:
        """Whether a term of the name means its bearer. "refund" does not mean "Refund Desk"."""
        return (
            len(name) <= _SHORT_NAME_CHARS
            or self.weights.keys() >= set(split_terms(name))
            or term in split_terms(" ".join(_CAPITALISED.findall(self.text)))
        )

    def topic(self, dated: bool) -> dict[str, float]:
        """The weights, lowered for words that only frame the question or place it in time."""
        framing = _framing_terms() | _time_terms() if dated else _framing_terms()
        return {
            term: weight * _FRAMING_WEIGHT if term in framing else weight
            for term, weight in self.weights.items()
        }

    @property
    def names_only_days(self) -> bool:
        """Whether it has no topic besides its days, as in "What did I tell you yesterday?"."""
        return self.weights.keys() <= _framing_terms() | _time_terms()

    @cached_property
    def vector(self) -> QueryVector | None:
        if not self.text.strip():
            return None
        try:
            return self._encoder.embed_query(self.text)
        except UnavailableError:
            self.degraded.add("encoder")
            return None


def _is_follow_up(text: str, terms: list[str]) -> bool:
    # A Chinese word of two characters makes about four terms.
    words = sum(1 if term.isascii() else 0.25 for term in terms)
    return not terms or (words <= _FOLLOW_UP_WORDS and _CUES.match("follow_up", text))
