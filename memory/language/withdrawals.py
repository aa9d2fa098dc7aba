"""Find the current values that a turn takes back. In doubt they go: a stale value misleads."""

from collections.abc import Iterator, Sequence

from contextmode.memory.language.grammar import FieldRules
from contextmode.memory.language.mentions import IMPLIED, Mention
from contextmode.memory.language.turn import REACH_CHARS, Span, Turn


def withdrawals(
    turn: Turn, rules: FieldRules, held: Sequence[str], given: Sequence[Mention], sole: bool
) -> list[Mention]:
    """`given` is what else the turn says of the field; `sole`, that no other field has a value."""
    restated = {mention.said.lower() for mention in given}
    found = [
        Mention(rules.key, value, *span, negated=True)
        for value in held
        if value.lower() not in restated
        for span in turn.find(value)
        if turn.is_denied(*span) or rules.ended.search(turn.text[slice(*turn.clause(span[0]))])
    ]
    if not found and not given:
        meant = held[-2] if len(held) > 1 and turn.marks("former") else held[-1]
        latest = meant if rules.many else ""
        spans = _unnamed(turn, rules, meant, sole)
        found = [Mention(rules.key, latest, *span, True, IMPLIED) for span in spans][:1]
    return [
        one for one in found if turn.is_own(one.start, one.end) and not turn.is_question(one.start)
    ]


def _unnamed(turn: Turn, rules: FieldRules, latest: str, sole: bool) -> Iterator[Span]:
    """Where the value is taken back by its field's name, as "it", or as partly mistyped."""
    text = turn.text
    for noun in rules.noun.finditer(text):
        first, last = turn.clause(noun.start())
        if (
            turn.has("retract_before", max(first, noun.start() - REACH_CHARS), noun.start())
            or turn.has("retract_after", noun.end(), last)
            or rules.ended.search(text[first:last])
        ):
            yield noun.span()
    named = any(other.noun.search(text) for other in turn.grammar.fields)
    if named and not rules.noun.search(text):
        return
    # Assistants say the user's name all the time, so that is no sign of what "it" is.
    echoed = rules.key != "name" and turn.was_echoed(latest)
    if named or echoed or rules.noun.search(turn.previous):
        yield from (span for span in turn.clauses() if turn.has("retract_it", *span))
        yield from turn.marks("disowned")
    elif sole and turn.corrects:
        yield from turn.marks("disowned")
    if turn.corrects:
        yield from (piece.span() for piece in rules.piece.finditer(text))
