"""What the budget has done to a session's prompts: truncation, starved slots and growth."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise

from sqlalchemy import func, select

from contextmode.assembly.fit import OVER_BUDGET
from contextmode.context import Context, Item
from contextmode.doctor.case import Case
from contextmode.doctor.findings import Check, Finding, counted
from contextmode.doctor.history import ENOUGH
from contextmode.errors import NotFoundError
from contextmode.inspection.traces import TraceDetail, TracedItem, trace_detail
from contextmode.memory.storage.tables import events

TRUNCATION, SLOTS, GROWTH = Check("truncation"), Check("slots"), Check("growth")

_DETAILED = 20
_LATEST = 5
_ALWAYS = 0.8
_STARVED_SHARE = 0.25
_GROWTH_PROMPTS, _GROWTH_TOKENS, _GROWTH_FACTOR = 6, 100, 1.5
_LEAKS = {
    "system": ("instructions", "Set instructions once, as the policy's `system`."),
    "input": ("input", "Pass only the new message as the input, and not the history."),
    "pinned": ("pinned items", "Pin only what every prompt needs; recall finds the rest."),
}


def check_pressure(case: Case) -> Iterator[Finding]:
    details = []
    with case.store.database.reading() as connection:
        for trace in case.traces[-_DETAILED:]:
            with suppress(NotFoundError):  # rotated out meanwhile
                details.append(
                    trace_detail(connection, case.key.tenant, trace.id, case.store.masker)
                )
    yield _truncation(case, [case.context] if case.is_trial or not details else details[-_LATEST:])
    if len(details) >= ENOUGH:
        starved = [
            each
            for slot in ("retrieval", "long_term", "summary")
            if (each := _starved(case, details, slot))
        ]
        yield from starved or [SLOTS.ok("No slot is starved.")]
        yield from list(_leaks(details)) or [_growth(case)]


def _truncation(case: Case, prompts: Sequence[Context | TraceDetail]) -> Finding:
    """Once may be a summary that was still being made, so it counts only if it goes on."""
    losses = [_turns_lost(prompt) for prompt in prompts]
    times = sum(dropped + cut > 0 for dropped, cut in losses)
    dropped, cut = losses[-1]
    if not (dropped or cut) or 2 * times <= len(prompts):
        if any(item.kind == "tool_result" and _is_cut(item) for item in prompts[-1].items):
            fix = "If the model needs all of it, raise the budget, or have the tool return less."
            return TRUNCATION.note("truncated", "A long tool result was cut to fit.", fix)
        return TRUNCATION.ok("Recent turns fit the budget.")
    last, policy = prompts[-1], case.policy
    budget = last.budget if isinstance(last, Context) else last.trace.budget
    losses_named = [f"leaves out at least {counted(dropped, 'recent turn')}"] * bool(dropped)
    losses_named += [f"cuts {counted(cut, 'turn')} short"] * bool(cut)
    message = f"At {budget:,} tokens, the prompt {' and '.join(losses_named)}"
    message += f"; {times} of the last {len(prompts)} lost turns." if len(prompts) > 1 else "."
    if policy.overflow == "drop" and not cut:
        fix = 'That is what overflow="drop" asks for; "summary" would keep their gist.'
        return TRUNCATION.note("truncated", message, fix)
    fix = "Raise the policy's window, or the recent slot's share."
    if policy.mode == "full":
        fix = "Use adaptive mode, which summarises what does not fit, or raise the budget."
    elif budget < policy.budget:
        window = budget + policy.output_tokens + policy.margin
        fix = f"Raise max_tokens, or set window={window}: summaries are timed by the window."
    return TRUNCATION.problem("truncated", message, fix)


def _turns_lost(prompt: Context | TraceDetail) -> tuple[int, int]:
    def is_turn(item: Item | TracedItem) -> bool:
        return (item.slot, item.kind) == ("recent", "turn")

    return (
        sum(is_turn(item) and item.reason.startswith(OVER_BUDGET) for item in prompt.omitted),
        sum(is_turn(item) and _is_cut(item) for item in prompt.items),
    )


def _is_cut(item: Item | TracedItem) -> bool:
    return "cut to fit" in item.reason


def _starved(case: Case, details: list[TraceDetail], slot: str) -> Finding | None:
    """Wanting more is usual. A slot is starved if it also gets little of its own share."""
    wanting, starved = 0, []
    for each in details:
        shown = [item for item in each.items if item.slot == slot and not _is_pinned(item)]
        reasons = [item.reason for item in each.omitted if item.slot == slot]
        refused = any(r.startswith(OVER_BUDGET) or "no share" in r for r in reasons)
        refused = refused or any(map(_is_cut, shown))
        wanting += bool(shown) or refused
        share = case.policy.shares(each.trace.budget)[slot]
        if refused and sum(item.tokens for item in shown) <= _STARVED_SHARE * share:
            starved.append(each)
    if len(starved) < max(ENOUGH, _ALWAYS * wanting):
        return None
    if not case.policy.shares(case.policy.budget)[slot]:
        message = f"The policy closes the {slot} slot, which had something to show."
        return SLOTS.note("slot_closed", message, "If that is not meant, change its `slots`.")
    sizes = _sizes(starved[-1])
    rival = max((name for name in sizes if name != slot), key=sizes.__getitem__)
    return SLOTS.problem(
        "starved",
        f"The {slot} slot got little or nothing in {len(starved)} of the {wanting} prompts that "
        f"had something for it. In the last, {sizes[rival]:,} of {starved[-1].trace.budget:,} "
        f"tokens went to {'pinned items' if rival == 'pinned' else f'the {rival} slot'}.",
        f"Raise the budget or the {slot} share in `slots`. Instructions, the input, pins and the "
        "last min_recent_rounds come before any share, so shorten those first.",
    )


def _is_pinned(item: TracedItem) -> bool:
    return item.reason.startswith("pinned")


def _sizes(detail: TraceDetail) -> dict[str, int]:
    return detail.trace.slots | {"pinned": sum(i.tokens for i in detail.items if _is_pinned(i))}


def _leaks(details: list[TraceDetail]) -> Iterator[Finding]:
    """Growth in what no mode ever compresses."""
    sizes = [_sizes(each) for each in details]
    for part, (name, fix) in _LEAKS.items():
        series = [each[part] for each in sizes]
        if _keeps_growing(series):
            message = f"The {name} grew from {series[0]:,} to {series[-1]:,} tokens"
            yield GROWTH.problem("growing", f"{message} in {len(series)} prompts.", fix)


def _growth(case: Case) -> Finding:
    series, last = [trace.tokens for trace in case.traces], case.traces[-1]
    if last.memory_only and "window" not in case.policy.model_fields_set:
        return _growth_behind_proxy(case)
    went = (
        f"Prompts went from {series[0]:,} to {series[-1]:,} tokens, of a budget of {last.budget:,}"
    )
    if last.mode != "full" or not _keeps_growing([t.slots["recent"] for t in case.traces]):
        return GROWTH.ok(f"{went}.")
    nearly_full = last.tokens > case.policy.compress_at * last.budget
    return (GROWTH.problem if nearly_full else GROWTH.note)(
        "growing",
        f"{went}; in full mode they grow until turns drop out.",
        "Use adaptive mode, or summary mode for a steady cost.",
    )


def _growth_behind_proxy(case: Case) -> Finding:
    kept = select(func.sum(events.c.tokens)).filter_by(session_id=case.state.id, abandoned=False)
    with case.store.database.reading() as connection:
        tokens = connection.scalar(kept) or 0
    message = f"The proxy passes on whatever history the client sends, now up to {tokens:,} tokens."
    if tokens <= case.policy.budget:
        return GROWTH.ok(message)
    return GROWTH.note("growing", message, "To bound it, give the policy a `window`.")


def _keeps_growing(series: list[int]) -> bool:
    rises = sum(later > size for size, later in pairwise(series))
    return (
        len(series) >= _GROWTH_PROMPTS
        and rises >= _ALWAYS * (len(series) - 1)
        and series[-1] == max(series)
        and series[-1] >= max(series[0] + _GROWTH_TOKENS, _GROWTH_FACTOR * series[0])
    )
