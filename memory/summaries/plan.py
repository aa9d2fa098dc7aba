"""Decide how much of a session to summarise. Pure functions of its shape."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from contextmode.memory.sessions.records import SessionState
from contextmode.memory.summaries.clauses import Turn
from contextmode.retrieval.tokens import TokenCounter

MIN_SUMMARY_TOKENS = 25  # a quarter of a very short session would hold nothing
MAX_TURN_TOKENS = 1000  # what one turn counts for in a segment, and what a model is shown of it
_MIN_TOPIC_TOKENS = 100  # a shorter topic is cheaper to keep than to summarise
_KEPT_STEPS = 4
_SEGMENT_TOKENS = 1500
_MIN_SEGMENT_TOKENS = 300
_MIN_SEGMENT_ROUNDS = 4


@dataclass(frozen=True, slots=True)
class SummaryRules:
    """A policy, as far as background work needs it."""

    counter: TokenCounter
    rolling: bool  # summarise as the session goes, and not only at its end
    max_rounds: int | None  # kept verbatim; None sizes the window by tokens alone
    min_rounds: int
    trigger_tokens: float  # unsummarised turns beyond this set off a summary
    verbatim_tokens: (
        float  # a history within this is shown whole, so no model is paid to shorten it
    )
    summary_tokens: int
    ratio: float
    topic_threshold: float
    idle_seconds: float

    def size(self, source_tokens: int) -> int:
        return min(self.summary_tokens, max(int(self.ratio * source_tokens), MIN_SUMMARY_TOKENS))


RulesOf = Callable[[SessionState], SummaryRules]


class Shape(NamedTuple):
    position: int
    type: str
    tokens: int
    topic: int


def summarise_through(pending: Sequence[Shape], rules: SummaryRules) -> int | None:
    """The last position to summarise now. It never parts a tool call from its results."""
    from_here = list(accumulate(event.tokens + 4 for event in reversed(pending)))[::-1]
    rounds = [place for place, event in enumerate(pending) if event.type == "user_input"]
    latest = rounds[-max(rules.min_rounds, 1) :][0] if rounds else 0
    keep_from = 0
    if rules.max_rounds is not None:
        if len(rounds) > rules.max_rounds:
            keep_from = rounds[-max(rules.max_rounds, 1)]
    elif rounds:
        for place in rounds[2:]:
            new_topic = pending[place].topic != pending[place - 1].topic
            if (
                new_topic
                and place <= latest
                and from_here[0] - from_here[place] >= _MIN_TOPIC_TOKENS
            ):
                keep_from = place
    if pending and from_here[keep_from] > rules.trigger_tokens:
        # Down to half, so that the next few turns need no work.
        fitting = (place for place in rounds if from_here[place] <= rules.trigger_tokens / 2)
        keep_from = max(keep_from, min(next(fitting, latest), latest))
    if pending and from_here[keep_from] > 2 * rules.trigger_tokens:  # an agent's one long round
        steps = [place for place, event in enumerate(pending) if event.type == "assistant_output"]
        fitting = (place for place in steps if from_here[place] <= rules.trigger_tokens)
        if len(steps) > _KEPT_STEPS:
            keep_from = max(keep_from, min(next(fitting, steps[-1]), steps[-_KEPT_STEPS]))
    return pending[keep_from].position - 1 if keep_from else None


def segments_of(turns: Sequence[tuple[Turn, int]], complete: bool) -> list[list[Turn]]:
    """Group turns, given with their topics. A short last group waits unless `complete`."""
    segments: list[list[Turn]] = []
    size, current_topic = 0, None
    for turn, topic in turns:
        limit = _MIN_SEGMENT_TOKENS if topic != current_topic else _SEGMENT_TOKENS
        may_begin = turn.role == "user" or (turn.role == "assistant" and size >= 2 * limit)
        if not segments or (may_begin and size >= limit):
            segments.append([])
            size = 0
        segments[-1].append(turn)
        size, current_topic = size + min(turn.tokens, MAX_TURN_TOKENS), topic
    rounds = sum(turn.role == "user" for segment in segments[-1:] for turn in segment)
    if not complete and size < _MIN_SEGMENT_TOKENS and rounds < _MIN_SEGMENT_ROUNDS:
        return segments[:-1]
    return segments
