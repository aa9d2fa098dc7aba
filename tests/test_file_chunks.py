import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contextmode.retrieval.errors import InvalidInputError
from contextmode.retrieval.files.chunks import WHOLE_TOKENS, count
from contextmode.retrieval.files.reader import parse_text

PIECES = [
    "Refunds take a week. ",
    "word " * 90,
    "退款需要七天，请等待。" * 20,
    "\n",
    "\n\n",
    "x" * 700,
    "  ",
    "- a\n",
]


def squeezed(text):
    return "".join(text.split())


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from(PIECES), max_size=30),
    st.sampled_from(["a.txt", "a.md", "a.go", "a.py"]),
)
def test_passages_hold_all_the_text_once_and_cite_their_lines(pieces, name):
    text = "Start " + "".join(pieces)
    passages = parse_text(text, name).passages
    assert squeezed("".join(passage.text for passage in passages)) == squeezed(text)
    for passage in passages:
        first, last = passage.lines
        assert passage.text.strip() in "\n".join(text.split("\n")[first - 1 : last])
        assert passage.text.strip().count("\n") == last - first
        assert count(passage.text) <= WHOLE_TOKENS + 10


def test_headings_travel_with_their_passages():
    parsed = parse_text(
        "---\ntitle: Handbook\n---\n# Returns\n## Refunds\nIn 14 days.\n\n```\n# no heading\n```\n"
        "## Nothing here\n# Shipping\n[ref]: /rates\n\nFree."
    )
    assert parsed.title == "Handbook"
    assert [(p.heading, p.text, p.lines) for p in parsed.passages[1:]] == [
        ("Returns > Refunds", "In 14 days.\n\n```\n# no heading\n```", (6, 10)),
        ("Returns", "Nothing here", (11, 11)),
        ("Shipping", "[ref]: /rates\n\nFree.", (13, 15)),
    ]


def test_a_paragraph_a_little_too_long_stays_whole():
    assert len(parse_text("The parcel left today. " * 55).passages) == 1


@pytest.mark.parametrize(
    ("sentence", "ending"),
    [
        ("他说：“退款需要七天，请耐心等待。”", "。”"),
        ("退款需要七个工作日，", "，"),
        ("The parcel left our\nwarehouse on Monday. ", "Monday."),
        ("The parcel left on Monday.[12] ", "[12]"),
    ],
)
def test_long_text_splits_at_its_own_punctuation(sentence, ending):
    passages = parse_text(sentence * 150).passages
    assert len(passages) > 3
    assert all(passage.text.endswith(ending) for passage in passages)


def test_markdown_rows_keep_their_caption_header_and_units():
    head = "Prices in 2024\n\n| Part | Mass |\n|---|---|\n| | (kg) |\n"
    rows = [f"| bolt {n} | {n}.5 |" for n in range(100)]
    passages = parse_text(head + "\n".join(rows)).passages
    assert len(passages) > 3
    assert all(passage.text.startswith(head) for passage in passages)
    assert [row for p in passages for row in p.text.removeprefix(head).split("\n")] == rows
    assert passages[-1].lines[1] == 105


def test_a_second_table_below_a_gap_has_its_own_header():
    first = "".join(f"bolt {n},{n}\n" for n in range(80))
    second = "".join(f"town {n},{n}\n" for n in range(80))
    passages = parse_text(f"Part,Price\n{first}\nCity,People\n{second}", "a.csv").passages
    assert passages[1].text.startswith("| Part | Price |")
    assert passages[-1].text.startswith("| City | People |")


def test_a_header_may_have_an_empty_corner():
    rows = "".join(f"town {n},{n}.1,{n}.2\n" for n in range(80))
    last = parse_text(f",2023,2024\n{rows}", "a.csv").passages[-1]
    assert last.text.startswith("|  | 2023 | 2024 |\n| town 7")


def test_a_very_wide_table_names_each_value():
    rows = [[f"column {n}" for n in range(200)], [f"v{n}" for n in range(200)]]
    last = parse_text("\n".join(map(",".join, rows)), "a.csv").passages[-1]
    assert last.text.endswith("column 199: v199")
    assert last.lines == (2, 2)


def test_json_records_stay_whole_under_their_keys():
    orders = [{"id": f"A-{n}", "to": {"city": "北京"}, "paid": True} for n in range(60)]
    passages = parse_text(json.dumps({"shop": {"orders": orders}}), "a.json").passages
    assert {passage.heading for passage in passages} == {"shop > orders"}
    records = [record for passage in passages for record in passage.text.split("\n\n")]
    assert records == [f"id: A-{n}\nto.city: 北京\npaid: true" for n in range(60)]


def test_json_lines_are_cited_and_numbers_stay_as_written():
    (passage,) = parse_text('\n{"price": 1.10}\n{"price": 2}\n', "a.jsonl").passages
    assert (passage.text, passage.lines) == ("price: 1.10\n\nprice: 2", (2, 3))


@pytest.mark.parametrize(
    ("top", "row", "repeated"),
    [
        ("name,city,age\nAnn,Rome,n/a", "Bob,Oslo,{}", 1),
        ("name,city,age\nAnn,Rome,-", "Bob,Oslo,{}", 1),
        ("name,city,age\nAnn,Rome,n/a", "1,2,{}", 1),
        ("part,mass,size\nunit,kg,mm", "bolt,2,{}", 2),
        ("time,mass\ns,kg", "1,{}", 2),
        ("name,age\na,1\nb,2\nc,3\nd,4,stray", "Bob,{}", 1),
    ],
)
def test_only_names_and_units_are_repeated(top, row, repeated):
    text = "\n".join([top, *map(row.format, range(100))])
    last = parse_text(text, "a.csv").passages[-1]
    lines = text.split("\n")
    expected = lines[:repeated] + lines[last.lines[0] - 1 :]
    assert last.text.split("\n") == [f"| {line.replace(',', ' | ')} |" for line in expected]


@pytest.mark.parametrize("name", ["https://x.org/a.html", "a.htm", "https://x.org/a.json"])
@pytest.mark.parametrize("text", ["use a<c and List<String> ok", "<T> is a type"])
def test_text_taken_from_a_page_is_kept(name, text):
    assert parse_text(text, name).passages[0].text == text


def test_markup_and_json_are_still_read_as_such():
    assert parse_text("\n<div>Hi</div>", "https://x.org/a.html").passages[0].text == "Hi"
    assert parse_text('{"a": 1}', "https://x.org/a.json").passages[0].text == "a: 1"
    with pytest.raises(InvalidInputError, match="not valid JSON"):
        parse_text('{"a":', "a.json")
