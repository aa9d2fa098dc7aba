"""HTML, without its scripts and menus, by way of Markdown."""

import re
import warnings
from collections.abc import Sequence

from bs4 import BeautifulSoup, Tag, UnicodeDammit, UnusualUsageWarning
from bs4.dammit import EncodingDetector
from markdownify import MarkdownConverter

from contextmode.retrieval.files.markdown import read_converted
from contextmode.retrieval.files.passages import Parsed
from contextmode.retrieval.files.tables import clean, row_text

_NOT_CONTENT = "head, script, style, template, svg, video, audio, nav, [role=navigation], [hidden]"
_HIDING = re.compile(r"(^|;)\s*(display\s*:\s*none|visibility\s*:\s*hidden)", re.IGNORECASE)
_CONVERTED = "data-converted"
_TABLE_PARTS = ["thead", "tbody", "tfoot", "tr", "td", "th"]
MAX_SPAN = 100


class _Converter(MarkdownConverter):
    def convert_img(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return f" {el['alt']} " if el.get("alt") else ""

    def convert_td(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        el[_CONVERTED] = text  # for the table, which is converted after its parts
        return text

    convert_th = convert_caption = convert_td

    def convert_table(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        caption = str(el.caption.get(_CONVERTED, "")).strip() if el.caption else ""
        return f"\n\n{caption}\n\n{markdown_table(_grid(el))}\n\n"

    def convert_strike(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return f"~~{text}~~" if text.strip() else text

    def escape(self, text: str, parent_tags: set[str]) -> str:
        return as_text(text) if parent_tags.isdisjoint(["td", "th"]) else text

    def convert_sup(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return f"^{text}" if text[:1].isalnum() else text  # 10^6 must not become 106


def as_text(text: str) -> str:
    """Escaped only where Markdown would see a heading or a fence."""
    return re.sub(r"(?m)^(?=#{1,6} |```|~~~)", r"\\", text)


def declares_legacy_encoding(data: bytes) -> bool:
    """Other pages are decoded as any text is: BeautifulSoup takes French for Windows-1250."""
    return EncodingDetector.find_declared_encoding(data, is_html=True) not in (None, "utf-8")


def decode_html(data: bytes) -> str:
    """Valid UTF-8 outranks the declared encoding, which a page keeps when it is saved again."""
    page = UnicodeDammit(data, is_html=True, user_encodings=["utf-8"], smart_quotes_to="xml")
    return page.unicode_markup or ""


def read_html(text: str) -> Parsed:
    with warnings.catch_warnings(action="ignore", category=UnusualUsageWarning):
        soup = BeautifulSoup(text, "lxml")
    title = " ".join(soup.head.title.get_text().split()) if soup.head and soup.head.title else None
    # A whole page is hidden only until its scripts have loaded.
    hidden = [tag for tag in soup.find_all(style=_HIDING) if tag.name not in ("html", "body")]
    for tag in [*soup.select(_NOT_CONTENT), *hidden]:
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
    for at, row in enumerate(rows):
        column = 0
        cells = row.find_all(["td", "th"])
        for cell in cells:
            while column in grid[at]:
                column += 1
            text, width = str(cell.get(_CONVERTED, "")), _span(cell, "colspan")
            repeated = text if at == 0 and len(cells) > 1 else ""
            for spanned in grid[at : at + _span(cell, "rowspan")]:
                spanned |= dict.fromkeys(range(column, column + width), repeated) | {column: text}
    return [[row.get(column, "") for column in range(max(row, default=0) + 1)] for row in grid]


def _span(cell: Tag, name: str) -> int:
    value = str(cell.get(name))
    return min(max(int(value), 1), MAX_SPAN) if value.isdecimal() else 1
