"""The steps from a session and an input to a prompt."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any

from pydantic import Field, field_validator

from contextmode.assembly.candidates import Brief, Claim, Source
from contextmode.assembly.conversation import last_rounds
from contextmode.assembly.fit import fit
from contextmode.assembly.history import Asked, History, find_input, histories, question
from contextmode.assembly.labels import LABELS
from contextmode.assembly.render import Rendered, as_text, render
from contextmode.assembly.sources import given
from contextmode.assembly.sources.recalled import recalled_sources
from contextmode.assembly.sources.recent import recent, summary
from contextmode.assembly.sources.teamwork import Teamwork, gather_teamwork
from contextmode.context import Context, Item
from contextmode.errors import BudgetError
from contextmode.memory.recall.query import Query
from contextmode.memory.recall.recaller import Recalled, Wanted
from contextmode.memory.sessions.messages import REPLY_TOKENS, content_text, is_parts
from contextmode.memory.sessions.records import SessionState
from contextmode.memory.sessions.window import HeldEvent, View
from contextmode.memory.store import Store
from contextmode.memory.validation import Checked, Count, Id, Json, JsonObject, Time, check_size
from contextmode.policy import Policy
from contextmode.retrieval.terms import language_of
from contextmode.retrieval.tokens import TokenCounter

# In full mode, this many of the last events are listed one by one when they do not fit.
_LISTED_EVENTS = 200


class ContextRequest(Checked):
    input: Json = Field(None, description="Text, or a list of content parts")
    max_tokens: Annotated[Count, Field(strict=True)] | None = None
    tools: list[JsonObject] | None = None
    at: Time | None = None
    task: Id | None = None

    @field_validator("input")
    @classmethod
    def _check_input(cls, content: Any) -> Any:
        if not (content is None or isinstance(content, str) or is_parts(content, "user")):
            raise ValueError("must be text, or a list of parts that each have a type")
        check_size(content_text(content))
        return content


@dataclass(frozen=True, slots=True)
class _Material:
    """All that was read for one prompt. From here on nothing touches the store."""

    request: ContextRequest
    asked: Asked
    instructions: list[HeldEvent]
    recalled: Recalled
    teamwork: Teamwork


def build_context(
    store: Store,
    policy: Policy,
    counter: TokenCounter,
    request: ContextRequest,
    state: SessionState,
) -> Context:
    budget = policy.budget if request.max_tokens is None else request.max_tokens
    with store.windows.using(state.id) as window:
        view = window.view(store.database, state, budget, _LISTED_EVENTS * (policy.mode == "full"))
    asked = find_input(view, request.input)
    forms = histories(view, asked, state, policy, budget)
    text, earlier = question(view, asked)
    query = Query(text, store.encoder, () if policy.mode == "stateless" else earlier)
    language = language_of(text) if policy.language == "auto" else policy.language
    brief = Brief(state.name, policy, counter, budget, language, LABELS[language], query.weights)
    wanted = _wanted(brief, view, forms[-1], request.at)
    teamwork = gather_teamwork(store, state, policy, request.task, wanted.reported)
    recalled = teamwork.without_runs(store.recaller.recall(state.scope, query, wanted))
    material = _Material(request, asked, view.instructions, recalled, teamwork)

    for history in forms:
        rendered, omitted = _within_budget(brief, partial(_sources, brief, material, history))
        if not any(item.slot == "recent" and "budget" in item.reason for item in omitted):
            break
    _check_required(brief, request, rendered, forms[-1])
    return Context(
        messages=rendered.messages,
        text=as_text(rendered.messages),
        tokens=rendered.tokens,
        budget=budget,
        items=rendered.items,
        omitted=omitted,
        conflicts=teamwork.conflicts,
        degraded=sorted(query.degraded),
    )


def _wanted(brief: Brief, view: View, history: History, at: datetime | None) -> Wanted:
    # Data handed in during the last rounds was meant for this exchange, whatever it says.
    rounds = last_rounds(view.events, max(brief.policy.min_recent_rounds, 1))
    opener = rounds[0].opener if rounds else None
    answers = [held.event.position for each in rounds for held in each.answer]
    return Wanted(
        now=at or datetime.now(UTC),
        half_life_days=brief.policy.half_life_days,
        tokens=brief.budget,
        session=brief.session,
        in_view_from=history.start,
        reported=[held.event.position for each in rounds for held in each.data],
        reported_from=opener.event.position if opener else 1,
        answered_at=max(answers, default=0),
        documents_only=brief.policy.mode == "stateless",
    )


def _sources(brief: Brief, material: _Material, history: History) -> Iterator[Source]:
    yield given.current(brief, material.asked, material.request.tools)
    yield given.instructions(brief, material.instructions)
    yield recent(brief, history, material.asked)
    yield summary(brief, history)
    yield from material.teamwork.sources(brief)
    yield from recalled_sources(brief, material.recalled)


def _within_budget(
    brief: Brief, sources: Callable[[], Iterator[Source]]
) -> tuple[Rendered, list[Item]]:
    """Counts of parts do not add up exactly, so fit again with less until the whole is within."""
    room, shares = brief.budget - REPLY_TOKENS, brief.policy.shares(brief.budget)
    squeeze = 0
    while True:
        taken, omitted = fit(list(sources()), room, shares)
        rendered = render(taken, brief.counter)
        if rendered.tokens <= brief.budget or all(each.claim == Claim.REQUIRED for each in taken):
            break
        squeeze = 2 * squeeze + rendered.tokens - brief.budget
        room -= squeeze
    shown = {(item.session, item.id) for item in rendered.items}
    left_out = {(item.session, item.id): item for item in reversed(omitted)}
    return rendered, [item for key, item in reversed(left_out.items()) if key not in shown]


def _check_required(
    brief: Brief, request: ContextRequest, rendered: Rendered, history: History
) -> None:
    field = "window" if request.max_tokens is None else "max_tokens"
    if rendered.tokens > brief.budget:
        parts = " and ".join(dict.fromkeys(item.kind for item in rendered.items)) or "framing"
        raise BudgetError(
            f"{field}: the prompt needs {rendered.tokens} tokens for its {parts} alone, "
            f"and the budget is {brief.budget}"
        )
    to_answer = request.input is None and any(each.units for each in history.rounds[-1:])
    if to_answer and not any(item.slot == "recent" for item in rendered.items):
        raise BudgetError(
            f"{field}: {brief.budget} tokens leave no room for the turn to be answered"
        )
