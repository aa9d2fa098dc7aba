"""What a turn's labels do to the profile.

Adding takes good evidence. Replacing or withdrawing takes the user's own word about that field.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import partial

from contextmode.memory.facts.claims import Fact, Producer
from contextmode.memory.language.declared import declared_values
from contextmode.memory.language.fields import Fields
from contextmode.memory.language.labels import CHANNELS, DETAILS, Labels, Span
from contextmode.memory.language.patterns import narrow
from contextmode.memory.language.secrets import PLACEHOLDER, holds_secret
from contextmode.memory.language.shapes import Place, clauses, overlaps, sentences, shape, speaks_of
from contextmode.retrieval.errors import InvalidInputError
from contextmode.retrieval.terms import split_terms, words_of

# How sure the tagger must be. The more a mistake would cost, the higher the bar.
_TO_ADD = 0.85
_TO_ADD_UNNAMED = 0.985  # where no word of the turn or its question names the subject
_TO_REPLACE = 0.95
_TO_DENY = 0.9  # a value that the turn names
_TO_DENY_AN_ALLERGY = 0.95
_TO_END = 0.99  # a value that it does not name
_TO_TAKE_BACK = 0.75  # one that was just given, in a turn as short as "scratch that"
_TO_END_FOR_ANOTHER = 0.9  # where it gives a new value too
_TO_END_FOR_A_RETYPING = 0.5
_RETYPED = 0.75  # the share of characters that a corrected number keeps

STATED, GUESSED = 0.9, 0.6  # the confidence that a claim is recorded with

_KEYS = (
    {kind: kind for kind in (*DETAILS, "request")}
    | {"order": "order_id"}
    | dict.fromkeys(CHANNELS, "contact_channel")
)
_CHANNEL_VALUES = dict(zip(CHANNELS, ("sms", "email", "phone"), strict=True))
_HAVE_PARTS = ("name", "address", "membership")  # "Dana" is part of "Dana Okoro"
_DOUBTED_IN_QUESTIONS = ("membership", "allergy")
_SHORT_TURN_WORDS = 12
_VALUE_CHARS = 200


@dataclass(frozen=True, slots=True)
class Statement:
    key: str
    value: str | None  # None withdraws every value
    place: Place = (0, 0)
    negated: bool = False  # the value is said not to hold
    withdrawn: bool = False  # it is only taken back
    guessed: bool = False
    topic: str = ""
    producer: Producer = "tagger"


@dataclass(frozen=True, slots=True)
class Reading:
    """A user's turn, with all that its meaning depends on."""

    text: str
    labels: Labels
    question: str  # what the assistant last said
    held: Callable[[str], Sequence[Fact]]  # a key's current values, oldest first
    just_said: Callable[[Fact], bool]
    fields: Fields

    def is_own(self, place: Place) -> bool:
        return not any(overlaps(place, pasted) for pasted in self.labels.pasted)

    def speaks_of(self, kind: str) -> bool:
        return speaks_of(kind, self.text, self.question)

    def is_asked(self, place: Place) -> bool:
        """Whether the words stand in a clause that is a question."""
        sentence = next((s for s in sentences(self.text) if overlaps(s, place)), place)
        is_question = self.text.startswith(("?", "？"), sentence[1]) or self.text.endswith(
            ("吗", "嗎"), *sentence
        )
        return is_question and any(
            overlaps(last, place) for last in clauses(self.text, sentence)[-1:]
        )

    def ends(self, kind: str, bar: float = _TO_END) -> bool:
        """The tagger reads a turn as a whole, so beside pasted text this is nobody's word."""
        is_plain = not (self.labels.pasted or self.labels.foreign)
        return is_plain and self.labels.endings.get(kind, 0) >= bar

    def denies(self, span: Span, bar: float = _TO_DENY) -> bool:
        return span.stance == "denied" and span.confidence >= bar and not self.labels.foreign


