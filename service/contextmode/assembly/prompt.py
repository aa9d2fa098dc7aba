"""The steps from a session and an input to a prompt."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import Field, field_validator

from contextmode.assembly.candidates import Brief, Claim, Source
from contextmode.assembly.conversation import Round, is_user_turn, last_rounds
from contextmode.assembly.fit import fit
from contextmode.assembly.labels import LABELS, language_of
from contextmode.assembly.render import Rendered, as_text, render
from contextmode.assembly.sources import given
from contextmode.assembly.sources.recalled import recalled_sources
from contextmode.assembly.sources.recent import recent
from contextmode.context import Context, Item
from contextmode.errors import BudgetError
from contextmode.memory.recall.query import Query
from contextmode.memory.recall.recaller import Wanted
from contextmode.memory.sessions.messages import REPLY_TOKENS, Message, content_text, is_parts
from contextmode.memory.sessions.records import SessionState
from contextmode.memory.sessions.window import HeldEvent
from contextmode.memory.store import Store
from contextmode.memory.validation import Checked, Count, Json, JsonObject, Time, check_size
from contextmode.policy import Policy
from contextmode.retrieval.tokens import TokenCounter


class ContextRequest(Checked):
    input: Json = Field(None, description="Text, or a list of content parts")
    max_tokens: Annotated[Count, Field(strict=True)] | None = None
    tools: list[JsonObject] | None = None
    at: Time | None = None

    @field_validator("input")
    @classmethod
    def _check_input(cls, content: Any) -> Any:
        if not (content is None or isinstance(content, str) or is_parts(content, "user")):
            raise ValueError("must be text, or a list of parts that each have a type")
        check_size(content_text(content))
        return content


def build_context(
    store: Store,
    state: SessionState,
    policy: Policy,
    counter: TokenCounter,
    request: ContextRequest,
) -> Context:
    budget = policy.budget if request.max_tokens is None else request.max_tokens
    with store.windows.using(state.id) as window:
        view = window.view(store.database, state, budget)
    message, stored, events = _separate_input(view.events, request.input)
    rounds = last_rounds(events, max(policy.recent_rounds, message is None))
    asked, earlier = _question(message, rounds)
    query = Query(asked, store.encoder, earlier)
    wanted = Wanted(
        now=request.at or datetime.now(UTC),
        half_life_days=policy.half_life_days,
        tokens=budget,
        session=state.name,
        in_view_from=rounds[0].start if rounds else state.length + (stored is None),
        reported=_reported(events, policy),
    )
    recalled = store.recaller.recall(state.scope, query, wanted)
    language = language_of(asked) if policy.language == "auto" else policy.language
    brief = Brief(state.name, policy, counter, budget, language, LABELS[language], query.weights)

    def sources() -> Iterator[Source]:
        yield given.current(brief, message, stored, request.tools)
        yield given.instructions(brief, view.instructions)
        yield recent(brief, rounds, has_input=message is not None)
        yield from recalled_sources(brief, recalled)

    field = "window" if request.max_tokens is None else "max_tokens"
    rendered, omitted = _within_budget(brief, sources, field)
    return Context(
        messages=rendered.messages,
        text=as_text(rendered.messages),
        tokens=rendered.tokens,
        budget=budget,
        items=rendered.items,
        omitted=omitted,
        conflicts=[],
        degraded=sorted(query.degraded),
    )


def _separate_input(
    events: list[HeldEvent], content: Any
) -> tuple[Message | None, HeldEvent | None, list[HeldEvent]]:
    """The input as a message; its event, if it was just added; and the events without that."""
    if content is None:
        return None, None, events
    for held in reversed(events):
        if is_user_turn(held) and held.event.content == content:
            return held.message, held, [other for other in events if other is not held]
        if held.event.type not in ("retrieved_doc", "system_event"):
            break
    return {"role": "user", "content": content}, None, events


def _question(message: Message | None, rounds: list[Round]) -> tuple[str, list[str]]:
    """What to recall for, and the two turns before it."""
    turns = [unit[0] for each in rounds[-2:] for unit in each.units if len(unit) == 1]
    if message is not None:
        return content_text(message["content"]), [held.text for held in turns[-2:]]
    if not turns:
        return "", []
    place = turns.index(rounds[-1].opener) if rounds[-1].opener else len(turns) - 1
    return turns[place].text, [held.text for held in turns[:place][-2:]]


def _reported(events: list[HeldEvent], policy: Policy) -> list[int]:
    """Data handed in during the last rounds was meant for this exchange, whatever it says."""
    rounds = last_rounds(events, max(policy.min_recent_rounds, 1))
    return [held.event.position for each in rounds for held in each.data]


def _within_budget(
    brief: Brief, sources: Callable[[], Iterator[Source]], field: str
) -> tuple[Rendered, list[Item]]:
    """Counts of parts do not add up exactly, so fit again with less until the whole is within."""
    room, shares = brief.budget - REPLY_TOKENS, brief.policy.shares(brief.budget)
    squeeze = 0
    while True:
        taken, omitted = fit(list(sources()), room, shares)
        rendered = render(taken, brief.counter)
        if rendered.tokens <= brief.budget:
            break
        if all(candidate.claim == Claim.REQUIRED for candidate in taken):
            parts = " and ".join(dict.fromkeys(item.kind for item in rendered.items)) or "framing"
            raise BudgetError(
                f"{field}: the prompt needs {rendered.tokens} tokens for its {parts} alone, "
                f"and the budget is {brief.budget}"
            )
        squeeze = 2 * squeeze + rendered.tokens - brief.budget
        room -= squeeze
    shown = {(item.session, item.id) for item in rendered.items}
    left_out = {(item.session, item.id): item for item in reversed(omitted)}
    return rendered, [item for key, item in reversed(left_out.items()) if key not in shown]
