import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import date
from io import BytesIO
from zipfile import ZIP_DEFLATED, ZipFile

import pytest
from sample_files import archive, docx, pdf, pptx, xlsx

from contextmode.retrieval.errors import InvalidInputError, LimitError
from contextmode.retrieval.files.reader import MAX_FILE_BYTES, FileReader, is_supported

CHINESE = "名称,价格,说明\n螺栓,12,七天内可以退货\n螺母,3,不可退货\n"
WESTERN = "Name,Price,Note\nCafé crème,12,Zoë’s favourite\nTea,3,Served à la carte\n"


@pytest.fixture(scope="module")
def reader():
    with closing(FileReader()) as reader:
        yield reader


def test_pdf_has_pages_headings_and_unwrapped_lines(reader):
    wrapped = ["A refund reaches your account within fourteen days of", "our receiving the parcel."]
    parsed = reader.read("A.PDF", pdf(["# Returns", "* Refunds", *wrapped, "1"], [], ["Or later."]))
    assert parsed.title == "Returns"
    assert [(p.heading, p.page, p.text) for p in parsed.passages] == [
        ("Returns > Refunds", 1, " ".join(wrapped)),
        ("Returns > Refunds", 3, "Or later."),
    ]


def test_a_pdf_table_keeps_its_header_over_empty_rows_and_pages(reader):
    head = ["Amounts in euros", "Item Opening Closing"]
    rows = [f"Stock {n},100 {n},200" for n in range(1, 60)]
    pages = [*head, *rows[:30], "Goodwill", "Leases", "Patents"], rows[30:]
    passages = reader.read("a.pdf", pdf(*pages)).passages
    assert passages[-1].page == 2
    assert all(passage.text.split("\n")[:2] == head for passage in passages)


def test_docx_has_headings_and_tables(reader):
    rows = [["Part", "Mass (kg)"], *([f"bolt_{n}", n] for n in range(90))]
    parsed = reader.read("a.docx", docx("# Parts", "Use 2 * 3 <b>.", "## Masses", rows))
    first, *table = parsed.passages
    assert (parsed.title, first.text, first.lines) == ("Parts", "Use 2 * 3 <b>.", None)
    assert len(table) > 1
    assert all(p.heading == "Parts > Masses" and "| Part | Mass (kg) |" in p.text for p in table)
    assert table[-1].text.endswith("| bolt_89 | 89 |")


def test_pptx_has_slides_and_notes(reader):
    passages = reader.read("a.pptx", pptx(("Plan", "Ship in May", "Say why"), ("End", ""))).passages
    assert [(p.heading, p.page, p.text) for p in passages] == [
        ("Plan", 1, "Ship in May\n\nSay why"),
        ("", 2, "End"),
    ]


def test_xlsx_shows_values_with_their_units_and_skips_hidden_sheets(reader):
    rows = [["Rates"], [], ["From", "Tax", "Fee", "Zip"], [date(2024, 3, 1), 0.07, 12.5, 501]]
    formats = {"B4": "0%", "C4": "[$€-407]#,##0.00", "D4": "00000"}
    data = xlsx({"EU": rows, "Margins": [["secret"]]}, formats, hidden=["Margins"])
    (passage,) = reader.read("a.xlsx", data).passages
    assert (passage.sheet, passage.heading, passage.lines) == ("EU", "EU", (1, 4))
    assert passage.text.endswith("| 2024-03-01 | 7% | 12.5 € | 00501 |")


