"""Read a window as rounds that a provider will accept."""

from dataclasses import dataclass, field

from contextmode.memory.sessions.window import HeldEvent

# Messages that stay or go together: one turn, or a tool call with all of its results.
Unit = list[HeldEvent]

_SPOKEN = {("user", "user_input"), ("assistant", "assistant_output")}


@dataclass(slots=True)
class Round:
    """A user's turn and what followed it."""

    units: list[Unit] = field(default_factory=list)
    # Documents, and tool results without a complete call. They can be shown only as data.
    data: list[HeldEvent] = field(default_factory=list)
    unanswered: list[HeldEvent] = field(default_factory=list)

    @property
    def opener(self) -> HeldEvent | None:
        return self.units[0][0] if self.units and is_user_turn(self.units[0][0]) else None

    @property
    def answer(self) -> Unit:
        """The assistant's closing turn, or nothing if it has yet to come."""
        last = self.units[-1] if self.units else []
        return last if len(last) == 1 and last[0].event.role == "assistant" else []

    @property
    def start(self) -> int:
        firsts = [*(unit[0] for unit in self.units[:1]), *self.data[:1], *self.unanswered[:1]]
        return min(held.event.position for held in firsts)


def is_user_turn(held: HeldEvent) -> bool:
    return held.event.role == "user" and held.event.type == "user_input"


def last_rounds(events: list[HeldEvent], count: int) -> list[Round]:
    """Up to `count` rounds, oldest first. What precedes the first user's turn is a round too."""
    start, seen = len(events), 0
    while start and seen < count:
        start -= 1
        seen += is_user_turn(events[start])
    rounds: list[Round] = []
    awaited: dict[str | None, Unit] = {}
    for held in events[start:]:
        event = held.event
        if held.instructs:
            continue
        if not rounds or is_user_turn(held):
            rounds.append(Round())
        if (event.role, event.type) in _SPOKEN:
            rounds[-1].units.append(unit := [held])
            awaited |= {call["id"]: unit for call in event.tool_calls or ()}
        elif event.role == "tool" and event.tool_call_id in awaited:
            awaited.pop(event.tool_call_id).append(held)
        else:
            rounds[-1].data.append(held)
    for each in rounds:
        _set_aside_incomplete(each)
    return rounds


def _set_aside_incomplete(each: Round) -> None:
    for unit in [unit for unit in each.units if not _is_complete(unit)]:
        place = each.units.index(unit)
        each.data += unit[1:]
        if unit[0].event.content:
            each.units[place] = [unit[0].without_calls()]
        else:
            each.unanswered.append(each.units.pop(place)[0])


def _is_complete(unit: Unit) -> bool:
    first = unit[0]
    if first.event.tool_calls:
        return len(unit) - 1 == len(first.event.tool_calls)
    return first.event.content is not None or "refusal" in first.message