def field_statements(reading: Reading) -> list[Statement]:
    """To be applied in order: what goes, and then what is new."""
    declared = list(_declared(reading))
    spans = [
        span
        for span in reading.labels.spans
        if span.kind in _KEYS
        and reading.is_own(span[:2])
        and not any(overlaps(span[:2], d.place) and d.key != _KEYS[span.kind] for d in declared)
    ]
    found = declared
    for key in dict.fromkeys(_KEYS.values()):
        own = [span for span in spans if _KEYS[span.kind] == key]
        denied = list(_denials(reading, key, own))
        gone = {reading.fields.normal(key, str(each.value)) for each in denied}
        given = list(_values(reading, key, own, gone))
        found += [*denied, *([] if denied else _endings(reading, key, own, given)), *given]
    return list({(each.key, each.value, each.negated): each for each in found}.values())


def _declared(reading: Reading) -> Iterator[Statement]:
    others = [
        span[:2]
        for span in reading.labels.spans
        if span.stance == "denied" or (span.stance, span.kind) == ("mentioned", "order")
    ]
    for start, end, key, stance, _ in declared_values(
        reading.text, reading.question, reading.fields
    ):
        place, value = (start, end), reading.text[start:end]
        if stance == "denied" and reading.is_own((start - 1, end)) and reading.held(key):
            yield Statement(key, None, withdrawn=True, producer="pattern")
        elif reading.is_own(place) and not any(overlaps(place, other) for other in others):
            guessed = stance == "guessed"
            found = Statement(key, value, place, guessed=guessed, producer="pattern")
            yield from _checked(reading, found)


def _denials(reading: Reading, key: str, spans: list[Span]) -> Iterator[Statement]:
    bar = _TO_DENY_AN_ALLERGY if key == "allergy" else _TO_DENY
    if key == "request" or (key == "allergy" and spans and not reading.speaks_of(key)):
        return
    for span in spans:
        if reading.denies(span, bar):
            value = _value(reading, span)
            values = (str(fact.value) for fact in reading.held(key))
            held = (each for each in values if _names(reading, key, value, each))
            denial = Statement(key, next(held, value), span[:2], negated=True)
            yield from _checked(reading, denial)


def _values(reading: Reading, key: str, spans: list[Span], gone: set[str]) -> Iterator[Statement]:
    fields = reading.fields
    spans = [
        span
        for span in spans
        if _is_believed(reading, key, span)
        and fields.normal(key, _value(reading, span)) not in gone
    ]
    if not fields.spec(key).many:
        spans = sorted(spans, key=lambda span: -span.confidence)[:1]
    for span in spans:
        found = Statement(key, _value(reading, span), span[:2], guessed=span.stance == "guessed")
        if fields.spec(key).many or key == "request":
            yield from _checked(reading, found)
        else:
            yield from _against_what_is_held(reading, span, found, gone)


def _is_believed(reading: Reading, key: str, span: Span) -> bool:
    if span.stance not in ("stated", "guessed") or span.confidence < _TO_ADD:
        return False
    if key in _DOUBTED_IN_QUESTIONS and reading.is_asked(span[:2]):
        return False
    if key == "request":
        return speaks_of(key, _value(reading, span))
    if key == "name" and PLACEHOLDER.match(reading.text[span.end :].lstrip()):
        return False  # the rest of it is masked
    if reading.speaks_of(key):
        return True
    if key in ("name", "order_id") and reading.ends(span.kind, _TO_END_FOR_ANOTHER):
        return True  # a correction seldom names its field
    # Any food could be an allergen, and any capitalised word in a sentence a name.
    needs_subject = key == "allergy" or (key == "name" and span.stance == "stated")
    return not needs_subject and span.confidence >= _TO_ADD_UNNAMED


def _against_what_is_held(
    reading: Reading, span: Span, found: Statement, gone: set[str]
) -> Iterator[Statement]:
    """The new value of a field that has only one: stated, so that it replaces, or else a guess."""
    key, value, normal = found.key, str(found.value), partial(reading.fields.normal, found.key)
    held = [str(fact.value) for fact in reading.held(key)]
    rival = next((each for each in held if normal(each) != normal(value)), None)
    if rival is None:
        pass
    elif normal(rival) in gone or reading.ends(span.kind, _TO_END_FOR_ANOTHER):
        found = replace(found, guessed=False)
    elif _names(reading, key, value, rival):
        return  # a part of what is held is no news
    elif key == "name" and _names(reading, key, rival, value):  # "Dana", and now her whole name
        found = replace(found, guessed=found.guessed and reading.held(key)[-1].event is None)
    elif span.confidence < _TO_REPLACE:
        found = replace(found, guessed=True)
    yield from _checked(reading, found)


