"""Which reader takes which file. A reader's libraries load when it is first used."""

import re
from collections.abc import Callable
from pkgutil import resolve_name

from contextmode.retrieval.code.languages import CODE_SUFFIXES
from contextmode.retrieval.errors import InvalidInputError, LimitError
from contextmode.retrieval.files.passages import Parsed

BINARY = {
    ".pdf": "pdf:read_pdf",
    ".docx": "office:read_docx",
    ".pptx": "office:read_pptx",
    **dict.fromkeys([".xlsx", ".xlsm"], "office:read_xlsx"),
}
HTML = dict.fromkeys([".html", ".htm", ".xhtml"], "html:read_html")
TEXT = {
    **HTML,
    **dict.fromkeys([".md", ".markdown", ".mdx"], "markdown:read_markdown"),
    **dict.fromkeys([".txt", ".text", ".rst", ".adoc", ".log"], "markdown:read_plain"),
    **dict.fromkeys([".csv", ".tsv"], "records:read_csv"),
    **dict.fromkeys([".jsonl", ".ndjson"], "records:read_json_lines"),
    ".json": "records:read_json",
}
SUFFIXES = {*BINARY, *TEXT, *CODE_SUFFIXES}

# The fewer the candidates, the less often a short file is taken for another language's.
_ENCODINGS = "ascii utf_8 utf_16 utf_32 gb18030 cp1252 utf_16_le utf_16_be".split()
# However the library ranks them, valid UTF-8 is no coincidence, and unmarked UTF-16 often is.
_RANKS = {"ascii": -1, "utf_8": -1, "utf_16_le": 1, "utf_16_be": 1}
_SIGNATURES = (b"%PDF-", b"PK\3\4", b"\xd0\xcf\x11\xe0", b"\x89PNG", b"\xff\xd8\xff", b"\x1f\x8b")


def suffix_of(name: str) -> str:
    return "." + name.rpartition(".")[2].lower() if "." in name else ""


def from_bytes(suffix: str, data: bytes) -> Parsed:
    if suffix in BINARY:
        return _reader(BINARY[suffix])(data)
    if suffix in HTML and not data.startswith(_SIGNATURES):
        from contextmode.retrieval.files.html import declares_legacy_encoding, decode_html

        if declares_legacy_encoding(data):
            return from_text(suffix, decode_html(data))
    return from_text(suffix, decode(data))


def decode(data: bytes) -> str:
    import charset_normalizer

    matches = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=0.5)
    match = min(matches, key=lambda match: _RANKS.get(match.encoding, 0), default=None)
    if match is None or data.startswith(_SIGNATURES):
        raise InvalidInputError("it is mislabelled, or in an unknown encoding; save it as UTF-8")
    return str(match)


def plain_lines(text: str) -> str:
    """Without a byte order mark, and with one kind of line ending."""
    return re.sub(r"\r*\n|\r", "\n", text.lstrip("\ufeff"))


def from_text(suffix: str, text: str) -> Parsed:
    text = plain_lines(text)
    try:
        if suffix in CODE_SUFFIXES:
            from contextmode.retrieval.files.source import read_source

            return read_source(text, suffix)
        return _reader(TEXT.get(suffix, TEXT[".md"]))(text)
    except RecursionError as error:
        raise LimitError("it is nested too deeply") from error


def _reader(name: str) -> Callable[[str | bytes], Parsed]:
    reader: Callable[[str | bytes], Parsed] = resolve_name(f"{__package__}.{name}")
    return reader
