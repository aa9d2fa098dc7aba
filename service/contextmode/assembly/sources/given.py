"""What the application itself gives: instructions, tools, the input and the reminder."""

import math
from collections.abc import Iterator
from typing import Any

from contextmode.assembly.candidates import Brief, Candidate, Claim, Instruction, Reminder, Verbatim
from contextmode.assembly.history import Asked
from contextmode.context import Item
from contextmode.memory.sessions.messages import (
    content_text,
    framing_tokens,
    message_tokens,
    tools_tokens,
)
from contextmode.memory.sessions.window import HeldEvent
from contextmode.policy import Slot


def instructions(brief: Brief, stored: list[HeldEvent]) -> Iterator[Candidate]:
    """The policy's, and the session's system messages, of which the first and last are required."""
    framing = framing_tokens({"role": "system"}, brief.counter)
    if text := brief.policy.system:
        tokens = brief.counter.count(text) + framing
        yield _required("system", "instructions", text, tokens, Instruction(text), "policy")
    distinct = {held.text: held for held in stored if held.text != brief.policy.system}
    ordered = [held for held in distinct.values() if held.text]
    ends = ordered[:1] + sorted(ordered[1:], key=lambda held: -held.event.position)
    for place, held in enumerate(ends):
        event, required = held.event, place < 2
        tokens = held.tokens(brief.counter) - (framing - 1 if place or text else 0)
        reason = "a system message of this session"
        item = Item(
            event.id, "instructions", "system", held.text, tokens, 0, event.source, reason,
            brief.session, at=event.at,
        )  # fmt: skip
        claim = Claim.REQUIRED if required else Claim.INSTRUCTIONS
        body = Instruction(held.text)
        yield Candidate(
            "system",
            claim,
            tokens,
            [item],
            body,
            event.position,
            [held.identity, (brief.session, event.position)],
        )


def current(brief: Brief, asked: Asked, tools: list[Any] | None) -> Iterator[Candidate]:
    message, stored = asked.message, asked.stored
    if tools:
        tokens = tools_tokens(tools, brief.counter)
        yield _required(
            "system", "tools", f"{len(tools)} tool definitions", tokens, None, "request"
        )
    if message is not None:
        tokens = message_tokens(message, brief.counter)
        text = content_text(message["content"])
        body = Verbatim([((stored.event.position if stored else math.inf, 0), message, tokens)])
        candidate = _required("input", "input", text, tokens, body, "user")
        if stored:
            candidate.covers = [stored.identity, (brief.session, stored.event.position)]
            candidate.items[0].at = stored.event.at
        yield candidate
    if brief.policy.reminder:
        text = f"\n\n{brief.labels['reminder']}{brief.policy.reminder}"
        tokens = brief.counter.count(text)
        yield _required(
            "input", "reminder", brief.policy.reminder, tokens, Reminder(text), "policy"
        )


def _required(
    slot: Slot,
    kind: str,
    text: str,
    tokens: int,
    body: Instruction | Reminder | Verbatim | None,
    source: str,
) -> Candidate:
    item = Item(kind, kind, slot, text, tokens, 0, source, "always included, never cut")
    return Candidate(slot, Claim.REQUIRED, tokens, [item], body)
