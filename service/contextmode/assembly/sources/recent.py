"""The session's last rounds verbatim, and the summary of those before them."""

import json
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

from contextmode.assembly.candidates import Brief, Candidate, Claim, Verbatim
from contextmode.assembly.conversation import Unit
from contextmode.assembly.history import Asked, History
from contextmode.assembly.labels import fenced
from contextmode.assembly.sources.notes import note
from contextmode.assembly.sources.recalled import outdated_mark
from contextmode.context import Item
from contextmode.memory.facts.snapshot import Snapshot
from contextmode.memory.recall.entries import Entry
from contextmode.memory.sessions.log import kind_of
from contextmode.memory.sessions.messages import (
    REASONING_FIELDS,
    Message,
    message_tokens,
    part_text,
)
from contextmode.memory.sessions.window import HeldEvent
from contextmode.retrieval.tokens import TokenCounter

# Of a longer run of tool calls, the rest must share the budget, or it would leave none for memory.
_PROTECTED_STEPS = 8
_REASONS = {
    Claim.LATEST: "the latest turn",
    Claim.PROTECTED: "in the last rounds, which are kept first",
    Claim.ORDINARY: "a recent turn",
}


def recent(brief: Brief, history: History, asked: Asked) -> Iterator[Candidate | Item]:
    """Newest first. Each round needs the next one, so that the history has no hole in it."""
    protected = brief.policy.min_recent_rounds + (asked.stored is not None)
    newer = None
    for age, each in enumerate(reversed(history.rounds)):
        for held in each.unanswered:
            yield _item(brief, held, held.text, 0, "a provider refuses a call without its results")
        claim = Claim.PROTECTED if age < protected else Claim.ORDINARY
        answering = age == 0 and asked.in_last_round
        # A round's question and closing answer go in together, ahead of the steps between them.
        outline = [unit for unit in (each.units[0] if each.opener else [], each.answer) if unit]
        steps = each.units[bool(each.opener) : len(each.units) - bool(each.answer)]
        if outline := [unit for unit in outline if unit[0] is not asked.stored]:
            first = _candidate(brief, outline, Claim.LATEST if answering else claim)
            first.needs, newer = newer, first
            yield first
        later = newer
        for place, unit in enumerate(reversed(steps)):
            latest = answering and place == 0 and not each.answer
            earned = claim if place < _PROTECTED_STEPS else Claim.ORDINARY
            step = _candidate(brief, [unit], Claim.LATEST if latest else earned)
            step.needs, later = later, step
            yield step
    if history.start > 1:
        why = "summarised" if history.summary else "outside the verbatim window"
        text = f"the first {history.start - 1:,} events of this session"
        yield Item("earlier", "others", "recent", text, 0, 0, "memory", f"{why}, unless recalled")


def summary(brief: Brief, history: History, snapshot: Snapshot) -> Iterator[Candidate]:
    if history.summary:
        reason = "stands for the turns before the recent ones"
        item = Item("summary", "summary", "summary", history.summary, 0, 0, "summary", reason)
        fence = brief.fence("summarised", changes_with_input=False)
        as_entry = Entry("summary", item.id, item.text, 0, 0, item.source, brief.session)
        mark = outdated_mark(brief, snapshot, as_entry)
        candidate = note(
            brief,
            item,
            lambda text: f"{fenced(text)}{mark}\n",
            fence,
            count=partial(_summary_tokens, brief.counter),
        )
        candidate.divisible = True
        yield candidate


@lru_cache(maxsize=256)
def _summary_tokens(counter: TokenCounter, line: str) -> int:
    """A summary is long, and stays the same for many prompts."""
    return counter.count(line)


def _candidate(brief: Brief, units: list[Unit], claim: Claim, cap: int | None = None) -> Candidate:
    """With a `cap`, each message that has more tokens than that is cut where it can be."""
    messages, items, covers, total = [], [], [], 0
    for unit in units:
        for held in unit:
            message, text, reason = held.message, held.text, _REASONS[claim]
            tokens = held.tokens(brief.counter)
            if cap is not None and tokens > cap and (cut := _cut(brief, message, cap, claim)):
                message, text, reason = cut, cut["content"] or text, f"{reason}; cut to fit"
                tokens = message_tokens(message, brief.counter)
            messages.append(((unit[0].event.position, held.event.position), message, tokens))
            items.append(_item(brief, held, text, tokens, reason))
            covers += [held.identity, (brief.session, held.event.position)]
            total += tokens
    shorten = partial(_shorten, brief, units, claim)
    return Candidate(
        "recent", claim, total, items, Verbatim(messages), messages[0][0], covers, None, shorten
    )


def _shorten(brief: Brief, units: list[Unit], claim: Claim, tokens: int) -> Candidate | None:
    """Short messages stay whole, and the long ones share what is left equally."""
    events = [held for unit in units for held in unit]
    # A call is shown as it was made or not at all, unless it is the very thing being answered.
    fixed = [held for held in events if held.event.tool_calls and claim != Claim.LATEST]
    room = tokens - sum(message_tokens(_bare(held.message), brief.counter) for held in fixed)
    sizes = sorted(held.tokens(brief.counter) for held in events if held not in fixed)
    while len(sizes) > 1 and sizes[0] * len(sizes) <= room:
        room -= sizes.pop(0)
    if room <= 0:
        return None
    shortened = _candidate(brief, units, claim, cap=room // max(len(sizes), 1))
    return shortened if shortened.tokens <= tokens else None


def _cut(brief: Brief, message: Message, tokens: int, claim: Claim) -> Message | None:
    bare, content = _bare(message), message["content"]
    if isinstance(content, list):
        texts = (part_text(part) for part in content)
        content = "\n".join(brief.labels["media"] if text is None else text for text in texts)
    if (
        claim == Claim.LATEST
        and "tool_calls" in bare
        and message_tokens(bare, brief.counter) > tokens
    ):
        share = tokens // (3 * len(bare["tool_calls"]))
        bare["tool_calls"] = [_cut_call(brief, call, share) for call in bare["tool_calls"]]
    room = tokens - message_tokens(bare, brief.counter)
    if content and (len(content) > 8 * room or brief.counter.count(content) > room):
        content = brief.cut(content, room)
    return bare | {"content": content} if content or "tool_calls" in bare else None


def _cut_call(brief: Brief, call: dict[str, Any], tokens: int) -> dict[str, Any]:
    kind, field = ("function", "arguments") if "function" in call else ("custom", "input")
    if brief.counter.count(arguments := call[kind].get(field, "")) <= tokens:
        return call
    start = brief.cut(arguments, tokens) or brief.labels["cut"]
    # Still JSON, which providers insist on.
    return call | {kind: call[kind] | {field: json.dumps({"cut": start}, ensure_ascii=False)}}


def _bare(message: Message) -> Message:
    kept = {key: value for key, value in message.items() if key not in REASONING_FIELDS}
    return kept | {"content": None}


def _item(brief: Brief, held: HeldEvent, text: str, tokens: int, reason: str) -> Item:
    event = held.event
    kind, tokens = kind_of(event.type), tokens or event.tokens
    return Item(
        event.id, kind, "recent", text, tokens, 0, event.source, reason, brief.session, at=event.at
    )
