"""Reduce a long tool result to its conclusion and its key figures."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import islice

from contextmode.memory.rules import Rules

LONG_TOKENS = 200
_DISTILLED_TOKENS = 120
_LINE_CHARS = 240
_CANDIDATES = 40
_LAST_RESORT_CHARS = 40

_RULES = Rules(__package__, "results.toml")
_LINE = re.compile(r"\n|(?<=[。！？])|(?<=[.!?]) +")
_QUANTITY = re.compile(r"[\s$€£¥](-?\d{1,12}(?:\.\d{1,6})?)[^\d:]{0,12}$")
_NUMBER = re.compile(r"\d+")


def distil(text: str, count: Callable[[str], int]) -> str:
    """Lines that conclude, hold figures, or stand at an end; of many alike, such as rows, one."""
    lines = [line for part in _LINE.split(text) if (line := _ends_of(part.strip()))]
    shapes = [_NUMBER.sub("0", line)[:32] for line in lines]
    alike = Counter(shapes)
    first_of_shape = {shape: place for place, shape in reversed(list(enumerate(shapes)))}

    def worth(place: int) -> float:
        line = lines[place]
        cues = 3 * _RULES.match("conclusion", line) + bool(_NUMBER.search(line))
        at_an_end = 2 * (place == len(lines) - 1) + (place == 0)
        return (0.5 + cues + at_an_end) / math.sqrt(alike[shapes[place]])

    candidates = {*first_of_shape.values(), len(lines) - 1} if lines else set()
    best = sorted(candidates, key=lambda place: (-worth(place), place))[:_CANDIDATES]
    kept, room = [], _DISTILLED_TOKENS
    for place in dict.fromkeys([*best, *islice(_extremes(lines, shapes), _CANDIDATES)]):
        if (tokens := count(lines[place]) + 1) <= room:
            kept.append(place)
            room -= tokens
    return " | ".join(lines[place] for place in sorted(kept)) or f"{text[:_LAST_RESORT_CHARS]}…"


def _extremes(lines: list[str], shapes: list[str]) -> Iterator[int]:
    """Of lines alike that end in a quantity, such as prices, the lowest and the highest."""
    values: defaultdict[str, list[tuple[float, int]]] = defaultdict(list)
    for place, line in enumerate(lines):
        if found := _QUANTITY.search(line):
            values[shapes[place]].append((float(found[1]), place))
    for alike in values.values():
        yield from dict.fromkeys((min(alike)[1], max(alike)[1]))


def looks_failed(text: str) -> bool:
    return _RULES.match("failure", text[:400])


def _ends_of(line: str) -> str:
    half = _LINE_CHARS // 2 if line.isascii() else _LINE_CHARS // 6
    return line if len(line) <= 2 * half else f"{line[:half]}…{line[-half:]}"
