"""Summarise with no model: the clauses that say the most that is new, for their tokens."""

import heapq
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby

from contextmode.memory.summaries.clauses import RULES, Clause
from contextmode.retrieval.terms import language_of

# A mention this many events back is worth half, so that a long session's summary moves with it.
_HALF_WORTH_EVENTS = 400
_LABEL_TOKENS = {"user": 1.5, "assistant": 5.0, "tool": 5.0}  # on average; users speak in runs


def choose(clauses: Sequence[Clause], tokens: int, count: Callable[[str], int]) -> list[Clause]:
    """Greedy budgeted coverage (Lin and Bilmes, 2010), most valuable first."""
    newest = max((clause.position for clause in clauses), default=0)
    costs = [count(clause.text) + _LABEL_TOKENS[clause.role] for clause in clauses]
    covered: dict[str, float] = {}

    def value(number: int) -> float:
        clause = clauses[number]
        gain = sum(max(0, w - covered.get(mention, 0)) for mention, w in clause.mentions.items())
        return gain / costs[number] / (1 + (newest - clause.position) / _HALF_WORTH_EVENTS)

    # A clause's value only falls as others are chosen, so it is worked out again only at the top.
    heap = [(-value(number), number) for number in range(len(clauses))]
    heapq.heapify(heap)
    chosen, room = [], float(tokens)
    while heap and room >= 3:
        _, number = heapq.heappop(heap)
        worth = value(number)
        if not worth or costs[number] > room:
            continue
        if heap and worth < -heap[0][0]:
            heapq.heappush(heap, (-worth, number))
            continue
        chosen.append(clauses[number])
        room -= costs[number]
        for mention, weight in clauses[number].mentions.items():
            covered[mention] = max(weight, covered.get(mention, 0))
    return chosen


def summarise(
    clauses: Sequence[Clause],
    tokens: int,
    count: Callable[[str], int],
    written: Sequence[tuple[int, str]] = (),
) -> str:
    """At most `tokens`. `written` holds finished passages, by position, to go among the clauses."""
    room = tokens - sum(count(text) + 1 for _, text in written)
    chosen = choose(clauses, int(room * 1.05), count)
    while count(text := _write(chosen, written)) > tokens and chosen:
        chosen.pop()
    return text


def _write(clauses: Iterable[Clause], written: Sequence[tuple[int, str]]) -> str:
    ordered = sorted(clauses, key=lambda clause: (clause.position, clause.place))
    words = RULES.data["words"][language_of(" ".join(clause.text for clause in ordered))]

    def line_of(clause: Clause) -> tuple[str, str | None, int]:
        return clause.role, clause.name, sum(at < clause.position for at, _ in written)

    lines = list(written)
    for (role, name, _), run in groupby(ordered, line_of):
        said = list(run)
        label = f"{words[role][:-1].rstrip(':')} ({name}): " if name else words[role]
        lines.append((said[0].position, label + words["between"].join(c.text for c in said)))
    return "\n".join(text for _, text in sorted(lines, key=lambda line: line[0]))
