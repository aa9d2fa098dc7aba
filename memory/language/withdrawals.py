"""Find the current values that a turn takes back. In doubt they stay."""

import re
from collections.abc import Iterator, Sequence

from contextmode.memory.language.grammar import FieldRules
from contextmode.memory.language.mentions import IMPLIED, Mention
from contextmode.memory.language.turn import REACH_CHARS, Span, Turn, places

_PIECE = re.compile(r"[a-zA-Z]{4,40}|[0-9]{2,20}")


def withdrawals(
    turn: Turn,
    rules: FieldRules,
    held: Sequence[str],
    given: Sequence[Mention],
    sole: bool,
    mistyped: set[str],
) -> list[Mention]:
    """`given` is what else the turn says of the field; `sole`, that no other field has a value.

    `mistyped` names the fields whose values, just given, the turn mends a digit of.
    """
    restated = {mention.said.lower() for mention in given}
    found = [
        Mention(rules.key, value, *span, negated=True)
        for value in held
        if value.lower() not in restated
        for span in turn.find(value)
        if (turn.corrects and turn.is_denied(*span)) or _is_removed(turn, rules, span)
    ]
    found += (Mention(rules.key, "", *span, negated=True) for span in turn.marks("erase_all"))
    if not found and not given:
        meant = held[-2] if len(held) > 1 and turn.marks("former") else held[-1]
        latest = meant if rules.many else ""
        spans = (
            *_by_name(turn, rules),
            *_by_pointing(turn, rules, meant, sole),
            *_by_piece(turn, rules, mistyped),
            *_by_fragment(turn, rules, meant),
        )
        found = [Mention(rules.key, latest, *span, True, IMPLIED) for span in spans]
    return [
        one for one in found if turn.is_own(one.start, one.end) and not _is_open(turn, one.start)
    ]


def _is_open(turn: Turn, at: int) -> bool:
    return turn.is_question(at) and not turn.has("why", *turn.clause(at))


def _is_removed(turn: Turn, rules: FieldRules, span: Span) -> bool:
    (start, end), (first, last) = span, turn.clause(span[0])
    return (
        turn.has("retract_before", max(first, start - REACH_CHARS), start)
        or turn.has("retract_after", end, last)
        or (rules.ended.search(turn.text[first:last]) is not None and not turn.marks("no_update"))
    )


def _by_name(turn: Turn, rules: FieldRules) -> Iterator[Span]:
    """As in "delete my address"; just after something was saved, any word for the field will do."""
    names = [rules.noun, rules.cue] if turn.was_acknowledged and not rules.many else [rules.noun]
    spans = (found.span() for name in names for found in name.finditer(turn.text))
    return (span for span in spans if _is_removed(turn, rules, span))


def _by_pointing(turn: Turn, rules: FieldRules, latest: str, sole: bool) -> Iterator[Span]:
    """As in "forget that", where this field is the one in view."""
    text = turn.text
    if _names_only_others(turn, rules):
        return
    # Assistants say the user's name all the time, so that is no sign of what "it" is.
    recent = turn.was_echoed(latest) or (sole and turn.was_acknowledged)
    named = rules.noun.search(text) or (sole and rules.cue.search(text))
    in_view = named or (recent and rules.key != "name") or rules.noun.search(turn.previous)
    if in_view and not turn.marks("other_choice"):
        yield from (span for span in turn.clauses() if turn.has("retract_it", *span))
    if in_view or (sole and turn.corrects):
        yield from turn.marks("disowned")


def _by_piece(turn: Turn, rules: FieldRules, mistyped: set[str]) -> Iterator[Span]:
    """As in "the last digit is wrong", which means a value just given before any older one."""
    if rules.key in mistyped:
        yield from turn.marks("digit")
    elif turn.corrects and not mistyped and not _names_only_others(turn, rules):
        yield from (piece.span() for piece in rules.piece.finditer(turn.text))


def _names_only_others(turn: Turn, rules: FieldRules) -> bool:
    named = any(other.noun.search(turn.text) for other in turn.grammar.fields)
    return named and not rules.noun.search(turn.text)


def _by_fragment(turn: Turn, rules: FieldRules, latest: str) -> Iterator[Span]:
    """As in "sorry, 41 not 14": a piece of the value is mended, so the whole is unknown."""
    if turn.marks("mistake") and rules.shape.fullmatch(latest):
        pieces = _PIECE.findall(latest.lower())
        for word in _PIECE.finditer(turn.text):
            typed = word[0].lower()
            if typed not in pieces and sorted(typed) in map(sorted, pieces):  # transposed
                yield word.span()
    if turn.corrects or turn.was_acknowledged or turn.was_echoed(latest):
        for found in turn.grammar.marks["not_this"].finditer(turn.text):
            if places(found[found.lastindex or 0], latest):
                yield found.span()
