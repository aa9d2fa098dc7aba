"""Source code: a passage for each definition where its syntax is known, else by lines."""

from bisect import bisect_left, bisect_right
from dataclasses import replace
from itertools import groupby, pairwise

from contextmode.retrieval.code.languages import GRAMMARS
from contextmode.retrieval.code.outline import Definition, Outline
from contextmode.retrieval.code.syntax import analyse
from contextmode.retrieval.files.chunks import PASSAGE_TOKENS, count, pack, paragraphs, span
from contextmode.retrieval.files.passages import Parsed, Passage

DEFINITION_TOKENS = 2 * PASSAGE_TOKENS
# Past either of these, code is generated or minified, and its outline would help nobody.
_MAX_PARSED_CHARS = 2_000_000
_MAX_MEAN_LINE_CHARS = 500
# Shorter variables share the passages of the code around them.
_MIN_VARIABLE_LINES = 5
# The parts of one name, such as a property and its setter, bring this much code between them.
_MAX_GAP_LINES = 40


def read_source(text: str, suffix: str) -> Parsed:
    lines = text.split("\n")
    if suffix not in GRAMMARS or len(text) > min(
        _MAX_PARSED_CHARS, _MAX_MEAN_LINE_CHARS * len(lines)
    ):
        return Parsed(None, pack(paragraphs(text)), is_code=True)
    outline = analyse(text, suffix)
    owners = [""] * len(lines)
    for definition in outline.definitions:  # outer before inner
        first, last = definition.lines
        if definition.kind != "variable" or last - first + 1 >= _MIN_VARIABLE_LINES:
            owners[first - 1 : last] = [definition.name] * (last - first + 1)
    passages = []
    for owner, group in groupby(range(len(lines)), owners.__getitem__):
        numbers = list(group)
        passages += _passages("\n".join(lines[at] for at in numbers), numbers[0] + 1, owner)
    spans = [passage.lines for passage in passages if passage.lines]
    merged: dict[str, Definition] = {}
    for definition in outline.definitions:
        start = bisect_left(spans, definition.lines[0], key=lambda lines: lines[1])
        end = bisect_right(spans, definition.lines[1], key=lambda lines: lines[0])
        placed = replace(definition, passages=tuple(range(start, end)))
        merged[placed.name] = merged[placed.name].join(placed) if placed.name in merged else placed
    cited = tuple(_cited(definition, spans) for definition in merged.values())
    return Parsed(None, passages, Outline(cited, outline.imports), is_code=True)


def _cited(definition: Definition, spans: list[tuple[int, int]]) -> Definition:
    """With the lines of the passages that show it, which may hold more than its own."""
    held = list(definition.passages[:1])
    for before, at in pairwise(definition.passages):
        is_near = spans[at][0] - spans[before][1] <= _MAX_GAP_LINES
        held += range(before + 1, at + 1) if is_near else [at]
    lines = (spans[held[0]][0], spans[held[-1]][1]) if held else definition.lines
    return replace(definition, lines=lines, passages=tuple(held))


def _passages(text: str, line: int, symbol: str) -> list[Passage]:
    if symbol and text.strip() and count(text) <= DEFINITION_TOKENS:
        return [Passage(text.lstrip("\n").rstrip(), symbol, lines=span(text, line))]
    return pack(paragraphs(text, line), symbol)
