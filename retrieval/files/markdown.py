"""Markdown, by its headings, paragraphs and tables. HTML, Word and slides are read through it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise

from markdown_it import MarkdownIt

from contextmode.retrieval.files.chunks import SCRAP_TOKENS, Block, count, pack, paragraphs, span
from contextmode.retrieval.files.passages import Parsed, Passage
from contextmode.retrieval.files.tables import Row, clean, header_length, table_blocks

MAX_HEADING_CHARS = 200

_FRONT_MATTER = re.compile(r"---\n[\w-]+:.*?\n---\n", re.DOTALL)
_TITLE = re.compile(r"^title: *[\"']?(.+?)[\"']? *$", re.MULTILINE)
_PARSER = MarkdownIt("commonmark", {"html": False}).enable("table").disable("inline")
_MAX_CAPTIONS = 2


@dataclass
class Headings:
    """The headings above the place being read. A lower level is an outer heading."""

    stack: list[tuple[float, str]] = field(default_factory=list)
    # The last heading while no text has followed it.
    bare: Passage | None = None

    @property
    def path(self) -> str:
        return " > ".join(text for _, text in self.stack)

    def enter(self, level: float, heading: Passage) -> list[Passage]:
        """Returns the previous heading if it had nothing under it, which would else be lost."""
        lost = self.close() if self.stack and self.stack[-1][0] >= level else []
        self.stack = [entry for entry in self.stack if entry[0] < level]
        self.bare = replace(heading, heading=self.path)
        self.stack.append((level, heading.text))
        return lost

    def section(self, blocks: list[Block], page: int | None = None) -> list[Passage]:
        passages = pack(blocks, self.path, page)
        self.bare = None if passages else self.bare
        return passages

    def close(self) -> list[Passage]:
        return [self.bare] if self.bare else []


def read_plain(text: str) -> Parsed:
    return Parsed(None, pack(paragraphs(text)))


def read_markdown(text: str) -> Parsed:
    front = match[0] if (match := _FRONT_MATTER.match(text)) else ""
    title = match[1] if (match := _TITLE.search(front)) else None
    headings, passages = Headings(), []
    blocks: list[Block] = []
    for kind, heading, line, source in _parts(text, front):
        if heading and len(heading) <= MAX_HEADING_CHARS:
            passages += headings.section(blocks)
            passages += headings.enter(int(kind[1]), Passage(heading, lines=(line, line)))
            title = title or (heading if kind == "h1" else None)
            # Link definitions are no block of their own, and may follow a heading.
            own = 1 if source.lstrip().startswith("#") else heading.count("\n") + 2
            blocks = list(paragraphs("\n".join(source.split("\n")[own:]), line + own))
        elif kind == "table":
            captions = _take_captions(blocks)
            blocks += _table(source, line, captions)
        else:
            blocks.append(Block(source, span(source, line)))
    return Parsed(title, passages + headings.section(blocks) + headings.close())


def read_converted(markdown: str) -> Parsed:
    """Markdown made from another format, whose line numbers would mean nothing to a reader."""
    parsed = read_markdown(markdown)
    return Parsed(parsed.title, [replace(passage, lines=None) for passage in parsed.passages])


def _parts(text: str, front: str) -> Iterator[tuple[str, str, int, str]]:
    """Each outermost block's tag, heading text, first line and source; together, all the text."""
    tokens = _PARSER.parse("\n" * front.count("\n") + text[len(front) :])
    starts = {0: ("", "")}
    for at, token in enumerate(tokens):
        if token.level == 0 and token.map:
            heading = tokens[at + 1].content if token.type == "heading_open" else ""
            starts[token.map[0]] = token.tag, heading.strip("* ")
    lines = text.split("\n")
    for start, end in pairwise([*starts, len(lines)]):
        yield *starts[start], start + 1, "\n".join(lines[start:end]) + "\n"


def _take_captions(blocks: list[Block]) -> list[Block]:
    """Short lines just above a table name it or give its units."""
    captions: list[Block] = []
    while blocks and len(captions) < _MAX_CAPTIONS:
        last = blocks[-1]
        if (
            last.header
            or "\n" in last.text.strip()
            or not 0 < count(last.text.strip()) <= SCRAP_TOKENS
        ):
            break
        captions.insert(0, blocks.pop())
    return captions


def _table(source: str, first: int, captions: list[Block]) -> Iterator[Block]:
    texts = source.rstrip().split("\n")
    lines = [Block(text + "\n", (at, at)) for at, text in enumerate(texts, first)]
    lines[-1] = replace(lines[-1], text=texts[-1] + source[len(source.rstrip()) :])
    cells = (text.strip().removeprefix("|").split("|") for text in [texts[0], *texts[2:]])
    head = header_length([Row(clean(row) or [""]) for row in cells]) + 1  # and the line of dashes
    return table_blocks(captions + lines, len(captions) + head)
