"""Write the chosen candidates as messages, and count them again."""

from collections import defaultdict
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from operator import attrgetter, itemgetter
from typing import get_args

from contextmode.assembly.candidates import (
    Candidate,
    Fence,
    Heading,
    Instruction,
    Note,
    Reminder,
    Verbatim,
)
from contextmode.context import Item
from contextmode.memory.sessions.messages import (
    REPLY_TOKENS,
    Message,
    message_tokens,
    searchable_text,
)
from contextmode.policy import Slot
from contextmode.retrieval.tokens import Line, TokenCounter

_SLOTS = get_args(Slot)


@dataclass(slots=True)
class _Written:
    message: Message
    tokens: int | None  # where they are known


@dataclass(frozen=True, slots=True)
class Rendered:
    messages: list[Message]
    tokens: int
    items: list[Item]


def render(taken: list[Candidate], counter: TokenCounter) -> Rendered:
    # Orders compare only within a fence.
    groups: defaultdict[tuple[str, Fence | None], list[Candidate]] = defaultdict(list)
    for each in taken:
        groups[each.slot, getattr(each.body, "fence", None)].append(each)
    chosen: list[Candidate] = []
    unfenced: list[Candidate] = []
    for (_, fence), group in sorted(groups.items(), key=lambda pair: _SLOTS.index(pair[0][0])):
        group.sort(key=attrgetter("order"))
        chosen += group
        unfenced += () if fence else group
    bodies = [candidate.body for candidate in unfenced]
    placed = [each for body in bodies if isinstance(body, Verbatim) for each in body.messages]
    written = [_Written(_copy(m), tokens) for _, m, tokens in sorted(placed, key=itemgetter(0))]

    blocks, items = _fenced(chosen)
    for which, late in (0, False), (-1, True):
        if lines := [
            line for fence, inside in blocks.items() if fence.late == late for line in inside
        ]:
            _attach(written, which, counter, head=lines)
    for body in bodies:
        if isinstance(body, Reminder):
            _attach(written, -1, counter, tail=body.text)
    if instructions := [body.text for body in bodies if isinstance(body, Instruction)]:
        written.insert(0, _Written({"role": "system", "content": "\n\n".join(instructions)}, None))

    tokens = REPLY_TOKENS + sum(
        candidate.tokens for candidate in unfenced if candidate.body is None
    )
    tokens += sum(each.tokens or message_tokens(each.message, counter) for each in written)
    return Rendered([each.message for each in written], tokens, items)


def as_text(messages: list[Message]) -> str:
    """The prompt for reading, or for a model that takes one string."""
    return "\n\n".join(f"{m['role']}: {searchable_text(m, is_data=False)}" for m in messages)


def _fenced(chosen: list[Candidate]) -> tuple[dict[Fence, list[Line]], list[Item]]:
    """Each fence's lines, and all items, with the numbers by which they are cited."""
    blocks: dict[Fence, list[Line]] = {}
    headings: dict[Fence, Heading] = {}
    items: list[Item] = []
    citations = 0
    for candidate in chosen:
        items += candidate.items
        note = candidate.body
        if not isinstance(note, Note):
            continue
        if (inside := blocks.get(note.fence)) is None:
            inside = blocks[note.fence] = [note.fence.opening]
        if note.heading and note.heading != headings.get(note.fence):
            inside.append(note.heading)
            headings[note.fence] = note.heading
        if note.cited:
            candidate.items[0].citation = citations = citations + 1
            inside.append((f"[{citations}] {note.line}", None))
        else:
            inside.append((note.line, candidate.tokens))
    for fence, inside in blocks.items():
        inside.append(fence.closing)
    return blocks, items


def _attach(
    written: list[_Written],
    which: int,
    counter: TokenCounter,
    head: Sequence[Line] = (),
    tail: str = "",
) -> None:
    """Join text to the first or last user message: some templates refuse two of them in a row."""
    opening = "".join([text for text, _ in head])
    from_user = [each for each in written if each.message["role"] == "user"]
    if not from_user:
        written.insert(0, _Written({"role": "user", "content": ""}, None))
    carrier = (from_user or written[:1])[which]
    content, carrier.tokens = carrier.message["content"], None
    if isinstance(content, str):
        framing = message_tokens(carrier.message | {"content": None}, counter)
        carrier.tokens = framing + counter.count_joined([*head, (content + tail, None)])
    carrier.message = with_text(carrier.message, opening, tail)


def with_text(message: Message, head: str, tail: str) -> Message:
    content = message.get("content") or ""
    if isinstance(content, list):
        before, after = ([{"type": "text", "text": text}] if text else [] for text in (head, tail))
        return message | {"content": [*before, *content, *after]}
    return message | {"content": f"{head}{content}{tail}"}


def _copy(message: Message) -> Message:
    """The caller may change what it gets; the window's own must stay as stored."""
    flat = isinstance(message["content"], str) and "tool_calls" not in message
    return dict(message) if flat else deepcopy(message)