def test_html_loses_scripts_and_menus_and_fills_merged_cells(reader):
    page = (
        "<title>Help</title><nav>Home</nav><script>track()</script><h1>Rates</h1>"
        "<p># 10<sup>6</sup>"
        "<table><tr><th>Zone<th>Kind<tr><td rowspan=2>EU<td>letter<tr><td>parcel<br>box</table>"
    )
    parsed = reader.read("a.html", page.encode())
    (passage,) = parsed.passages
    assert (parsed.title, passage.heading) == ("Help", "Rates")
    assert "# 10^6" in passage.text
    assert passage.text.endswith("| EU | letter |\n| EU | parcel box |")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [(CHINESE, name) for name in ("utf-8-sig", "utf-16", "gb18030")] + [(WESTERN, "cp1252")],
)
@pytest.mark.parametrize("delimiter", ",;\t")
def test_files_as_people_save_them_read_the_same(reader, text, encoding, delimiter):
    saved = text.replace(",", delimiter).replace("\n", "\r\n").encode(encoding)
    assert reader.read("A.CSV", saved) == reader.read("a.csv", text.encode())


@pytest.mark.parametrize("encoding", ["utf-8", "gb18030"])
@pytest.mark.parametrize("text", ["退款需要七天。", "龚雪芹", "Refunds take 14 days. 退款"])
def test_very_short_chinese_files(reader, text, encoding):
    assert reader.read("a.txt", text.encode(encoding)).passages[0].text == text


