"""What the user said that the summary, and so the prompt, no longer holds."""

from collections.abc import Iterator

from contextmode.doctor.case import Case
from contextmode.doctor.findings import Check, Finding
from contextmode.errors import BudgetError
from contextmode.memory.language.secrets import holds_secret
from contextmode.memory.summaries.clauses import entities, identifiers, missing
from contextmode.memory.summaries.records import turns_between

SUMMARY = Check("summary")

_EVENTS = 2000
_TURN_CHARS = 20_000
_ENTITIES = 500
_NAMED = 5


def check_summary(case: Case) -> Iterator[Finding]:
    """Every summary loses something. That is a problem only if recall cannot make up for it."""
    if not any(item.slot == "summary" for item in (*case.context.items, *case.context.omitted)):
        yield SUMMARY.ok("No summary stands in for turns in this prompt.")
        return
    lost = _lost(case)
    if not lost:
        yield SUMMARY.ok("The prompt keeps the names, ids, dates and amounts that the user gave.")
        return
    more = f" and {len(lost) - _NAMED:,} more" * (len(lost) > _NAMED)
    message = f"The summary lost {', '.join(lost[:_NAMED])}{more} from the user's turns."
    keep = "Raise the policy's summary_ratio and its summary slot, or pin what must stay."
    if stranded := [entity for entity in lost[:_NAMED] if not _is_recalled(case, entity)]:
        yield SUMMARY.problem(
            "lost_entity",
            f"{message} Even an input that names {stranded[0]} does not bring its turn back.",
            f"Give the long_term slot more room, so that recall can supply it. {keep}",
        )
    else:
        yield SUMMARY.note(
            "lost_entity",
            f"{message} Recall brings those turns back when an input asks after them.",
            f"If they must be in every prompt: {keep[0].lower()}{keep[1:]}",
        )


def _lost(case: Case) -> list[str]:
    """Identifiers first, and then the newest. Secrets are left out on purpose, and stay out."""
    state = case.state
    with case.store.database.reading() as connection:
        turns = turns_between(connection, state.id, state.summarised - _EVENTS, state.summarised)
    said: dict[str, bool] = {}
    for turn, _ in reversed(turns):
        text = turn.text[:_TURN_CHARS]
        if turn.role == "user" and len(said) < _ENTITIES and not holds_secret(text):
            ids = identifiers(text)
            said |= {entity: entity in ids for entity in sorted(entities(text))[:_ENTITIES]}
    absent = set(missing(set(said), case.context.text))
    return sorted((entity for entity in said if entity in absent), key=lambda e: not said[e])


def _is_recalled(case: Case, entity: str) -> bool:
    """Only an identifier is sure to be found by itself; other words need a real question."""
    if not identifiers(entity):
        return bool(case.policy.shares(case.context.budget)["long_term"])
    try:
        items = case.retry(input=entity).items
    except BudgetError:
        return False
    return any(item.slot != "input" and not missing({entity}, item.text) for item in items)
