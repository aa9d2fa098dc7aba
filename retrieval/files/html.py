"""HTML, without its scripts and menus, by way of Markdown."""

import re
import warnings
from collections.abc import Sequence

from bs4 import BeautifulSoup, Tag, UnusualUsageWarning
from markdownify import MarkdownConverter

from contextmode.retrieval.files.markdown import read_converted
from contextmode.retrieval.files.passages import Parsed
from contextmode.retrieval.files.tables import clean, row_text

_NOT_CONTENT = "head, script, style, template, svg, nav, [role=navigation], [hidden]"
_TABLE_PARTS = ["thead", "tbody", "tfoot", "tr", "td", "th"]
_MAX_SPAN = 100


class _Converter(MarkdownConverter):
    def convert_img(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return f" {el['alt']} " if el.get("alt") else ""

    def convert_table(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        caption = el.caption.get_text().strip() if el.caption else ""
        return f"\n\n{caption}\n\n{markdown_table(_grid(el))}\n\n"

    def escape(self, text: str, parent_tags: set[str]) -> str:
        return as_text(text)

    def convert_sup(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return f"^{text}" if text[:1].isalnum() else text  # 10^6 must not become 106


def as_text(text: str) -> str:
    """Escaped only where Markdown would see a heading or a fence."""
    return re.sub(r"(?m)^(?=#{1,6} |```|~~~)", r"\\", text)


def read_html(text: str) -> Parsed:
    with warnings.catch_warnings(action="ignore", category=UnusualUsageWarning):
        soup = BeautifulSoup(text, "lxml")
    title = " ".join(soup.head.title.get_text().split()) if soup.head and soup.head.title else None
    for tag in soup.select(_NOT_CONTENT):
        tag.extract()
    for table in soup.find_all("table"):
        # Such a table lays out a page; it holds no rows of data.
        if table.find(["table", "h1", "h2", "h3"]) or len(table.find_all("tr", limit=2)) < 2:
            for part in table.find_all(_TABLE_PARTS):
                part.name = "div" if part.find_parent("table") is table else part.name
            table.name = "div"
    converter = _Converter(heading_style="atx", bullets="-", strip=["a", "b", "strong", "i", "em"])
    parsed = read_converted(re.sub(r"\n\s*\n", "\n\n", converter.convert_soup(soup)))
    return Parsed(title or parsed.title, parsed.passages)


def markdown_table(grid: Sequence[Sequence[str]]) -> str:
    rows = [cells for row in grid if (cells := clean(row))]
    if not rows:
        return ""
    width = max(map(len, rows))
    names = rows[0] + [""] * (width - len(rows[0]))
    return "".join(map(row_text, [names, ["---"] * width, *rows[1:]]))


def _grid(table: Tag) -> list[list[str]]:
    """A merged cell is repeated in each row that it spans, and over the columns that it heads."""
    rows = table.find_all("tr")
    grid: list[dict[int, str]] = [{} for _ in rows]
    for gap in table.find_all(["br", "p", "li", "div"]):
        gap.insert_before(" ")
    for power in table.find_all("sup", string=re.compile(r"^\w")):
        power.insert_before("^")
    for at, row in enumerate(rows):
        column = 0
        cells = row.find_all(["td", "th"])
        for cell in cells:
            while column in grid[at]:
                column += 1
            text, width = cell.get_text(), _span(cell, "colspan")
            repeated = text if at == 0 and len(cells) > 1 else ""
            for spanned in grid[at : at + _span(cell, "rowspan")]:
                spanned |= dict.fromkeys(range(column, column + width), repeated) | {column: text}
    return [[row.get(column, "") for column in range(max(row, default=0) + 1)] for row in grid]


def _span(cell: Tag, name: str) -> int:
    value = str(cell.get(name))
    return min(max(int(value), 1), _MAX_SPAN) if value.isdecimal() else 1
