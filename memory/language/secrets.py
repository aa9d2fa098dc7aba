"""Find secrets in text: by their shape, by a label, or by the question that they answer."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from contextmode.memory.language.labels import Said
from contextmode.memory.language.patterns import Pattern, compiled, expand, load, narrow
from contextmode.memory.language.shapes import Place

CARD, NATIONAL_ID, SECRET = "[card number]", "[national id]", "[secret]"
PLACEHOLDER = re.compile("|".join(map(re.escape, (CARD, NATIONAL_ID, SECRET))))
QUESTION_REACH = 6  # turns after a question that may still answer it

_LABEL_CHARS = 40
_QUESTION_CHARS = 600  # a question ends its turn
_ANSWER_CHARS = 200
_ANSWER_WORDS = 3
_USUAL_CODE_CHARS = 7
_SENTENCE = re.compile(r"[^.!?。\n]+[.!?。]?")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|[-. ]")


class _Question(NamedTuple):
    kind: str  # of its answer: code, password or word
    by_user: bool
    # Where it asks for other things too, the secret's place among the answers: first or last.
    place: int | None


def holds_secret(text: str) -> bool:
    """Whether the text may have a secret in it, masked or not."""
    return PLACEHOLDER.search(text) is not None or reveals_secret(text)


def reveals_secret(text: str) -> bool:
    """Whether the text may have a secret in it that is not masked."""
    return bool(_unmasked_spans(narrow(text)))


def has_cue(text: str) -> bool:
    """A quick test that most turns fail, and every text with a shape, label or question passes."""
    return _cue().search(text.lower()) is not None


def shape_spans(text: str) -> list[tuple[Place, str]]:
    """Each with its placeholder. A number that is called an order's is not taken for a card.

    This and the other `_spans` functions take narrowed text.
    """
    numbers = [each for each in number_spans(text) if not _is_ordinary(text, each[0][0])]
    mistyped = [(span, CARD) for span in _spans(_pattern("named_card"), text)]
    return numbers + mistyped + [(span, SECRET) for span in _spans(_pattern("key"), text)]


def number_spans(text: str) -> list[tuple[Place, str]]:
    ids = [(span, NATIONAL_ID) for span in _spans(_pattern("national_id"), text)]
    return ids + [(span, CARD) for span in _card_spans(text)]


def labelled_spans(text: str) -> list[Place]:
    found = (span for rule in _labelled() for span in _spans(rule, text))
    return [(start, start + len(text[start:end].rstrip(".:?*"))) for start, end in found]


def is_secret_under(key: str, value: str) -> bool:
    """For a JSON value. A form's error, such as {"password": "required"}, is no secret."""
    if not _pattern("json_key").fullmatch(_CAMEL_HUMP.sub("_", key)):
        return False
    is_message = all(word.isalpha() for word in value.split()) and _pattern("state").match(value)
    return len(value.strip("* ")) > 2 and not (is_message or PLACEHOLDER.fullmatch(value))


def may_be_secret(text: str, start: int, end: int) -> bool:
    """For a finding of the tagger's: not "4-digit" or `sha256(`, and not called an order number."""
    is_code = re.fullmatch(r"[!-~]*\d[!-~]*", text[start:end]) is not None
    return not (_is_ordinary(text, start) or (is_code and not _pattern("value").match(text, start)))


def is_ordinary_key(key: str) -> bool:
    return _is_ordinary(key, len(key))


def asks_for_secret(said: Said) -> bool:
    return _question(said) is not None


def answers(turns: Iterable[Said]) -> Iterator[str]:
    """The secrets that these turns give in reply to a question among them."""
    question, age, answered = None, 0, False
    for said in turns:
        age += 1
        if question and age <= QUESTION_REACH and said.by_user != question.by_user:
            values = _answers(question, narrow(said.text[: _ANSWER_CHARS + 1]), answered)
            answered = answered or bool(values) or SECRET in said.text
            yield from values
            if not question.by_user:
                continue
        if asked := _question(said):
            question, age, answered = asked, 0, False
        elif question and _moves_on(question, said, answered, is_next=age == 1):
            question = None


