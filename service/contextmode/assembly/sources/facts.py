"""The snapshot of what is known, with a notice wherever sources disagree."""

from collections.abc import Iterator
from functools import partial

from contextmode.assembly.candidates import Brief, Candidate, Claim
from contextmode.assembly.labels import as_label
from contextmode.assembly.sources.notes import note
from contextmode.context import Item, preview
from contextmode.memory.facts.claims import NOTE, Fact
from contextmode.memory.facts.snapshot import Shown

_RIVALS_NAMED = 3
_RIVAL_COLUMNS = 120


def known(brief: Brief, facts: list[Shown]) -> Iterator[Candidate]:
    for each in facts:
        fact = each.fact
        item = Item(
            f"fact-{fact.id}", "fact", "long_term", _statement(brief, fact), 0, each.score,
            fact.source or fact.kind, each.reason, at=fact.at, confidence=fact.confidence,
        )  # fmt: skip
        yield note(
            brief,
            item,
            partial(_write, brief, each),
            brief.fence("known", changes_with_input=not each.always or each.dispute is not None),
            claim=Claim.PINNED if each.always else Claim.ORDINARY,
            order=(fact.subject, fact.key == NOTE, fact.key, fact.at, int(fact.id)),
        )


def _statement(brief: Brief, fact: Fact) -> str:
    about = f"{fact.subject}, " if fact.subject else ""
    return about + (str(fact.value) if fact.key == NOTE else f"{fact.key}: {_value(brief, fact)}")


def _value(brief: Brief, fact: Fact) -> str:
    return brief.labels["not"] * fact.negated + str(fact.value)


def _write(brief: Brief, each: Shown, text: str) -> str:
    fact, labels = each.fact, brief.labels
    origin = labels["resolved"] if fact.source is None else brief.source(fact.source)
    if brief.credibility.rank(fact.source) == "inference":  # stated, as with what was agreed
        origin = as_label(str(fact.source))
    said_by = labels["inferred"] if fact.inferred else origin
    line = f"{text} ({said_by}, {(fact.since or fact.at).date()})"
    if each.dispute:
        rivals = {_value(brief, loser): loser for loser in reversed(each.dispute.losers)}
        others = "; ".join(
            labels["says"].format(
                source=brief.source(str(loser.source)), value=preview(value, _RIVAL_COLUMNS)
            )
            for value, loser in list(rivals.items())[:_RIVALS_NAMED]
        )
        line += " " + labels["conflict"].format(others=others, winner=origin)
    return f"{as_label(line)}\n"
