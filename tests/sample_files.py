"""Small files of each binary format, made when a test needs them."""

from io import BytesIO
from xml.sax.saxutils import escape
from zipfile import ZIP_DEFLATED, ZipFile

_OFFICE = "http://schemas.openxmlformats.org"


def pdf(*pages, encrypted=False):
    """Each page is a list of lines. One that starts with "# " is large, and with "* " bold."""
    font = "<</Type/Font/Subtype/Type1/BaseFont/Helvetica%s>>"
    kids = " ".join(f"{3 + 2 * at} 0 R" for at in range(len(pages)))
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>"]
    for lines in pages:
        stream = "".join(_pdf_line(line, 800 - 18 * at) for at, line in enumerate(lines))
        objects += [
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 840]/Contents {len(objects) + 2} 0 R"
            f"/Resources<</Font<</R {font % ''}/B {font % '-Bold'}>>>>>>",
            f"<</Length {len(stream)}>>stream\n{stream}\nendstream",
        ]
    body, table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, content in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{content}\nendobj\n"
    key = "ab" * 32
    lock = f"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<{key}>/U<{key}>>>/ID[<00><00>]" * encrypted
    trailer = f"trailer<</Size {len(objects) + 1}/Root 1 0 R{lock}>>"
    return f"{body}{table}{trailer}\nstartxref\n{len(body)}\n%%EOF\n".encode("latin-1")


def _pdf_line(line, y):
    font = {"# ": "/R 16", "* ": "/B 10"}.get(line[:2])
    text = (line[2:] if font else line).replace("(", r"\(").replace(")", r"\)")
    return f"BT {font or '/R 10'} Tf 40 {y} Td ({text}) Tj ET\n"


def docx(*parts):
    """Each part is a paragraph, a heading ("# ", "## "), or a table as a list of rows."""
    body = "".join(map(_docx_part, parts))
    namespace = f'xmlns:w="{_OFFICE}/wordprocessingml/2006/main"'
    return archive(
        {"word/document.xml": f"<w:document {namespace}><w:body>{body}</w:body></w:document>"}
    )


def _docx_part(part):
    if not isinstance(part, str):
        rows = ("".join(f"<w:tc>{_docx_part(str(cell))}</w:tc>" for cell in row) for row in part)
        return f"<w:tbl>{''.join(f'<w:tr>{row}</w:tr>' for row in rows)}</w:tbl>"
    level = len(part) - len(part.lstrip("#"))
    style = f'<w:pPr><w:pStyle w:val="Heading{level}"/></w:pPr>' if level else ""
    return f"<w:p>{style}<w:r><w:t>{escape(part.lstrip('# '))}</w:t></w:r></w:p>"


def pptx(*slides):
    """Each slide is (title, body) or (title, body, speaker's notes)."""
    from pptx import Presentation

    deck = Presentation()
    for title, body, *notes in slides:
        slide = deck.slides.add_slide(deck.slide_layouts[1])
        slide.shapes.title.text, slide.placeholders[1].text = title, body
        if notes:
            slide.notes_slide.notes_text_frame.text = notes[0]
    return _saved(deck)


def xlsx(sheets, formats=None, hidden=(), merged=()):
    """`sheets` maps names to rows; `formats` maps cells of the first sheet to number formats."""
    from openpyxl import Workbook

    book = Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
    for cell, pattern in (formats or {}).items():
        book.worksheets[0][cell].number_format = pattern
    for cells in merged:
        book.worksheets[0].merged_cells.add(cells)
    return _saved(book)


def archive(members):
    buffer = BytesIO()
    with ZipFile(buffer, "w", ZIP_DEFLATED) as file:
        for name, content in members.items():
            file.writestr(name, content)
    return buffer.getvalue()


def _saved(document):
    buffer = BytesIO()
    document.save(buffer)
    return buffer.getvalue()
