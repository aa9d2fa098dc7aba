"""Which of a session's turns a prompt offers verbatim, by the policy's mode."""

from dataclasses import dataclass
from typing import Any

from contextmode.assembly.conversation import Round, is_user_turn, last_rounds
from contextmode.memory.sessions.messages import Message, content_text
from contextmode.memory.sessions.records import SessionState
from contextmode.memory.sessions.window import HeldEvent, View
from contextmode.policy import Policy


@dataclass(frozen=True, slots=True)
class Asked:
    """The input. `stored` is its event, where the application has added it already."""

    message: Message | None
    stored: HeldEvent | None

    @property
    def in_last_round(self) -> bool:
        """Whether the session's last round is the one to be answered."""
        return self.message is None or self.stored is not None


@dataclass(frozen=True, slots=True)
class History:
    rounds: list[Round]
    summary: str | None  # of what precedes them
    start: int  # the position from which every turn is among the rounds


def find_input(view: View, content: Any, as_stored: Any) -> Asked:
    if content is None:
        return Asked(None, None)
    for held in reversed(view.events):
        if is_user_turn(held) and held.event.content in (content, as_stored):
            return Asked(held.message, held)
        # Documents and tool calls may follow the input; an answer makes it a new turn.
        if held.event.type in ("user_input", "assistant_output") and not held.event.tool_calls:
            break
    return Asked({"role": "user", "content": content}, None)


def histories(
    view: View, asked: Asked, state: SessionState, policy: Policy, budget: int
) -> list[History]:
    """The forms that the history may take. The first whose turns all fit is the one to use."""
    extra = asked.stored is not None  # the input's own round is no part of the allowance

    def last(count: int, summary: str | None = None) -> History:
        rounds = last_rounds(view.events, max(count + extra, asked.in_last_round))
        return History(
            rounds, summary, max(rounds[0].start, view.start) if rounds else state.length + 1
        )

    if policy.mode == "stateless":
        return [last(0)]
    if policy.mode == "full":
        return [last(len(view.events))]
    least = policy.min_recent_rounds
    if policy.mode == "summary":
        least = policy.recent_rounds
        if policy.overflow == "drop":
            return [last(least)]
    if policy.overflow == "drop" or state.summary is None:
        return [last(len(view.events))]
    # Turns that await their summary stay verbatim, as does the round that it ends inside.
    pending = [held for held in view.events if held.event.position > state.summarised]
    waiting = sum(map(is_user_turn, pending)) + bool(pending and not is_user_turn(pending[0]))
    summarised = last(max(least, waiting - extra), state.summary)
    whole = view.start == 1 and view.tokens <= policy.compress_at * budget
    if summarised.start == 1 or (whole and policy.mode == "adaptive"):
        return [last(len(view.events)), summarised]
    return [summarised]


def question(view: View, asked: Asked) -> tuple[str, list[str]]:
    """What to recall for, and the two turns before it."""
    rounds = last_rounds(view.events, 2)
    turns = [unit[0] for each in rounds for unit in each.units if len(unit) == 1]
    place = len(turns)
    if asked.in_last_round and turns:
        place = turns.index(rounds[-1].opener) if rounds[-1].opener else place - 1
    earlier = [held.text for held in turns[:place][-2:]]
    if asked.message is not None:
        return content_text(asked.message["content"]), earlier
    return turns[place].text if turns else "", earlier