def test_a_title_above_the_header_travels_with_it(reader):
    rows = "".join(f"bolt {n};{n},5;steel\n" for n in range(80))
    passages = reader.read("a.csv", f"Prices, 2024\n\nPart;Euros;Metal\n{rows}".encode()).passages
    assert len(passages) > 2
    assert all(p.text.startswith("| Prices, 2024 |\n| Part | Euros | Metal |\n") for p in passages)


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("scan.pdf", pdf([]), "scan"),
        ("locked.pdf", pdf(["Hi"], encrypted=True), "encrypted"),
        ("locked.docx", b"\xd0\xcf\x11\xe0" + bytes(600), "encrypted"),
        ("cut.pdf", pdf(["Hi"])[:-40], "cut off"),
        ("cut.docx", docx("Hi")[:-40], "cut off"),
        ("cut.json", b'{"a": [1,', "cut off"),
        ("cut.jsonl", b'{"a": 1}\n{"a":', "line 2"),
        ("cut.csv", b'a,b\n1,"two\n3,4\n', "line 2"),
        ("empty.pdf", b"", "empty"),
        ("blank.txt", b" \n\n", "empty"),
        ("blank.xlsx", xlsx({"A": []}), "empty"),
        ("text.pdf", b"Hello", "mislabelled"),
        ("word.xlsx", docx("Hi"), "mislabelled"),
        ("pdf.txt", pdf(["Hi"]), "mislabelled"),
        ("noise.md", bytes(range(256)) * 9 + b"\xdc", "mislabelled"),
        ("bad.docx", archive({"word/document.xml": "<a><b>"}), "damaged"),
        ("deep.json", b"[" * 50_000, "nested"),
        ("photo.png", b"x", "not supported"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_cause(reader, name, data, cause):
    with pytest.raises(InvalidInputError, match=f"^{name}: .*{cause}"):
        reader.read(name, data)
    assert reader.read("next.pdf", pdf(["Fine"])).passages[0].text == "Fine"


@pytest.mark.parametrize("name", ["shop/__init__.py", "a.py", "A.TS", "a.go"])
@pytest.mark.parametrize("data", [b"", b" \r\n\n", b"\xef\xbb\xbf", "\n".encode("utf-16")])
def test_empty_source_code_has_no_passages(reader, name, data):
    assert reader.read(name, data).passages == []


def test_html_cells_read_like_other_text_and_hidden_parts_go(reader):
    page = (
        '<body style="display:none"><p style="color:red; DISPLAY: none">Draft</p>'
        '<video src="/a.webm" poster="/a.jpg"></video><audio src="/a.ogg">No player</audio>'
        "<table><tr><th># sold<th>Stock<tr><td><del>10</del>8<td><img alt=Yes>"
        "<tr><td>10<sup>6</sup><td>a<p>b</p>c</table>"
    )
    (passage,) = reader.read("a.html", page.encode()).passages
    assert passage.text == "| # sold | Stock |\n| --- | --- |\n| ~~10~~8 | Yes |\n| 10^6 | a b c |"


@pytest.mark.parametrize(
    ("text", "declared", "encoding"),
    [
        ("返金には七日かかります。", "shift_jis", "shift_jis"),
        ("退款需要七個工作天。", "big5", "big5"),
        ("退款需要七個工作天。", "big5", "utf-8"),
        ("Zoë’s café costs €3", "iso-8859-1", "cp1252"),
        ("Café crème, served à la carte", "", "cp1252"),
        ("Café crème, served à la carte", "UTF-8", "cp1252"),
        ("退款需要七天。", "", "gb18030"),
        ("退款需要七天。", "utf-8", "utf-16"),
    ],
)
def test_html_encodings(reader, text, declared, encoding):
    page = f'<meta charset="{declared}">' * bool(declared) + f"<p>{text}"
    assert reader.read("a.html", page.encode(encoding)).passages[0].text == text


def test_xlsx_fills_merged_cells(reader):
    rows = [["Sales"], ["Region", "Units", None], [None, "web", "shop"], ["South", 0, 0]]
    rows += [[None, n, n] for n in range(1, 90)]
    data = xlsx({"A": rows}, merged=["A1:C1", "A2:A3", "B2:C2", "A4:A92"])
    last = reader.read("a.xlsx", data).passages[-1].text
    assert last.startswith("| Sales |\n| Region | Units | Units |\n| Region | web | shop |\n")
    assert last.endswith("| South | 88 | 88 |\n|  | 89 | 89 |")


def padded_docx(megabytes, filler):
    buffer = BytesIO()
    with (
        ZipFile(buffer, "w", ZIP_DEFLATED, compresslevel=1) as file,
        file.open("word/document.xml", "w") as member,
    ):
        member.write(b"<a>")
        for _ in range(megabytes):
            member.write(filler * (10**6 // len(filler)))
    return buffer.getvalue()


def test_size_limits(reader):
    with pytest.raises(LimitError, match="big.txt: .*100 MB"):
        reader.read("big.txt", bytes(MAX_FILE_BYTES + 1))
    with pytest.raises(LimitError, match="big.docx: it expands past"):
        reader.read("big.docx", padded_docx(501, b" "))


def test_time_limit():
    with (
        closing(FileReader(seconds=0.001)) as reader,
        pytest.raises(LimitError, match="time limit"),
    ):
        reader.read("slow.pdf", pdf(["Hi"]))


@pytest.mark.skipif(sys.platform != "linux", reason="memory is limited on Linux only")
def test_the_worker_starts_again_after_the_memory_limit():
    with closing(FileReader(memory_bytes=200_000_000)) as reader:
        with pytest.raises(LimitError, match="big.docx: .*memory"):
            reader.read("big.docx", padded_docx(20, b"<b/>"))
        assert reader.read("next.pdf", pdf(["Fine"])).passages[0].text == "Fine"


def test_threads_get_their_own_answers(reader):
    texts = [f"Letter number {n} has arrived." for n in range(20)]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda text: reader.read("a.pdf", pdf([text])), texts)
    assert [parsed.passages[0].text for parsed in results] == texts


def test_a_script_needs_no_main_guard_and_loads_no_parser(tmp_path):
    (tmp_path / "markdownify.py").write_text("raise SystemExit('a document was imported')")
    script = (
        "import sys\nfrom contextmode.retrieval.files.reader import FileReader\n"
        "print(FileReader().read('a.html', b'<p>Hello').passages[0].text)\n"
        "print({'bs4', 'tree_sitter', 'tiktoken', 'pypdfium2'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output == "Hello\nset()\n"


def test_supported_names():
    assert all(map(is_supported, ["a.PDF", "dir.v2/b.tsx", "c.go"]))
    assert not any(map(is_supported, ["pdf", "a.doc", "a.md/b"]))
