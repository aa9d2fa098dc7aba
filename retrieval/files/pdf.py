"""PDF, page by page in the order of its text, with headings told by their type."""

import ctypes
import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import pypdfium2 as pdfium
from pypdfium2 import raw

from contextmode.retrieval.errors import InvalidInputError
from contextmode.retrieval.files.markdown import MAX_HEADING_CHARS, Headings
from contextmode.retrieval.files.passages import Parsed, Passage
from contextmode.retrieval.files.pdf_tables import Tables, is_row

_HEADING_SCALE = 1.15
_MAX_HEADING_LINES = 3
# A line at least this share of the page's long lines was wrapped, not ended.
_FULL_LINE = 0.75
_MIN_FULL_WIDTH = 30
_BOLD_FONT = re.compile(rb"Bold|Black|Heavy|BX|-Medi")
_ITEM = re.compile(r"[•●▪◦■□√*–-]|\(?\d+[.)] |[（(]?[\d一二三四五六七八九十]+[、）]")
_CHINESE_WRAP = re.compile(r"(?<=[\u3000-\u9fff\uff00-\uffef])\n|\n(?=[\u3000-\u9fff])")


@dataclass(frozen=True, slots=True)
class _Line:
    text: str
    size: float
    is_bold: bool


def read_pdf(data: bytes) -> Parsed:
    pages = _without_margins([list(_lines(page)) for page in _open(data)])
    sizes = Counter[float]()
    for line in (line for page in pages for line in page):
        sizes[line.size] += len(line.text)
    if not sizes:
        raise InvalidInputError("it has no text; if it is a scan, run OCR on it first")
    # Tables in small print can outweigh the prose, which is then the larger common size.
    body = max(size for size, chars in sizes.items() if chars >= max(sizes.values()) / 3)
    headings, tables, passages = Headings(), Tables(), []
    title = None
    for number, page in enumerate(pages, 1):
        widths = sorted(_width(line.text) for line in page)
        full_width = max(_MIN_FULL_WIDTH, _FULL_LINE * widths[len(widths) * 9 // 10]) if page else 0
        for size, texts in _runs(page, body):
            if size:
                passages += headings.enter(-size, Passage(_unwrap(texts), page=number))
                title = title or (_unwrap(texts) if number == 1 else None)
                tables = Tables() if size > body else tables
            else:
                blocks = [tables.block(text) for text in _paragraphs(texts, full_width)]
                passages += headings.section(blocks, number)
    return Parsed(title, passages + headings.close())


def _open(data: bytes) -> pdfium.PdfDocument:
    if b"%PDF-" not in data[:1024]:
        raise InvalidInputError("it is mislabelled: its content is not in PDF format")
    # pdfium would read what is left of some cut-off files without a word.
    if b"%%EOF" not in data.rstrip(b"\0 \r\n")[-4096:]:
        raise InvalidInputError("it is cut off: the PDF has no end marker")
    try:
        return pdfium.PdfDocument(data)
    except pdfium.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise InvalidInputError("it is encrypted; save a copy without a password") from error
        raise


def _lines(page: pdfium.PdfPage) -> Iterator[_Line]:
    text_page = page.get_textpage()
    at = 0
    for line in text_page.get_text_range().split("\r\n"):
        # pdfium counts in UTF-16, and marks with U+FFFE a hyphen that it took from a line's end.
        if text := line.replace("\ufffe", "").strip():
            ends = (at + len(line) - len(line.lstrip()), at + len(line.rstrip()) - 1)
            sizes, bold = zip(*(_font(text_page, end) for end in ends), strict=True)
            yield _Line(text, min(sizes), all(bold))
        at += len(line.encode("utf-16-le")) // 2 + 2
    page.close()


def _font(text_page: pdfium.PdfTextPage, at: int) -> tuple[float, bool]:
    """A character's size as drawn, to half a point, and whether it is bold."""
    index, matrix = raw.FPDFText_GetCharIndexFromTextIndex(text_page, at), raw.FS_MATRIX()
    raw.FPDFText_GetMatrix(text_page, index, matrix)
    size: float = raw.FPDFText_GetFontSize(text_page, index) * math.hypot(matrix.c, matrix.d)
    name = ctypes.create_string_buffer(256)
    raw.FPDFText_GetFontInfo(text_page, index, name, len(name), None)
    return round(size * 2) / 2, bool(_BOLD_FONT.search(name.value))


def _without_margins(pages: list[list[_Line]]) -> list[list[_Line]]:
    """Page numbers go, and a first or last line that most pages share is kept only once."""
    for number, page in enumerate(pages, 1):
        for at in (-1, 0, 1):
            if len(page) > 2 and page[at].text == str(number):
                del page[at]
                break
    for edge in (0, -1):
        shared = Counter(page[edge].text for page in pages if page)
        for text, times in shared.items():
            if times > max(2, len(pages) / 2):
                for page in [page for page in pages if page and page[edge].text == text][1:]:
                    del page[edge]
    return pages


def _runs(page: list[_Line], body: float) -> list[tuple[float, list[str]]]:
    """Headings with their size, and the text between them with size 0."""
    runs: list[tuple[float, list[str]]] = []
    at = 0
    for (size, is_bold), group in groupby(page, lambda line: (line.size, line.is_bold)):
        texts = [line.text for line in group]
        at += len(texts)
        following = page[at].text if at < len(page) else ""
        # Bold type also marks a table's header and totals, and the start of a sentence.
        in_text = following[:1].islower() or any(map(is_row, [*texts, following]))
        stands_out = size > body * _HEADING_SCALE or (is_bold and size >= body and not in_text)
        if stands_out and _is_heading(texts):
            runs.append((size, texts))
        elif runs and not runs[-1][0]:
            runs[-1][1].extend(texts)
        else:
            runs.append((0, texts))
    return runs


def _is_heading(texts: list[str]) -> bool:
    text = " ".join(texts)
    is_short = len(texts) <= _MAX_HEADING_LINES and len(text) <= MAX_HEADING_CHARS
    return is_short and sum(map(str.isalpha, text)) > 1 and not text.endswith((".", "。"))


def _paragraphs(lines: list[str], full_width: float) -> Iterator[str]:
    start = 0
    for at, (line, following) in enumerate(zip(lines, [*lines[1:], ""], strict=True), 1):
        wraps = _width(line) >= full_width or (following[:1].islower() and len(line) > 30)
        if not (wraps and following) or _ITEM.match(following) or is_row(line) or is_row(following):
            yield _unwrap(lines[start:at])
            start = at


def _unwrap(lines: list[str]) -> str:
    return _CHINESE_WRAP.sub("", "\n".join(lines)).replace("\n", " ")


def _width(text: str) -> int:
    return (len(text) + len(text.encode())) // 2  # a Chinese character is as wide as two letters
