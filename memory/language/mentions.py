"""Find where a turn gives or denies one field's value: by phrase, by shape, or as an answer."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches

from contextmode.memory.language.grammar import FieldRules
from contextmode.memory.language.turn import REACH_CHARS, Turn
from contextmode.memory.rules import NOTHING

# How sure each kind of evidence makes us.
STATED = 0.9
ANSWERED = 0.8
IMPLIED = 0.7

# The share of characters that a retyped value keeps: as a rule, where the user says that it was
# wrong (one character of a two-character name), and where they do not.
_RETYPED = 0.6
_RESPELT = 0.5
_RESPELT_UNSAID = 0.65
_ASIDE_CHARS = 20  # room for a "sorry" or "it's" beside a respelling

_ASKED_ABOUT = frozenset({"order_id", "request"})  # "Where is order 1042?" still gives the order

_OF_THE_CASE = _ASKED_ABOUT | {"contact_channel"}  # the user's, whoever else the turn is about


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
            readings = (self._answer(), self._replacement())
            found += next(filter(None, readings if self._is_asked() else readings[::-1]), [])
        found = list(self._with_retries(sorted(found, key=lambda mention: mention.start)))
        return list(filter(self._is_meant, found))

    def phrases_and_answers(self) -> list[Mention]:
        """For a field whose values go only when they are denied in plain words."""
        found = list(self._phrases()) or (self._answer() if self._is_asked() else [])
        return list(filter(self._is_meant, self._with_retries(found)))

    def _is_meant(self, mention: Mention) -> bool:
        asking = mention.key not in _ASKED_ABOUT and self._turn.is_question(mention.start)
        meant = self._turn.is_own if mention.negated else self._turn.asserts
        if asking or not meant(mention.start, mention.end):
            return False
        personal = not mention.negated and mention.key not in _OF_THE_CASE
        return not (personal and self._turn.follows_another(mention.start))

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
                if denied or not self._is_unsure(start, end):
                    yield Mention(self._rules.key, said, start, end, denied, confidence)

    def _is_unsure(self, start: int, end: int) -> bool:
        """Whether words that no rule reads may make it another's value, or a bad one."""
        turn = self._turn
        if self._rules.key in _OF_THE_CASE:
            return False
        first = max(turn.clause(start)[0], start - REACH_CHARS)
        if turn.has("qualified", first, start) and not turn.has("self", first, start):
            return True
        if not turn.is_doubted(start, end):
            return False
        labels = self._rules.cue.finditer(self._text, first, start)
        link = self._marks["link"]
        linked = any(link.fullmatch(self._text, label.end(), start) for label in labels)
        return not linked or turn.has("doubt", first, start)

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
            (alone and self._is_listed(first))
            or self._is_asked()
            or rules.cue.search(text)
            or amends
        ):
            return ANSWERED
        similar = (amends or alone) and lookalike(text[start:end], self._held)
        same_form = turn.corrects and _form(text[start:end]) in map(_form, self._held)
        return IMPLIED if similar or same_form or (alone and self._is_asked()) else None

    def _is_listed(self, clause: int) -> bool:
        """Whether only other details lead up to the clause; any other words may say whose it is."""
        if self._rules.key in _OF_THE_CASE or clause == self._turn.sentence(clause)[0]:
            return True
        before = self._text[slice(*self._turn.clause(clause - 1))]
        return self._marks["detail"].search(before) is not None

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
                bare = [self._mention(found, IMPLIED)] if found else []
                return self._pick(start) or list(filter(self._is_plausible, bare))
        return []

    def _is_plausible(self, reply: Mention) -> bool:
        """Any short phrase has the form of a reply, so an open field wants some further sign."""
        if reply.key == "allergy":
            return self._rules.kind.search(reply.said) is not None
        return self._is_asked() or reply.key not in ("name", "city") or not reply.said.islower()

    def _replacement(self) -> list[Mention]:
        """A clause that is only a respelling of a current value, or another of its kind."""
        turn, rules = self._turn, self._rules
        if not self._held or rules.answer is NOTHING:
            return []
        amends = turn.corrects or turn.marks("change") or rules.kind.search(turn.previous)
        if not amends and not any(map(turn.was_echoed, self._held)):
            return []
        for start, end in reversed(turn.clauses()):
            lead = self._marks["filler"].match(self._text, start, end)
            found = rules.answer.match(self._text, lead.end() if lead else start)
            if not found or found.end() > end or turn.is_denied(*found.span()):
                continue
            mention = self._mention(found, IMPLIED)
            if mention.said.lower() in map(str.lower, self._held):
                continue
            if rules.kind.fullmatch(mention.said):
                if amends and (turn.corrects or not rules.many) and not turn.marks("no_update"):
                    return [mention]
            elif not rules.many and self._is_respelling(mention.said):
                return [mention]
        return []

    def _is_respelling(self, said: str) -> bool:
        """Many words resemble a short name, so with no slip owned up to, it must be the reply."""
        turn = self._turn
        if len(said.split()) < len(self._held[-1].split()):  # only a part of it
            return False
        if turn.marks("mistake") and not said.islower():
            return lookalike(said, self._held, _RESPELT) is not None
        old = lookalike(said, self._held, _RESPELT_UNSAID)
        if old is None or old[0].lower() != said[0].lower() or not turn.was_echoed(old):
            return False
        return len(turn.text) <= len(said) + _ASIDE_CHARS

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


def lookalike(value: str, known: Sequence[str], share: float = _RETYPED) -> str | None:
    """The known value that this one could be a retyping of."""
    by_case = {old.upper(): old for old in known}
    close = get_close_matches(value.upper(), by_case, n=1, cutoff=share)
    return by_case[close[0]] if close else None


def _form(value: str) -> str:
    """The value with its digits masked, which the numbers of one series share."""
    return re.sub(r"\d", "0", value.upper())
