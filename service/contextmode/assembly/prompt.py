"""The steps from a session and an input to a prompt."""

from collections.abc import Callable, Iterator
from functools import partial

from contextmode.assembly.candidates import Brief, Claim, Source
from contextmode.assembly.fit import OVER_BUDGET, fit
from contextmode.assembly.history import History
from contextmode.assembly.material import ContextRequest, InHand, gather
from contextmode.assembly.render import Rendered, as_text, render
from contextmode.context import Context, Item
from contextmode.errors import BudgetError
from contextmode.memory.sessions.messages import REPLY_TOKENS, framing_tokens
from contextmode.memory.sessions.records import SessionState
from contextmode.memory.store import Store
from contextmode.policy import Policy
from contextmode.retrieval.tokens import TokenCounter


def build_context(
    store: Store,
    policy: Policy,
    counter: TokenCounter,
    request: ContextRequest,
    state: SessionState,
    hand: InHand | None = None,
) -> Context:
    material = gather(store, policy, counter, request, state, hand or InHand())
    for history in material.histories:
        rendered, omitted = _within_budget(
            material.brief, partial(material.sources, history), material.memory_only
        )
        if not any(
            item.slot == "recent" and item.reason.startswith(OVER_BUDGET) for item in omitted
        ):
            break
    _check_required(material.brief, request, rendered, material.histories[-1])
    return Context(
        messages=rendered.messages,
        text=as_text(rendered.messages),
        tokens=rendered.tokens,
        budget=material.brief.budget,
        items=rendered.items,
        omitted=omitted,
        conflicts=material.conflicts,
        degraded=material.degraded,
    )


def _within_budget(
    brief: Brief, sources: Callable[[], Iterator[Source]], needs_carrier: bool
) -> tuple[Rendered, list[Item]]:
    """Counts of parts do not add up exactly, so fit again with less until the whole is within."""
    room, shares = brief.budget - REPLY_TOKENS, brief.policy.shares(brief.budget)
    room -= needs_carrier * framing_tokens({"role": "user"}, brief.counter)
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
