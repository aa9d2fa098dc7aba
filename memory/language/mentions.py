"""Find where a turn gives or denies one field's value: by phrase, by shape, or as an answer."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches

from contextmode.memory.language.grammar import FieldRules
from contextmode.memory.language.rules import NOTHING
from contextmode.memory.language.turn import Turn

# How sure each kind of evidence makes us.
STATED = 0.9
ANSWERED = 0.8
IMPLIED = 0.7

_REACH_CHARS = 80  # how far a word such as "not" or "order" bears on a value
RECENT_VALUES = 8
_ASKED_ABOUT = frozenset({"order_id", "request"})  # "Where is order 1042?" still gives the order


@dataclass(frozen=True, slots=True)
class Mention:
    key: str
    said: str  # empty where the whole field is denied
    start: int
    end: int
    negated: bool = False
    confidence: float = STATED


class Reader:
    """Reads one turn for one field, of which `held` are the current values."""

    def __init__(self, turn: Turn, rules: FieldRules, held: Sequence[str]) -> None:
        self._turn, self._text, self._marks = turn, turn.text, turn.grammar.marks
        self._rules = rules
        self._held = held[-RECENT_VALUES:]

    def mentions(self) -> list[Mention]:
        found = [*self._phrases(), *self._shapes()]
        if all(mention.negated for mention in found):
            found += self._answer()
        found = list(self._with_retries(sorted(found, key=lambda mention: mention.start)))
        found += self._withdrawals(found)
        return list(filter(self._is_meant, found))

    def _is_meant(self, mention: Mention) -> bool:
        asking = mention.key not in _ASKED_ABOUT and self._turn.is_question(mention.start)
        return not asking and self._turn.asserts(mention.start, mention.end)

    def _mention(self, found: re.Match[str], confidence: float, negated: bool = False) -> Mention:
        start, end = found.span(found.lastindex or 0)
        said = self._turn.written[start:end]
        return Mention(self._rules.key, said, start, end, negated, confidence)

    def _phrases(self) -> Iterator[Mention]:
        denials = list(self._rules.denies.finditer(self._text))
        for found in denials:
            if found.lastindex:
                yield self._mention(found, STATED, negated=True)
            elif self._held:
                yield Mention(self._rules.key, "", *found.span(), negated=True)
        for found in self._rules.states.finditer(self._text):
            mention = self._mention(found, STATED)
            start = mention.start
            denied = any(denial.start() <= start < denial.end() for denial in denials)
            if not denied and not self._turn.has("past", self._turn.clause(start)[0], start):
                yield mention

    def _shapes(self) -> Iterator[Mention]:
        """Values that show their kind, such as an email address, where something says whose."""
        listed = 0  # the end of the last value, which the next may follow in a list
        for found in self._rules.shape.finditer(self._text):
            start, end = found.span()
            if start < end and (confidence := self._evidence(start, end, listed)):
                listed, said = end, self._turn.written[start:end]
                denied = self._is_denied(start, end)
                yield Mention(self._rules.key, said, start, end, denied, confidence)

    def _evidence(self, start: int, end: int, listed: int) -> float | None:
        rules, turn, text = self._rules, self._turn, self._text
        reach = max(0, start - _REACH_CHARS)
        cues = [cue.end() for cue in rules.cue.finditer(text, reach, start)]
        if self._is_of_another_kind(start, end, max(cues, default=0)):
            return None
        linked = any(self._marks["link"].fullmatch(text, at, start) for at in (*cues, listed) if at)
        if linked or rules.cue_after.match(text, end) or rules.evident.fullmatch(text[start:end]):
            return STATED
        first, last = turn.clause(start)
        leads = self._marks["filler"].fullmatch(text, first, start)
        alone = leads and (last <= end or self._marks["answer_end"].match(text, end))
        amends = self._held and (turn.marks("correction") or turn.marks("addition"))
        if rules.telling.fullmatch(text[start:end]) and (
            alone or self._is_asked() or rules.cue.search(text) or (amends and self._was_echoed())
        ):
            return ANSWERED
        similar = amends and lookalike(text[start:end], self._held)
        return IMPLIED if similar or (alone and self._is_asked()) else None

    def _is_of_another_kind(self, start: int, end: int, own_cue: int) -> bool:
        """Whether the nearest label is for something else: a tracking number, another field."""
        reach = max(own_cue, self._turn.clause(start)[0], start - _REACH_CHARS)
        rivals = (
            other.cue
            for other in self._turn.grammar.fields
            if other is not self._rules and other.shape.fullmatch(self._text, start, end)
        )
        labels = (self._marks["other_label"], *rivals)
        return bool(self._marks["unit"].match(self._text, end)) or any(
            label.search(self._text, reach, start) for label in labels
        )

    def _answer(self) -> list[Mention]:
        """The first clause with any substance, where it is nothing but the value asked for."""
        if self._rules.answer is NOTHING or not (self._is_asked() or self._is_disputed()):
            return []
        for start, end in self._turn.clauses():
            lead = self._marks["filler"].match(self._text, start, end)
            start = lead.end() if lead else start
            if start < end and not self._turn.has("denial", start, end):
                found = self._rules.answer.match(self._text, start)
                return self._pick(start) or ([self._mention(found, IMPLIED)] if found else [])
        return []

    def _pick(self, start: int) -> list[Mention]:
        """Read "the first one" against the choices that the assistant offered."""
        choices = self._turn.grammar.choices.get(self._rules.key, NOTHING)
        offered = choices.findall(" ".join(self._turn.questions))
        for ordinal, index in (("first", 0), ("second", 1), ("last", -1)):
            if len(offered) > 1 and (found := self._marks[ordinal].match(self._text, start)):
                return [Mention(self._rules.key, offered[index], *found.span(), False, IMPLIED)]
        return []

    def _with_retries(self, found: list[Mention]) -> Iterator[Mention]:
        """In "walnuts, no wait, pecans" the second value takes the place of the first."""
        for mention in found:
            retry = not mention.negated and self._marks["retry"].match(self._text, mention.end)
            yield replace(mention, negated=True) if retry else mention
            if retry:
                again = (p.match(self._text, retry.end()) for p in (self._rules.answer, self._rules.shape))
                yield from (self._mention(value, ANSWERED) for value in again if value)

    def _withdrawals(self, found: list[Mention]) -> list[Mention]:
        """Current values that the turn takes back: by naming them, their field, or just "it"."""
        if not self._held:
            return []
        named = [
            Mention(self._rules.key, value, start, end, negated=True)
            for value, start, end in self._named()
            if self._is_denied(start, end) or self._rules.denied_after.match(self._text, end)
        ]
        if named or found:
            return named
        for at, end in self._turn.marks("retract"):
            first, last = self._turn.clause(at)
            vague = self._turn.has("retract_it", first, last)
            nouns = list(self._rules.noun.finditer(self._text, 0 if vague else first, last))
            if nouns or (vague and not self._names_a_field(last) and self._was_echoed()):
                value = self._held[-1] if self._rules.many else ""
                return [Mention(self._rules.key, value, at, end, True, ANSWERED)]
        return []

    def _named(self) -> Iterator[tuple[str, int, int]]:
        lower = self._text.lower()
        for value in self._held:
            start = lower.find(value.lower())
            end = start + len(value)
            if start >= 0 and not re.search(r"(?a)\w", lower[start - 1 : start] + lower[end : end + 1]):
                yield value, start, end

    def _names_a_field(self, end: int) -> bool:
        return any(rules.noun.search(self._text, 0, end) for rules in self._turn.grammar.fields)

    def _is_asked(self) -> bool:
        return any(self._rules.asks.search(question) for question in self._turn.questions)

    def _is_disputed(self) -> bool:
        """Whether the turn corrects a current value, which it or the assistant has just named."""
        if not self._held:
            return False
        denied = any(self._is_denied(start, end) for _, start, end in self._named())
        return denied or (bool(self._turn.marks("mistake")) and self._was_echoed(self._held[-1]))

    def _was_echoed(self, value: str | None = None) -> bool:
        """Whether the assistant has just named the value, or else the field or a value of it."""
        previous = self._turn.previous
        if value is not None:
            return value.lower() in previous.lower()
        return bool(self._rules.noun.search(previous)) or any(map(self._was_echoed, self._held))

    def _is_denied(self, start: int, end: int) -> bool:
        first = max(self._turn.clause(start)[0], start - _REACH_CHARS)
        return self._turn.has("denied_before", first, start) or bool(
            self._marks["denied_after"].match(self._text, end)
        )


def lookalike(value: str, known: Sequence[str]) -> str | None:
    """The known value that this one could be a retyping of."""
    by_case = {old.upper(): old for old in known}
    return next((by_case[old] for old in get_close_matches(value.upper(), by_case, n=1)), None)
