"""Word, PowerPoint and Excel files. Each reader imports only its own library."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, time
from io import BytesIO
from typing import Any
from xml.parsers import expat
from zipfile import BadZipFile, ZipFile

from contextmode.retrieval.errors import InvalidInputError, LimitError
from contextmode.retrieval.files.chunks import pack
from contextmode.retrieval.files.html import MAX_SPAN, as_text, markdown_table, read_html
from contextmode.retrieval.files.markdown import read_converted
from contextmode.retrieval.files.passages import Parsed, Passage
from contextmode.retrieval.files.tables import Row, clean, grid_blocks

MAX_EXPANDED_BYTES = 500_000_000

_KINDS = {"word": "Word", "ppt": "PowerPoint", "xl": "Excel"}
# In a number format: quoted or escaped text, a currency with its locale, or a bare sign.
_UNIT = re.compile(r'"([^"]*)"|\[\$([^\]-]*)[^\]]*\]|\[[^\]]*\]|[_*].|\\(.)|([$€£¥￥%])')


def read_docx(data: bytes) -> Parsed:
    import mammoth

    html = mammoth.convert_to_html(
        _checked(data, "word"),
        style_map="p[style-name='Title'] => h1:fresh",
        convert_image=mammoth.images.img_element(lambda image: {}),
    )
    return read_html(html.value)


def read_pptx(data: bytes) -> Parsed:
    from pptx import Presentation

    passages: list[Passage] = []
    titles = []
    for page, slide in enumerate(Presentation(_checked(data, "ppt")).slides, 1):
        if slide.element.get("show") in ("0", "false"):
            continue
        heading = slide.shapes.title
        title = " ".join(heading.text.split()) if heading is not None else ""
        texts = list(_shape_texts(shape for shape in slide.shapes if shape != heading))
        if slide.has_notes_slide and (notes := slide.notes_slide.notes_text_frame):
            texts.append(as_text(notes.text))
        found = read_converted(f"# {title}\n\n" * bool(title) + "\n\n".join(filter(None, texts)))
        passages += [replace(passage, page=page) for passage in found.passages]
        titles.append(title)
    return Parsed(titles[0] or None if titles else None, passages)


def _shape_texts(shapes: Iterable[Any]) -> Iterator[str]:
    for shape in sorted(shapes, key=lambda shape: (shape.top or 0, shape.left or 0)):
        if hasattr(shape, "shapes"):
            yield from _shape_texts(shape.shapes)
        elif shape.has_text_frame:
            yield as_text(shape.text.replace("\v", "\n").strip())
        elif getattr(shape, "has_table", False):
            yield markdown_table([[cell.text for cell in row.cells] for row in shape.table.rows])
        elif getattr(shape, "has_chart", False):
            yield from _chart_texts(shape.chart)


def _chart_texts(chart: Any) -> Iterator[str]:
    if chart.has_title:
        yield chart.chart_title.text_frame.text
    # python-pptx cannot read the data of some kinds, such as 3-D charts.
    with suppress(ValueError, NotImplementedError):
        for plot in chart.plots:
            rows = [[series.name, *map(_number, series.values)] for series in plot.series]
            yield markdown_table([["", *plot.categories], *rows])


def read_xlsx(data: bytes) -> Parsed:
    from openpyxl import load_workbook

    passages = []
    for sheet in load_workbook(_checked(data, "xl"), read_only=True, data_only=True).worksheets:
        if sheet.sheet_state == "visible":
            sheet.reset_dimensions()  # some programs store a wrong size
            blocks = grid_blocks(_sheet_rows(sheet))
            passages += pack(blocks, sheet.title, sheet=sheet.title)
    return Parsed(None, passages)


def _sheet_rows(sheet: Any) -> Iterator[Row]:
    """A merged cell is repeated in each row that it spans, and over the columns that it heads."""
    merges = _merges(sheet)
    spanning: dict[int, tuple[int, str]] = {}  # by column: the last row, and the text
    is_top = True
    for at, row in enumerate(sheet.iter_rows(), 1):
        # A row with nothing of its own stays empty, however far a range reaches.
        if cells := dict(enumerate(clean(map(_cell_text, row)))):
            is_header = is_top and sum(map(bool, cells.values())) > 1
            is_top = is_top and not is_header
            for left, right, bottom in merges.get(at, []):
                end = min(right, left + MAX_SPAN) if is_header else left + 1
                spanning |= dict.fromkeys(range(left, end), (bottom, cells.get(left, "")))
            spanning = {column: held for column, held in spanning.items() if held[0] >= at}
            cells |= {column: text for column, (_, text) in spanning.items() if text}
        yield Row([cells.get(column, "") for column in range(max(cells, default=-1) + 1)], (at, at))


def _merges(sheet: Any) -> dict[int, list[tuple[int, int, int]]]:
    """By first row. openpyxl gives merged ranges only with the whole sheet in memory."""
    from openpyxl import utils

    merges: dict[int, list[tuple[int, int, int]]] = {}

    def note(tag: str, attributes: dict[str, str]) -> None:
        if tag.endswith("mergeCell"):
            left, top, right, bottom = utils.range_boundaries(attributes["ref"])
            if left and top and right and bottom:
                merges.setdefault(top, []).append((left - 1, right, bottom))

    parser = expat.ParserCreate()
    parser.StartElementHandler = note
    with sheet._get_source() as source:
        parser.ParseFile(source)
    return merges


def _cell_text(cell: Any) -> str:
    """The value, with the unit that its format shows."""
    value = cell.value
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "" if value is None else str(value)
    pattern = cell.number_format.partition(";")[0]
    unit = "".join(map("".join, _UNIT.findall(pattern))).strip(" ()-")
    if "%" in _UNIT.sub(r"\4", pattern):
        return f"{_number(value * 100)}%"
    if set(pattern) == {"0"} and isinstance(value, int):
        return str(value).zfill(len(pattern))  # a postcode or an article number
    # A comma after the digits shows thousands, so the unit is not that of the stored value.
    return _number(value) if re.search(r"[0#],(?![0#])", pattern) else f"{_number(value)} {unit}"


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.15g}" if isinstance(value, float) else str(value)


def _checked(data: bytes, folder: str) -> BytesIO:
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise InvalidInputError("it is encrypted, or in the old Office format; save a plain copy")
    wrong = f"it is mislabelled: its content is not in {_KINDS[folder]} format"
    if not data.startswith(b"PK"):
        raise InvalidInputError(wrong)
    try:
        members = ZipFile(BytesIO(data)).infolist()
    except BadZipFile as error:
        raise InvalidInputError("it is cut off or damaged") from error
    # zipfile never expands a member past its declared size.
    if sum(member.file_size for member in members) > MAX_EXPANDED_BYTES:
        raise LimitError(f"it expands past the limit of {MAX_EXPANDED_BYTES // 10**6} MB")
    if not any(member.filename.startswith(f"{folder}/") for member in members):
        raise InvalidInputError(wrong)
    return BytesIO(data)