def _moves_on(question: _Question, said: Said, answered: bool, is_next: bool) -> bool:
    """Whether the asker's later turn ends the wait. An answer often comes a message late."""
    text = narrow(said.text[-_QUESTION_CHARS:])
    if question.by_user or answered:
        return question.by_user or not _pattern("again").search(text)
    # "Please answer your security question" is followed by the question itself.
    rule = "other" if question.kind == "word" or is_next else "new_question"
    return _pattern(rule).search(text) is not None


def _question(said: Said) -> _Question | None:
    if not has_cue(text := said.text[-_QUESTION_CHARS:]):
        return None
    for sentence in reversed(_SENTENCE.findall(narrow(text))):
        other = _pattern("other").search(sentence)
        for kind in ("password",) if said.by_user else ("code", "password", "word"):
            found = _pattern(f"asks_{kind}").search(sentence)
            if found and not _pattern("negation").search(sentence, 0, found.end()):
                place = None if other is None else -1 if other.start() < found.end() else 0
                return _Question(kind, said.by_user, place)
        if other and sentence.endswith("?"):
            break
    return None


def _answers(question: _Question, text: str, answered: bool) -> list[str]:
    """After an answer, another code may correct it, but words are taken for talk."""
    if len(text) > _ANSWER_CHARS:
        return []
    bare = None if answered else _pattern("bare").match(text.strip())
    words = bare[1].split() if bare and not _pattern("plain").match(bare[1]) else []
    if question.kind == "word":
        is_brief = 0 < len(words) <= _ANSWER_WORDS and not _pattern("other").search(text)
        return [" ".join(words)] if is_brief else []
    found = _pattern(f"{question.kind}_value").finditer(text)
    values = [each[0].rstrip(".:?") for each in found if _may_answer(text, each.start())]
    if question.by_user:  # the assistant's reply is mostly advice, with figures of its own
        return [value for value in values if [value] == words]
    if question.place is None:
        is_one_word = question.kind == "password" and len(words) == 1 and words[0].isascii()
        return values or (words if is_one_word else [])
    if question.kind == "code":
        values = [value for value in values if len(value) < _USUAL_CODE_CHARS or " " in value]
    return [values[question.place]] if values else []


def _may_answer(text: str, start: int) -> bool:
    return bool(_pattern("lead").search(text, 0, start)) and not _is_ordinary(text, start)


def _unmasked_spans(text: str) -> list[Place]:
    if not has_cue(text):
        return []
    shapes = [span for span, _ in number_spans(text) + shape_spans(text)]
    return shapes + labelled_spans(text) + _spans(_pattern("suspect"), text)


def _is_ordinary(text: str, start: int) -> bool:
    """Whether what begins here is called an order number, a voucher or the like."""
    return _pattern("ordinary").search(text, max(start - _LABEL_CHARS, 0), start) is not None


def _spans(pattern: Pattern, text: str) -> list[Place]:
    """Of each match's marked values, or else of the whole match."""
    return [
        found.span(group)
        for found in pattern.finditer(text)
        for group in (range(1, pattern.groups + 1) if found.lastindex else [0])
        if found[group]
    ]


def _card_spans(text: str) -> list[Place]:
    """Other digits may come before or after, so every start and end of a group is tried."""
    spans, at = [], 0
    while found := _pattern("card").search(text, at):
        ends = [group.end() for group in re.finditer(r"\d+", found[0])]
        end = next((end for end in reversed(ends) if _passes_luhn(found[0][:end])), None)
        at = found.start() + (end or ends[0])
        spans += [(found.start(), at)] if end else []
    return spans


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdigit()]
    total = sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    return len(digits) >= 13 and total % 10 == 0


@cache
def _pattern(name: str) -> Pattern:
    rules = load("secrets")
    return compiled([expand(rules.get(name) or rules["words"][name], rules["words"])])


@cache
def _labelled() -> list[Pattern]:
    """Apart, since one rule's match must not hide another's that overlaps it."""
    rules = load("secrets")
    return [compiled([expand(rule, rules["words"])]) for rule in rules["labelled"]]


@cache
def _cue() -> Pattern:
    """Without IGNORECASE, which is several times slower, and with full-width digits."""
    return re.compile(expand(load("secrets")["cue"], {}))
