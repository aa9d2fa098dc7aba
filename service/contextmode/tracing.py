"""Build a prompt that an application asked for, and record it."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, islice, zip_longest
from math import floor
from typing import get_args

from pydantic_core import to_json

from contextmode.assembly.fit import OVER_BUDGET
from contextmode.assembly.material import ContextRequest, InHand
from contextmode.assembly.prompt import build_context
from contextmode.context import Context, Item
from contextmode.memory.sessions.messages import REPLY_TOKENS
from contextmode.memory.sessions.records import SessionState
from contextmode.memory.store import Store
from contextmode.memory.traces.built import Built, Listed, new_trace_id
from contextmode.policy import Policy, Slot
from contextmode.retrieval.tokens import TokenCounter

logger = logging.getLogger(__name__)

_SLOTS = get_args(Slot)
_LISTED_ITEMS = 300
_LISTED_OMISSIONS = 30
_OTHERS = "others"  # the kind of an omission that stands for many, in words of our own


def traced_context(
    store: Store,
    policy: Policy,
    counter: TokenCounter,
    request: ContextRequest,
    state: SessionState,
    hand: InHand | None = None,
) -> Context:
    started = time.perf_counter()
    context = build_context(store, policy, counter, request, state, hand)
    seconds, id = time.perf_counter() - started, new_trace_id()
    memory_only = hand is not None and hand.sends_from is not None
    slots, beside_history = _tokens(context.items)
    single = [item for item in context.omitted if item.kind != _OTHERS]
    # Reduced here: items kept for the writer would outlive the young generations of the garbage
    # collector, and the full collections that follow cost more than all of tracing.
    built = Built(
        id, state, seconds, policy.mode, context.budget, context.tokens, slots,
        tuple(context.degraded), memory_only, beside_history, _causes(single), len(context.items),
        _as_json(context, single),
    )  # fmt: skip
    store.recorder.record(built)
    logger.info(
        "trace=%s session=%r budget=%d tokens=%d items=%d omitted=%d ms=%.1f",
        id, state.name, context.budget, context.tokens, len(context.items), len(context.omitted),
        1000 * seconds,
    )  # fmt: skip
    return replace(context, trace_id=id)


def _tokens(items: list[Item]) -> tuple[dict[str, int], int]:
    """Those of each slot, and those that a prompt with the full history would hold beside it."""
    slots, remembered, beside_history = dict.fromkeys(_SLOTS, 0), 0, REPLY_TOKENS
    for item in items:
        if item.slot == "long_term":  # most are
            remembered += item.tokens
        else:
            slots[item.slot] += item.tokens
            beside_history += item.tokens * _is_beside_history(item)
    return slots | {"long_term": remembered}, beside_history


def _is_beside_history(item: Item) -> bool:
    """Whether an application that sent the whole history would send this too."""
    if item.slot == "input":
        return item.at is None  # one that has a time is stored, and so is in the history
    return item.slot == "system" or (item.slot == "retrieval" and item.kind != "tool_result")


def _causes(omitted: list[Item]) -> Counter[tuple[str, str]]:
    return Counter(
        (item.slot, "over_budget" if item.reason.startswith(OVER_BUDGET) else "other")
        for item in omitted
    )


def _as_json(context: Context, single: list[Item]) -> str:
    left_out = _listed(_from_each_slot(single)) + [
        (None, item.id, _OTHERS, item.slot, 0, 0, f"{item.text}: {item.reason}")
        for item in context.omitted
        if item.kind == _OTHERS
    ]
    return to_json((_listed(context.items[:_LISTED_ITEMS]), left_out)).decode()


def _from_each_slot(omitted: list[Item]) -> list[Item]:
    """The slots take turns, or a long history's dropped turns would hide all that recall lost."""
    if len(omitted) <= _LISTED_OMISSIONS:
        return omitted
    places = defaultdict(list)
    for place, item in enumerate(omitted):
        places[item.slot].append(place)
    rounds = zip_longest(*places.values())
    in_turn = (place for place in chain.from_iterable(rounds) if place is not None)
    return [omitted[place] for place in sorted(islice(in_turn, _LISTED_OMISSIONS))]


def _listed(items: Sequence[Item]) -> list[Listed]:
    return [
        (
            each.session,
            each.id,
            each.kind,
            each.slot,
            each.tokens,
            floor(100 * each.score + 0.5),  # twice as fast as round
            each.reason,
        )
        for each in items
    ]