def _endings(
    reading: Reading, key: str, spans: list[Span], given: list[Statement]
) -> Iterator[Statement]:
    """What goes where the user says that a field's value is over, and does not name it."""
    kind = key.removesuffix("_id")
    if not reading.ends(kind, _TO_END_FOR_A_RETYPING) or not (held := reading.held(key)):
        return
    takes_back = not spans and _may_take_back(reading, held[-1])
    is_sure = reading.ends(kind, _TO_TAKE_BACK if takes_back else _TO_END)
    if key == "allergy":
        if reading.ends(kind) and not spans and shape("no_allergies").search(narrow(reading.text)):
            yield Statement(key, None, withdrawn=True)
    elif reading.fields.spec(key).many:
        new = [str(each.value) for each in given]
        recent = [fact for fact in held if reading.just_said(fact) and str(fact.value) not in new]
        if wrong := _taken_back(recent, new, is_sure):
            yield Statement(key, wrong, negated=True)
    elif is_sure and not given and (key != "membership" or spans or reading.speaks_of(key)):
        # Beside some other value that is not theirs, it may be that one which is over.
        others = (_value(reading, span) for span in spans if span.stance in ("denied", "mentioned"))
        if key == "request" or all(
            _names(reading, key, one, str(held[-1].value)) for one in others
        ):
            yield Statement(key, None, withdrawn=True)


def _may_take_back(reading: Reading, fact: Fact) -> bool:
    """Whether a short turn has nothing else to mean, as "scratch that, make it Friday" has."""
    text = reading.text
    if not reading.just_said(fact) or len(words_of(text)) > _SHORT_TURN_WORDS:
        return False
    mends_a_digit = all(any(map(str.isdigit, each)) for each in (text, str(fact.value)))
    return mends_a_digit or len(clauses(text, (0, len(text)))) == 1


def _taken_back(recent: list[Fact], new: list[str], is_sure: bool) -> str | None:
    """Of the values just given: one that was typed again since, or else the only one."""
    if not recent:
        return None
    latest = new[0] if new else str(recent[-1].value)
    earlier = [str(fact.value) for fact in recent if new or fact.event != recent[-1].event]
    retyped = get_close_matches(latest, earlier, 1, _RETYPED)
    return retyped[0] if retyped else str(recent[0].value) if is_sure and len(recent) == 1 else None


def _value(reading: Reading, span: Span) -> str:
    text, (start, end) = reading.text, span[:2]
    if span.kind == "request":  # whole clauses, since Chinese has no spaces to end a word
        parts = (part for sentence in sentences(text) for part in clauses(text, sentence))
        touched = [part for part in parts if overlaps(part, (start, end))] or [(start, end)]
        if touched[-1][1] - touched[0][0] <= _VALUE_CHARS or not text[start:end].isascii():
            start, end = touched[0][0], touched[-1][1]
    value = text[start:end].strip()
    return _CHANNEL_VALUES.get(span.kind) or (
        value.removesuffix("市") if span.kind == "city" else value
    )


def _names(reading: Reading, key: str, said: str, value: str) -> bool:
    """Whether the words mean that value: in any spelling, or by a part where it has parts."""
    if reading.fields.normal(key, said) == reading.fields.normal(key, value):
        return True
    if key == "city":  # "Portland" means "Portland, Oregon", but "York" does not mean "New York"
        return words_of(said) == words_of(value.partition(",")[0].removesuffix("市"))
    if key == "allergy":  # "peanut" means "peanuts", but "nuts" does not mean "tree nuts"
        return split_terms(said) == split_terms(value)
    return (
        key in _HAVE_PARTS and f" {' '.join(words_of(said))} " in f" {' '.join(words_of(value))} "
    )


def _checked(reading: Reading, found: Statement) -> Iterator[Statement]:
    """Nothing, where it is no value of its field after all."""
    key, value, spec = found.key, str(found.value), reading.fields.spec(found.key)
    if value.strip() and len(value) <= _VALUE_CHARS and not holds_secret(value):
        with suppress(InvalidInputError):
            reading.fields.check(key, value)
            choice = reading.fields.choice(key, value) if spec.strict else None
            yield replace(found, value=choice or value)
