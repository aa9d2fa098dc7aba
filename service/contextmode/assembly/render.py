"""Write the chosen candidates as messages, and count them again."""

from copy import deepcopy
from dataclasses import dataclass, replace
from operator import attrgetter, itemgetter
from typing import get_args

from contextmode.assembly.candidates import Candidate, Frame, Instruction, Note, Reminder, Verbatim
from contextmode.context import Item
from contextmode.memory.sessions.messages import (
    REPLY_TOKENS,
    Message,
    message_tokens,
    searchable_text,
)
from contextmode.policy import Slot
from contextmode.retrieval.tokens import TokenCounter

_SLOTS = get_args(Slot)


@dataclass(slots=True)
class _Written:
    message: Message
    tokens: int | None  # known while the message is as it was stored


@dataclass(frozen=True, slots=True)
class Rendered:
    messages: list[Message]
    tokens: int
    items: list[Item]


def render(taken: list[Candidate], counter: TokenCounter) -> Rendered:
    chosen = []
    for slot in _SLOTS:
        groups: dict[Frame | None, list[Candidate]] = {}  # orders compare only within a fence
        for each in taken:
            if each.slot == slot:
                groups.setdefault(getattr(each.body, "fence", None), []).append(each)
        for group in groups.values():
            chosen += sorted(group, key=attrgetter("order"))
    bodies = [candidate.body for candidate in chosen]
    placed = [each for body in bodies if isinstance(body, Verbatim) for each in body.messages]
    written = [_Written(_copy(m), tokens) for _, m, tokens in sorted(placed, key=itemgetter(0))]

    blocks, items = _fenced(chosen)
    _attach(written, 0, head="".join(text for fence, text in blocks if not fence.late))
    _attach(written, -1, head="".join(text for fence, text in blocks if fence.late))
    _attach(written, -1, tail="".join(body.text for body in bodies if isinstance(body, Reminder)))
    if instructions := [body.text for body in bodies if isinstance(body, Instruction)]:
        written.insert(0, _Written({"role": "system", "content": "\n\n".join(instructions)}, None))

    tokens = REPLY_TOKENS + sum(candidate.tokens for candidate in chosen if candidate.body is None)
    tokens += sum(each.tokens or message_tokens(each.message, counter) for each in written)
    return Rendered([each.message for each in written], tokens, items)


def as_text(messages: list[Message]) -> str:
    """The prompt for reading, or for a model that takes one string."""
    return "\n\n".join(f"{m['role']}: {searchable_text(m, is_data=False)}" for m in messages)


def _fenced(chosen: list[Candidate]) -> tuple[list[tuple[Frame, str]], list[Item]]:
    """Each fence with its notes inside, and all items, with the numbers by which they are cited."""
    lines: dict[Frame, list[str]] = {}
    headings: dict[Frame, Frame | None] = {}
    items: list[Item] = []
    citations = 0
    for candidate in chosen:
        note = candidate.body
        if not isinstance(note, Note):
            items += candidate.items
            continue
        inside = lines.setdefault(note.fence, [])
        if note.heading and note.heading != headings.get(note.fence):
            inside.append(note.heading.opening)
            headings[note.fence] = note.heading
        if note.cited:
            citations += 1
            inside.append(f"[{citations}] {note.line}")
            items += [replace(item, citation=citations) for item in candidate.items]
        else:
            inside.append(note.line)
            items += candidate.items
    return [(f, f.opening + "".join(inside) + f.closing) for f, inside in lines.items()], items


def _attach(written: list[_Written], which: int, head: str = "", tail: str = "") -> None:
    """Join text to the first or last user message: some templates refuse two of them in a row."""
    if not head and not tail:
        return
    from_user = [each for each in written if each.message["role"] == "user"]
    if not from_user:
        written.insert(0, _Written({"role": "user", "content": (head + tail).strip()}, None))
        return
    carrier = from_user[which]
    content = carrier.message["content"]
    if isinstance(content, list):
        before, after = ([{"type": "text", "text": t}] if t else [] for t in (head, tail))
        carrier.message["content"] = [*before, *content, *after]
    else:
        carrier.message["content"] = head + content + tail
    carrier.tokens = None


def _copy(message: Message) -> Message:
    """The caller may change what it gets; the window's own must stay as stored."""
    flat = isinstance(message["content"], str) and "tool_calls" not in message
    return dict(message) if flat else deepcopy(message)
