"""What goes upstream: the client's messages with memory added, or a prompt that fits the window."""

from collections.abc import Sequence
from typing import NamedTuple

from contextmode.assembly.material import ContextRequest, InHand
from contextmode.assembly.render import with_text
from contextmode.errors import BudgetError
from contextmode.memory.sessions import log
from contextmode.memory.sessions.events import SYSTEM_ROLES, Batch
from contextmode.memory.sessions.messages import Message, request_tokens
from contextmode.memory.sessions.records import SessionState
from contextmode.memory.sessions.window import HeldEvent, View
from contextmode.memory.store import Store
from contextmode.policy import Policy
from contextmode.relay.request import ChatRequest, storable
from contextmode.retrieval.tokens import TokenCounter
from contextmode.tracing import traced_context

_MIN_MEMORY_TOKENS = 10
# Counts of parts do not add up exactly where memory is joined to a message.
_SEAM_TOKENS = 8


class Conversation(NamedTuple):
    request: ChatRequest
    state: SessionState
    # Where each sent message stands in the session; None if the client sent only what is new.
    positions: Sequence[int] | None
    policy: Policy
    counter: TokenCounter


class Prompt(NamedTuple):
    messages: list[Message]
    trace_id: str | None  # None where the client's messages had no room or place for memory


def upstream_prompt(store: Store, conversation: Conversation) -> Prompt:
    request, _, positions, policy, counter = conversation
    whole = _with_policy(request.messages, policy)
    shares = policy.shares(policy.budget)
    for_memory = int(shares["long_term"] + shares["retrieval"])
    if "window" not in policy.model_fields_set:
        if positions is not None:
            return _with_memory(store, conversation, whole, positions[0], for_memory)
        return _fitted(
            store, conversation, policy.budget + request_tokens(whole, request.tools, counter)
        )
    budget = policy.window - policy.margin - (request.output_tokens or policy.output_tokens)
    if budget <= 0:
        raise BudgetError(f"max_tokens: leaves no room for a prompt in a window of {policy.window}")
    if positions is not None and policy.mode in ("adaptive", "full"):
        needed = request_tokens(whole, request.tools, counter) + _SEAM_TOKENS
        if needed <= policy.compress_at * budget:
            return _with_memory(
                store, conversation, whole, positions[0], min(for_memory, budget - needed)
            )
    return _fitted(store, conversation, budget)


def _with_policy(messages: list[Message], policy: Policy) -> list[Message]:
    sent = list(messages)
    if policy.reminder and (users := _user_turns(sent)):
        sent[users[-1]] = with_text(sent[users[-1]], "", f"\n\n{policy.reminder}")
    if policy.system and sent[0]["role"] in SYSTEM_ROLES:
        sent[0] = with_text(sent[0], f"{policy.system}\n\n", "")
    elif policy.system:
        sent.insert(0, {"role": "system", "content": policy.system})
    return sent


def _with_memory(
    store: Store, conversation: Conversation, messages: list[Message], start: int, tokens: int
) -> Prompt:
    _, state, _, policy, counter = conversation
    users = _user_turns(messages)
    if not users or tokens < _MIN_MEMORY_TOKENS:
        return Prompt(messages, None)
    hand = InHand(None if state.length else _view(conversation), sends_from=start)
    asked = ContextRequest.of(max_tokens=tokens)
    memory = traced_context(store, policy, counter, asked, state, hand)
    for block in memory.messages:
        place = users[-1 if policy.layout == "cached" else 0]
        messages[place] = with_text(messages[place], block["content"], "")
    return Prompt(messages, memory.trace_id)


def _fitted(store: Store, conversation: Conversation, budget: int) -> Prompt:
    request, state, positions, policy, counter = conversation
    system = "\n\n".join(dict.fromkeys(filter(None, [policy.system, *request.instructions])))
    # The turn to be answered is the input, and so is never cut; tool calls may follow it.
    latest = next(
        (m for m in reversed(request.said) if m["role"] != "tool" and not m.get("tool_calls")), {}
    )
    input = latest["content"] if latest.get("role") == "user" else None
    asked = ContextRequest.of(input=input, max_tokens=budget, tools=request.tools)
    hand = InHand(None if positions is None else _view(conversation))
    context = traced_context(
        store, policy.model_copy(update={"system": system}), counter, asked, state, hand
    )
    return Prompt(context.messages, context.trace_id)


def _view(conversation: Conversation) -> View:
    """The history as it was sent, with every field of the client's, in place of the stored one."""
    request, state, positions, _, counter = conversation
    events, held = Batch.of(events=map(storable, request.said)).events, []
    for event, message, position in zip(events, request.said, positions or (), strict=True):
        own = {key: value for key, value in message.items() if value is not None} | event.message
        place = {"position": position, "topic": 0, "message": own, "tokenizer": None}
        held.append(HeldEvent(log.event_row(event, counter) | place, state.name))
    return View([], held, held[0].event.position)


def _user_turns(messages: list[Message]) -> list[int]:
    return [place for place, message in enumerate(messages) if message["role"] == "user"]
