"""Pack the blocks of one section into passages, splitting only those that are too long."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from semantic_text_splitter import TextSplitter

from contextmode.retrieval.files.passages import Passage
from contextmode.retrieval.tokens import DEFAULT_ENCODING, counter_for

PASSAGE_TOKENS = 200
# A paragraph or table up to this size stays whole, and a passage may grow to it to take a scrap.
WHOLE_TOKENS = PASSAGE_TOKENS * 3 // 2
SCRAP_TOKENS = PASSAGE_TOKENS // 5
_LOOKAHEAD_CHARS = 100

# The splitter prefers line ends to sentence ends, and knows no Chinese clause. It is shown a copy
# of equal length in which wrapped lines are joined and Chinese marks stand one level higher.
_WRAP = re.compile(r"(?<=[a-z,])\n(?=[A-Za-z])")
_CHINESE_MARKS = str.maketrans("。！？；，、", "\n\n\n。。。")
# Closing quotes and footnote marks stay with their sentence.
_STOP = re.compile(r"([。！？]|\.(?=\[))((?:[”’」』）]|\[\d+\])+)")
_LINE_ENDS = re.compile(r"\s*\n|\s+\Z")
_PARAGRAPH = re.compile(r"(?<=\n\n)(?=[^\n])")


@dataclass(frozen=True, slots=True)
class Block:
    """A paragraph, row or record, with the white space that follows it."""

    text: str
    lines: tuple[int, int] | None = None
    # For a row: its table's header, shown again if the row opens a passage.
    header: str = ""


def count(text: str) -> int:
    return counter_for(DEFAULT_ENCODING).count(text)


def span(text: str, line: int) -> tuple[int, int]:
    """The first and last line that are not blank, in a text that starts on `line`."""
    start, end = len(text) - len(text.lstrip()), len(text.rstrip())
    return line + text.count("\n", 0, start), line + text.count("\n", 0, end)


def paragraphs(text: str, line: int = 1) -> Iterator[Block]:
    return _numbered(_PARAGRAPH.split(text), line)


def pack(
    blocks: Iterable[Block], heading: str = "", page: int | None = None, sheet: str | None = None
) -> list[Passage]:
    groups: list[list[Block]] = []
    used = room = 0
    for block, tokens in chain.from_iterable(map(_fitted, blocks)):
        is_scrap = min(used, tokens) < SCRAP_TOKENS and not block.header
        if not groups or used + tokens > (WHOLE_TOKENS if is_scrap else room):
            groups.append([])
            # However long a header is, it takes no more than half of a passage.
            used = count(block.header)
            room = max(PASSAGE_TOKENS, 2 * used)
        groups[-1].append(block)
        used += tokens
    return [_passage(group, heading, page, sheet) for group in groups]


def _passage(group: list[Block], heading: str, page: int | None, sheet: str | None) -> Passage:
    first, last = group[0], group[-1]
    text = first.header + "".join(block.text for block in group)
    lines = (first.lines[0], last.lines[1]) if first.lines and last.lines else None
    return Passage(text.lstrip("\n").rstrip(), heading, page, sheet, lines)


def _fitted(block: Block) -> Iterator[tuple[Block, int]]:
    if not block.text.strip():
        return
    tokens = count(block.text)
    if tokens <= WHOLE_TOKENS:
        yield block, tokens
        return
    text = block.text.lstrip("\n")
    first, last = block.lines or (0, 0)
    # A row or record may be shown on other lines than it has in its file.
    as_in_file = block.lines and text.strip().count("\n") == last - first
    for piece in _numbered(_split(text, tokens), first):
        yield from _fitted(
            Block(piece.text, piece.lines if as_in_file else block.lines, block.header)
        )


def _split(text: str, tokens: int) -> Iterator[str]:
    """At least two pieces of about even size, measured in characters at the text's own density."""
    even = len(text) / math.ceil(tokens / PASSAGE_TOKENS)
    most = math.ceil(1.25 * even)
    splitter = TextSplitter((int(0.9 * even), most), trim=False)
    copy = _STOP.sub(r"\2\1", _WRAP.sub(" ", text)).translate(_CHINESE_MARKS)
    start = 0
    while start < len(text):
        # The splitter is quadratic on text without breaks, so it sees a window at a time.
        window = copy[start : start + most + _LOOKAHEAD_CHARS]
        size = len(window) if len(window) <= most else len(splitter.chunks(window)[0])
        # Line ends, and the marks shown as such, belong to the piece before them.
        size += len(ends[0]) if (ends := _LINE_ENDS.match(window, size)) else 0
        size = size if size < len(text) else most
        yield text[start : start + size]
        start += size


def _numbered(texts: Iterable[str], line: int) -> Iterator[Block]:
    for text in texts:
        yield Block(text, span(text, line))
        line += text.count("\n")
