"""Find where a turn gives or denies one field's value: by phrase, by shape, or as an answer."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches

from contextmode.memory.language.grammar import FieldRules
from contextmode.memory.language.rules import NOTHING
from contextmode.memory.language.turn import REACH_CHARS, Turn

# How sure each kind of evidence makes us.
STATED = 0.9
ANSWERED = 0.8
IMPLIED = 0.7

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
        self._held = held

    def mentions(self) -> list[Mention]:
        found = [*self._phrases(), *self._shapes()]
        if all(mention.negated for mention in found):
            found += self._answer()
        found = list(self._with_retries(sorted(found, key=lambda mention: mention.start)))
        return list(filter(self._is_meant, found))

    def _is_meant(self, mention: Mention) -> bool:
        asking = mention.key not in _ASKED_ABOUT and self._turn.is_question(mention.start)
        meant = self._turn.is_own if mention.negated else self._turn.asserts
        return not asking and meant(mention.start, mention.end)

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
        stated = [self._mention(found, STATED) for found in self._rules.states.finditer(self._text)]
        for found in self._rules.updates.finditer(self._text) if self._held else ():
            if not self._turn.has("no_update", *self._turn.clause(found.start())):
                stated.append(self._mention(found, IMPLIED))
        for mention in stated:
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
                denied = self._turn.is_denied(start, end)
                yield Mention(self._rules.key, said, start, end, denied, confidence)

    def _evidence(self, start: int, end: int, listed: int) -> float | None:
        rules, turn, text = self._rules, self._turn, self._text
        reach = max(0, start - REACH_CHARS)
        cues = [cue.end() for cue in rules.cue.finditer(text, reach, start)]
        if self._is_of_another_kind(start, end, max(cues, default=0)):
            return None
        linked = any(self._marks["link"].fullmatch(text, at, start) for at in (*cues, listed) if at)
        if linked or rules.cue_after.match(text, end) or rules.evident.fullmatch(text[start:end]):
            return STATED
        first, last = turn.clause(start)
        leads = self._marks["filler"].fullmatch(text, first, start)
        alone = leads and (last <= end or self._marks["answer_end"].match(text, end))
        amends = self._held and (turn.corrects or turn.marks("change") or turn.marks("addition"))
        if rules.telling.fullmatch(text[start:end]) and (
            alone or self._is_asked() or rules.cue.search(text) or amends
        ):
            return ANSWERED
        similar = (amends or alone) and lookalike(text[start:end], self._held)
        return IMPLIED if similar or (alone and self._is_asked()) else None

    def _is_of_another_kind(self, start: int, end: int, own_cue: int) -> bool:
        """Whether the nearest label is for something else: a tracking number, another field."""
        reach = max(own_cue, self._turn.clause(start)[0], start - REACH_CHARS)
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
            if start < end and not self._turn.has("no_answer", start, end):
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
                again = (
                    p.match(self._text, retry.end())
                    for p in (self._rules.answer, self._rules.shape)
                )
                yield from (self._mention(value, ANSWERED) for value in again if value)

    def _is_asked(self) -> bool:
        return any(self._rules.asks.search(question) for question in self._turn.questions)

    def _is_disputed(self) -> bool:
        """Whether the turn corrects a current value, which it or the assistant has just named."""
        turn = self._turn
        return any(
            (turn.corrects and turn.was_echoed(value))
            or any(turn.is_denied(*span) for span in turn.find(value))
            for value in self._held
        )


def lookalike(value: str, known: Sequence[str]) -> str | None:
    """The known value that this one could be a retyping of."""
    by_case = {old.upper(): old for old in known}
    return next((by_case[old] for old in get_close_matches(value.upper(), by_case, n=1)), None)
