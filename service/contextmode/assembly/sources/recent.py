"""The session's last rounds, verbatim."""

from collections.abc import Iterator
from functools import partial

from contextmode.assembly.candidates import Brief, Candidate, Claim, Verbatim
from contextmode.assembly.conversation import Round, Unit
from contextmode.context import Item
from contextmode.memory.sessions.log import kind_of
from contextmode.memory.sessions.messages import (
    REASONING_FIELDS,
    Message,
    message_tokens,
    part_text,
)
from contextmode.memory.sessions.window import HeldEvent

_REASONS = {
    Claim.LATEST: "the latest turn",
    Claim.PROTECTED: "in the last rounds, which are kept first",
    Claim.ORDINARY: "a recent turn",
}


def recent(brief: Brief, rounds: list[Round], has_input: bool) -> Iterator[Candidate | Item]:
    """Newest first. Each round needs the next one, so that the history has no hole in it."""
    newer = None
    for age, each in enumerate(reversed(rounds)):
        for held in each.unanswered:
            yield _item(brief, held, held.text, 0, "a provider refuses a call without its results")
        claim = Claim.PROTECTED if age < brief.policy.min_recent_rounds else Claim.ORDINARY
        answering = age == 0 and not has_input
        outline, steps = _outline_and_steps(each)
        if outline:
            first = _candidate(brief, outline, Claim.LATEST if answering else claim)
            first.needs, newer = newer, first
            yield first
        later = newer
        for place, unit in enumerate(reversed(steps)):
            # The first step is the latest unless the round has its closing answer.
            latest = answering and place == 0 and len(outline) < 2
            step = _candidate(brief, [unit], Claim.LATEST if latest else claim)
            step.needs, later = later, step
            yield step


def _outline_and_steps(each: Round) -> tuple[list[Unit], list[Unit]]:
    """A round's question and closing answer go in together, ahead of the steps between them."""
    outline, steps = (each.units[:1], each.units[1:]) if each.opener else ([], each.units)
    if steps and len(steps[-1]) == 1:
        return [*outline, steps[-1]], steps[:-1]
    return outline, steps


def _candidate(brief: Brief, units: list[Unit], claim: Claim, cap: int | None = None) -> Candidate:
    """With a `cap`, each message that has more tokens than that is cut where it can be."""
    messages, items, covers, total = [], [], [], 0
    for unit in units:
        for held in unit:
            message, text, reason = held.message, held.text, _REASONS[claim]
            tokens = held.tokens(brief.counter)
            if cap is not None and tokens > cap and (cut := _cut(brief, message, cap)):
                message, text, reason = cut, cut["content"] or text, f"{reason}; cut to fit"
                tokens = message_tokens(message, brief.counter)
            messages.append(((unit[0].event.position, held.event.position), message, tokens))
            items.append(_item(brief, held, text, tokens, reason))
            covers.append(held.identity)
            total += tokens
    shorten = partial(_shorten, brief, units, claim)
    return Candidate(
        "recent", claim, total, items, Verbatim(messages), messages[0][0], covers, None, shorten
    )


def _shorten(brief: Brief, units: list[Unit], claim: Claim, tokens: int) -> Candidate | None:
    """Short messages stay whole, and the long ones share what is left equally."""
    events = [held for unit in units for held in unit]
    # Cutting a call's arguments would leave JSON that a provider refuses.
    fixed = [held for held in events if held.event.tool_calls]
    room = tokens - sum(message_tokens(_bare(held.message), brief.counter) for held in fixed)
    sizes = sorted(held.tokens(brief.counter) for held in events if held not in fixed)
    while len(sizes) > 1 and sizes[0] * len(sizes) <= room:
        room -= sizes.pop(0)
    if room <= 0:
        return None
    shortened = _candidate(brief, units, claim, cap=room // max(len(sizes), 1))
    return shortened if shortened.tokens <= tokens else None


def _cut(brief: Brief, message: Message, tokens: int) -> Message | None:
    bare, content = _bare(message), message["content"]
    if isinstance(content, list):
        texts = (part_text(part) for part in content)
        content = "\n".join(brief.labels["media"] if text is None else text for text in texts)
    room = tokens - message_tokens(bare, brief.counter)
    if content and (len(content) > 8 * room or brief.counter.count(content) > room):
        content = brief.cut(content, room)
    return bare | {"content": content} if content or "tool_calls" in bare else None


def _bare(message: Message) -> Message:
    kept = {key: value for key, value in message.items() if key not in REASONING_FIELDS}
    return kept | {"content": None}


def _item(brief: Brief, held: HeldEvent, text: str, tokens: int, reason: str) -> Item:
    event = held.event
    kind, tokens = kind_of(event.type), tokens or event.tokens
    return Item(event.id, kind, "recent", text, tokens, 0, event.source, reason, brief.session)
