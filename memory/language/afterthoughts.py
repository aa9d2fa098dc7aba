"""Turns such as "scratch that" or "*Kirsten", which name no field and mean what was just said."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from contextmode.memory.language.grammar import FieldRules
from contextmode.memory.language.mentions import IMPLIED, Mention, lookalike
from contextmode.memory.language.turn import Span, Turn

_TURN_CHARS = 200  # a longer turn has other things for "that" to mean
_BARE_CHARS = 60  # in a longer turn, "I mean" mends its own words
_FRAGMENT_WORDS = 3
_FRAGMENT_CHARS = 24
_WORD = re.compile(r"[\u4e00-\u9fff]{1,2}|[^\s\u4e00-\u9fff]+")
_RESPELT = 0.5  # the share of characters kept, where the user owns up to a slip
_RESPELT_UNSAID = 0.65


@dataclass(frozen=True, slots=True)
class Recent:
    """A value that the user has just given."""

    rules: FieldRules
    value: str

    def withdrawn(self, at: int) -> Mention:
        return Mention(self.rules.key, self.value if self.rules.many else "", at, at, True, IMPLIED)


def afterthoughts(turn: Turn, recent: Sequence[Recent], found: Sequence[Mention]) -> list[Mention]:
    """`found` is what the turn says without looking back; if it settles the matter, it stands."""
    if not recent or len(turn.text) > _TURN_CHARS:
        return []
    told = {mention.key for mention in found}
    if turn.marks("all_of_them"):
        recent = [one for one in recent if one.rules.key not in told]
    elif any(one.rules.key in told for one in recent):
        return []
    recent = _of_named_fields(turn, recent)
    details = [one for one in recent if one.rules.key != "request"]
    corrected = [] if found or len(turn.text) > _BARE_CHARS else _corrected(turn, details)
    return corrected or [one.withdrawn(0) for one in _retracted(turn, recent, details)]


def with_a_wrong_digit(turn: Turn, recent: Sequence[Recent]) -> set[str]:
    """The keys of the values that "typo, the last digit is 7" may mean, unless it retypes them."""
    if not recent or len(turn.text) > _TURN_CHARS or not turn.corrects:
        return set()
    if not turn.marks("digit") or turn.marks("other_number"):
        return set()
    numbers = [
        one
        for one in _of_named_fields(turn, recent)
        if one.rules.key != "request"
        and any(map(str.isdigit, one.value))
        and not lookalike(one.value, _WORD.findall(turn.text))
    ]
    return {one.rules.key for one in _meant(turn, numbers)}


def _of_named_fields(turn: Turn, recent: Sequence[Recent]) -> Sequence[Recent]:
    named = [rules for rules in turn.grammar.fields if rules.noun.search(turn.text)]
    return [one for one in recent if one.rules in named] if named else recent


def _retracted(turn: Turn, recent: Sequence[Recent], details: Sequence[Recent]) -> Sequence[Recent]:
    def says(mark: str) -> bool:
        return any(turn.has(mark, *span) and _is_meant(turn, span) for span in turn.clauses())

    in_view = [one for one in details if _is_in_view(turn, one)]
    if says("disowned"):
        return _meant(turn, in_view or ([] if _is_answer(turn) else details))
    if ended := [one for one in details if _has_ended(turn, one)]:
        return ended
    if turn.marks("other_choice"):
        return []
    if says("take_back"):  # of a request and its order number, it is the request that goes
        return [one for one in recent if one not in details] or _meant(turn, details)
    if not says("retract_it"):
        return []
    several = turn.marks("all_of_them") and len(details) > 1 and not _is_answer(turn)
    return details if several else _meant(turn, in_view)


def _is_meant(turn: Turn, span: Span) -> bool:
    start = span[0]
    return not (turn.is_question(start) or turn.has("hedged", *span)) and turn.is_own(start, start)


def _is_answer(turn: Turn) -> bool:
    """Whether the assistant has asked something more particular than "anything else?"."""
    return not all(map(turn.grammar.marks["open_question"].search, turn.questions))


def _has_ended(turn: Turn, one: Recent) -> bool:
    """As in "I let it lapse", where the words suit this field and have no other subject."""
    return any(_is_meant(turn, end.span()) for end in one.rules.it_ended.finditer(turn.text))


def _is_in_view(turn: Turn, one: Recent) -> bool:
    """Whether the assistant has brought up nothing else for "that" to mean."""
    rules, previous = one.rules, turn.previous
    spoken_of = turn.was_echoed(one.value) or rules.noun.search(previous)
    if spoken_of or rules.cue.search(previous) or turn.was_acknowledged:
        return True
    return not previous or (bool(turn.questions) and not _is_answer(turn))


def _meant(turn: Turn, among: Sequence[Recent]) -> Sequence[Recent]:
    """Those that the turn singles out; in doubt all go, except a name given in passing."""
    if turn.marks("all_of_them"):
        return among
    if turn.marks("former") or turn.marks("latter"):
        return among[:1] if turn.marks("former") else among[-1:]
    others = [one for one in among if one.rules.key != "name"]
    cued = [one for one in among if turn.find(one.value) or one.rules.cue.search(turn.text)]
    return cued or [one for one in others if turn.was_echoed(one.value)] or others or among


def _corrected(turn: Turn, recent: Sequence[Recent]) -> list[Mention]:
    """The value that a bare correction gives, or else the withdrawal of what it mends."""
    slip = bool(turn.marks("mistake"))
    if not slip and _is_answer(turn):
        return []
    start, end = next(_fragments(turn), (0, 0))
    if turn.is_question(start) or not turn.is_own(0, 0) or turn.has("other_choice", start, end):
        return []
    fits = [(one, new) for one in recent if (new := _read(turn, one, start, end))]
    share = _RESPELT if slip else _RESPELT_UNSAID
    retyped = [(one, new) for one, new in fits if _is_retyped(one, new.said, share)]
    if not slip:  # only a name is so seldom followed by another like it
        fits = retyped = [(one, new) for one, new in retyped if one.rules.key == "name"]
    sure = retyped or [(one, new) for one, new in fits if _is_of_the_kind(turn, one, new.said)]
    if len(sure) == 1:
        old, new = sure[0]
        return [old.withdrawn(0), new] if old.rules.many else [new]
    piece = turn.text[start:end]
    announced = any(not start < at < end for at, _ in turn.marks("respelling"))
    if not (slip and announced and _is_short(piece)):
        return []
    mended = [one for one in recent if _resembles_part(one.value, piece)]
    in_view = [one for one in recent if _is_in_view(turn, one)]
    if piece and not turn.marks("companion"):
        in_view = [one for one in in_view if _could_mend(piece, one)]
    doubted = mended or [one for one, _ in sure or fits] or _meant(turn, in_view)
    return [one.withdrawn(0) for one in doubted]


def _fragments(turn: Turn) -> Iterator[Span]:
    """What is left of each clause after the words that apologise or announce a correction."""
    for start, end in turn.clauses():
        while (lead := _lead(turn, start, end)) > start:
            start = lead
        if start < end:
            yield start, end


def _lead(turn: Turn, start: int, end: int) -> int:
    leads = (turn.grammar.marks[name] for name in ("respelling", "filler", "apology"))
    return max((one.end() for p in leads if (one := p.match(turn.text, start, end))), default=start)


def _read(turn: Turn, one: Recent, start: int, end: int) -> Mention | None:
    """The fragment as a value of the field, if it has that shape and is a new one."""
    for pattern in (one.rules.answer, one.rules.shape) if start < end else ():
        found = pattern.match(turn.text, start)
        if found and turn.grammar.marks["answer_end"].match(turn.text, found.end()):
            first, last = found.span(found.lastindex or 0)
            said = turn.written[first:last]
            if said.lower() != one.value.lower() and not turn.is_denied(first, last):
                new = Mention(one.rules.key, said, first, last, False, IMPLIED)
                return new if turn.asserts(first, last) else None
    return None


def _is_retyped(one: Recent, said: str, share: float) -> bool:
    """Alike, and the whole value: "*Kirsten" mends only half of "Kristen Vale"."""
    whole = len(said.split()) >= len(one.value.split()) and len(said) > 0.7 * len(one.value)
    return whole and lookalike(said, [one.value], share) is not None


def _is_of_the_kind(turn: Turn, one: Recent, said: str) -> bool:
    """Any word has the form of a name or a town, so those need more than their form."""
    rules = one.rules
    if rules.kind.fullmatch(said) or rules.key in turn.grammar.choices:
        return True
    return rules.key == "city" and not said.islower() and _is_in_view(turn, one)


def _is_short(fragment: str) -> bool:
    return len(fragment) <= _FRAGMENT_CHARS and len(_WORD.findall(fragment)) <= _FRAGMENT_WORDS


def _could_mend(piece: str, one: Recent) -> bool:
    """Words mend no number; and a name is always in view, so it takes more to lose one."""
    if one.rules.key in ("phone", "order_id"):
        return any(map(str.isdigit, piece))
    return one.rules.key != "name"


def _resembles_part(value: str, piece: str) -> bool:
    parts = value.replace("@", " ").replace(",", " ").split()
    return bool(piece) and lookalike(piece, parts) is not None
