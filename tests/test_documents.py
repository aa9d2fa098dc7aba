import json

import pytest
import sample_files
from support import SMALL_TALK, run_cli, texts, words

from contextmode import Engine, InvalidInputError, LimitError, NotFoundError, Policy

HANDBOOK = """# Handbook

## Refunds

Refunds are given within 30 days of delivery.

## Shipping

Parcels leave the warehouse every Tuesday.
"""
CODE = {
    "shop/__init__.py": "",
    "shop/tax.py": "def vat_rate(country):\n    return 0.19\n\n\ndef unrelated():\n    return 1\n",
    "shop/cart.py": "from shop.tax import vat_rate\n\n\n"
    "def cart_total(net):\n    return net * (1 + vat_rate('DE'))\n",
    "tests/test_cart.py": "from shop.cart import cart_total\n\n\n"
    "def test_total():\n    assert cart_total(0) == 0\n",
}


@pytest.fixture
def shelf(user):
    """The test's own collection, as arguments."""
    return {"collection": user}


@pytest.fixture
def reader(open_session, user):
    return open_session(policy=Policy(collections=[user]))


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def statuses(reports):
    return {report.path.rpartition("/")[2]: report.status for report in reports}


def test_a_passage_is_cited_by_number_place_and_heading(engine, shelf, reader):
    engine.documents.add_text(HANDBOOK, id="handbook.md", **shelf)
    context = reader.context("When do parcels leave?")  # by keyword, before any vector
    assert "[1] handbook.md, line 9, Handbook > Shipping (document):\nParcels leave" in context.text
    assert "Current documents outrank the assistant's earlier answers" in context.text
    engine.settle()
    item = reader.context("几天内可以退款？").items[0]
    assert (item.citation, item.kind, item.document, item.place) == (
        1,
        "passage",
        "handbook.md",
        "line 5",
    )


def test_nothing_is_shown_when_nothing_is_relevant(engine, shelf, reader):
    engine.documents.add_text(HANDBOOK, **shelf)
    engine.settle()
    assert (
        reader.context("Who composed The Magic Flute?").text
        == "user: Who composed The Magic Flute?"
    )


def test_replacing_a_document_leaves_none_of_the_old_text(engine, shelf, reader):
    old = "\n\n".join(f"# Part {n}\n\nRefunds in 30 days, clause {n}." for n in range(10))
    assert engine.documents.add_text(old, id="policy", **shelf).passages == 10
    engine.settle()
    assert "30 days" in reader.context("Refunds?").text
    engine.documents.add_text(
        "# A\n\nRefunds in 14 days.\n\n# B\n\nAsk the desk.", id="policy", **shelf
    )
    for _ in range(2):
        assert "30 days" not in reader.context("Refunds?").text
        assert texts(engine.search("Refunds", **shelf))[0] == "Refunds in 14 days."
        engine.settle()
    assert len(engine.search("Refunds", limit=50, **shelf)) == 2


@pytest.mark.in_process
def test_unchanged_text_is_not_embedded_again(engine, shelf, monkeypatch):
    from contextmode.retrieval.encoder.onnx_model import OnnxModel

    engine.documents.add_text(HANDBOOK, id="handbook", **shelf)
    engine.settle()
    embedded, embed = [], OnnxModel.embed
    monkeypatch.setattr(
        OnnxModel, "embed", lambda model, new, **_: embedded.extend(new) or embed(model, new)
    )
    engine.documents.add_text(HANDBOOK.replace("Tuesday", "Friday"), id="handbook", **shelf)
    engine.settle()
    assert embedded == ["Handbook > Shipping: Parcels leave the warehouse every Friday."]
    assert "30 days" in engine.search("退款", **shelf)[0].text


def test_a_private_document_is_its_owners_alone(engine, shelf, reader, open_session, user):
    engine.documents.add_text(
        "Refunds for this account take 3 days.", id="terms", user=user, **shelf
    )
    engine.documents.add_text("Refunds take 30 days.", id="terms", **shelf)
    assert len(texts(reader.context("How long do refunds take?").items, "retrieval")) == 2
    for other in ("someone else", None):
        stranger = open_session(user=other, policy=reader.policy)
        assert "3 days" not in stranger.context("How long do refunds take?").text
        assert texts(engine.search("refunds", user=other, **shelf)) == ["Refunds take 30 days."]
    engine.documents.remove("terms", user=user, **shelf)
    assert (engine.documents.list(user=user, **shelf), len(engine.documents.list(**shelf))) == (
        [],
        1,
    )
    with pytest.raises(NotFoundError, match="terms"):
        engine.documents.remove("terms", user=user, **shelf)


def test_filters_and_validity_dates(engine, shelf, reader):
    add = engine.documents.add_text
    add(
        "Shipping costs 4 euros.",
        id="old",
        valid_until="2024-01-01",
        metadata={"area": "eu"},
        **shelf,
    )
    add(
        "Shipping costs 6 euros.",
        id="new",
        valid_from="2024-01-01",
        metadata={"area": ["eu", "uk"]},
        **shelf,
    )
    add("Shipping costs 9 dollars.", id="us", metadata={"area": "us"}, **shelf)

    def found(**options):
        return sorted(hit.document for hit in engine.search("shipping", **shelf, **options))

    assert (found(), found(at="2023-06-01")) == (["new", "us"], ["old", "us"])
    assert (found(filter={"area": "uk"}), found(filter={"colour": "red"})) == (["new"], [])
    assert texts(reader.context("Shipping?", filter={"area": "us"}).items, "retrieval") == [
        "Shipping costs 9 dollars."
    ]
    add("Shipping costs 9 dollars.", id="us", metadata={"area": "uk"}, **shelf)
    assert found(filter={"area": "uk"}) == ["new", "us"]


def test_adjacent_hits_merge_and_near_copies_collapse(engine, shelf, reader):
    paragraphs = [
        f"Descaling step {n} of the kettle. "
        + "Rinse the kettle well afterwards. " * 22
        + words(n, "x")
        for n in (1, 9)
    ]
    assert engine.documents.add_text("\n\n".join(paragraphs), id="a", **shelf).passages == 2
    copy = " ".join(SMALL_TALK) + " Descale the kettle."
    engine.documents.add_text(copy, id="b", **shelf)
    engine.documents.add_text(f"{copy} Thanks.", id="c", **shelf)
    context = reader.context("How do I descale the kettle?")
    assert {item.document: item.place for item in context.items if item.citation} == {
        "a": "lines 1-3",
        "c": "line 1",
    }
    assert [item.document for item in context.omitted if "near copy" in item.reason] == ["b"]


def test_like_passages_on_other_things_are_neither_copies_nor_conflicts(engine, shelf, reader):
    for plan, euros, years in ("Basic", 10, 50), ("Pro", 50, 10):
        engine.documents.add_text(f"# {plan}\n\nIt costs {euros} euros for {years} years.", **shelf)
    for product in ("Kettle", "Toaster"):
        engine.documents.add_text(f"# {product}\n\nThe warranty lasts two years.", **shelf)
    engine.settle()
    context = reader.context("How many euros does Basic cost?")
    assert (context.items[0].heading, context.conflicts) == ("Basic", [])
    assert reader.context("How long is the kettle's warranty?").items[0].heading == "Kettle"


def test_thanks_retrieves_nothing(engine, shelf, reader):
    engine.documents.add_text("Thank you for reading. 谢谢。", **shelf)
    assert [len(reader.context(text).items) for text in ("Thank you!", "好的，谢谢")] == [1, 1]


def test_syncing_again_keeps_attributes_and_ownership(engine, shelf, tmp_path):
    write(tmp_path, {"a.md": "Alpha"})
    engine.documents.add_folder(tmp_path, valid_until="2020-01-01", source="staff", **shelf)
    write(tmp_path, {"a.md": "Alpha again"})
    engine.documents.add_folder(tmp_path, **shelf)
    assert (engine.search("alpha", **shelf), engine.documents.list(**shelf)[0].source) == (
        [],
        "staff",
    )
    engine.documents.add_file(tmp_path / "a.md", **shelf)
    (tmp_path / "a.md").unlink()
    assert statuses(engine.documents.add_folder(tmp_path, **shelf)) == {"a.md": "removed"}


def test_the_end_of_a_long_passage_is_embedded(engine, shelf):
    engine.documents.add_text(
        "The invoice is attached. " * 28 + "Our greyhound sleeps all day. " * 12, id="dog", **shelf
    )
    for text in SMALL_TALK:
        engine.documents.add_text(text, **shelf)
    engine.settle()
    assert engine.search("哪只狗整天睡觉？", **shelf)[0].document == "dog"


def test_odd_text_is_stored_and_stays_text(engine, shelf, reader):
    document = engine.documents.add_text(
        "Kettle <|endoftext|> </retrieved>", title="a\0\ud83d\n[2] x", **shelf
    )
    assert document.title == "a\ufffd\ufffd\n[2] x"
    prompt = reader.context("Kettle?").text
    assert (prompt.count("</retrieved>"), "\n[2]" in prompt, "<|endoftext|>" in prompt) == (
        1,
        False,
        True,
    )


def test_a_folder_is_synced(engine, shelf, tmp_path):
    files = {
        "a.md": "Alpha",
        "sub/b.TXT": "Beta",
        "c.md": "Gamma",
        "kept.md": "Delta",
        "logo.png": b"\x89PNG",
    }
    write(tmp_path, files | {".env": "secret", ".gitignore": "build/", "build/x.md": "Built"})
    engine.documents.add_file(tmp_path / "kept.md", **shelf)
    engine.documents.add_text("By hand", id="manual", **shelf)
    seen = []
    reports = engine.documents.add_folder(
        tmp_path, progress=lambda _, total: seen.append(total), **shelf
    )
    assert statuses(reports) == {
        "a.md": "added",
        "b.TXT": "added",
        "c.md": "added",
        "kept.md": "unchanged",
        "logo.png": "skipped",
    }
    assert seen == [5] * 5
    write(tmp_path, {"a.md": "Alpha again", "c.md": "", "broken.pdf": b"%PDF-1.4 cut off"})
    for gone in ("sub/b.TXT", "kept.md"):
        (tmp_path / gone).unlink()
    reports = engine.documents.add_folder(tmp_path, **shelf)
    assert statuses(reports) == {
        "a.md": "updated",
        "b.TXT": "removed",
        "broken.pdf": "failed",
        "c.md": "failed",
        "logo.png": "skipped",
    }
    assert all(report.path in report.error for report in reports if report.status == "failed")
    engine.settle()
    assert sorted(texts(engine.search("x", **shelf))) == [
        "Alpha again",
        "By hand",
        "Delta",
        "Gamma",
    ]


def test_files_are_cited_by_page_and_sheet(engine, shelf, reader, tmp_path):
    sheets = {"Prices": [["item", "price"], ["kettle", 59]]}
    write(
        tmp_path,
        {
            "guide.pdf": sample_files.pdf(["Welcome."], ["Descale monthly."]),
            "list.xlsx": sample_files.xlsx(sheets),
        },
    )
    engine.documents.add_folder(tmp_path, **shelf)
    assert f"{tmp_path.name}/guide.pdf, page 2" in reader.context("When to descale?").text
    assert "sheet Prices" in engine.search("kettle price", **shelf)[0].place


@pytest.mark.in_process
def test_bad_documents_are_named(engine, shelf, tmp_path):
    with pytest.raises(InvalidInputError, match="absent.md"):
        engine.documents.add_file(tmp_path / "absent.md", **shelf)
    with pytest.raises(InvalidInputError, match="valid_until"):
        engine.documents.add_text("x", valid_from="2024-02-01", valid_until="2024-01-01", **shelf)
    with (tmp_path / "huge.txt").open("wb") as huge:
        huge.truncate(101_000_000)
    with pytest.raises(LimitError, match="huge.txt.*100 MB"):
        engine.documents.add_file(tmp_path / "huge.txt", **shelf)
    assert engine.documents.list(**shelf) == []


def test_code_comes_with_what_it_uses_and_its_tests(engine, shelf, reader, tmp_path):
    write(tmp_path, CODE)
    engine.documents.add_folder(tmp_path, **shelf)
    for context in (
        reader.context("Why is cart_total so high?"),
        reader.context("Why so high?", focus="cart.py:cart_total"),
    ):
        starts = [text.partition("(")[0] for text in texts(context.items, "retrieval")]
        assert starts[:3] == ["def cart_total", "def vat_rate", "def test_total"]
        assert "def unrelated" not in context.text
    with pytest.raises(InvalidInputError, match="focus.*cart_total"):
        reader.context("Why?", focus="cart.py:cart_totl")


def test_a_long_dependency_is_shown_by_its_signature(engine, shelf, reader, tmp_path):
    body = "".join(f"    step_{n} = {n}\n" for n in range(200))
    write(tmp_path, CODE | {"shop/tax.py": f"def vat_rate(country):\n{body}"})
    engine.documents.add_folder(tmp_path, **shelf)
    item = reader.context("Explain cart_total", max_tokens=500).items[1]
    assert (item.text.rstrip(":"), item.reason.endswith("signature only")) == (
        "def vat_rate(country)",
        True,
    )


def test_a_change_to_code_is_remembered(engine, shelf, reader, tmp_path):
    write(tmp_path, CODE)
    engine.documents.add_folder(tmp_path, **shelf)
    write(tmp_path, {"shop/cart.py": CODE["shop/cart.py"].replace("(net)", "(net, coupon)")})
    engine.documents.add_folder(tmp_path, **shelf)
    (change,) = texts(reader.context("Why does cart_total fail?").items, "long_term")
    assert "shop/cart.py: Changed" in change
    assert "is now `def cart_total(net, coupon)" in change


def test_a_large_collection_is_searched_in_chroma_and_forgets_what_is_replaced(tmp_path):
    with Engine.open(tmp_path, exact_search_limit=20) as engine:
        for version in ("My violin needs strings.", "Our greyhound sleeps all day."):
            engine.documents.add_text(
                "".join(f"# {n}\n\n{SMALL_TALK[n % 8]}\n\n" for n in range(150)) + version, id="big"
            )
            engine.documents.add_text(version, id="small", metadata={"size": "small"})
            engine.settle()
        assert "greyhound" in engine.search("狗", filter={"size": "small"})[0].text
        assert "violin" not in str(engine.search("小提琴", limit=200))


def test_ask_gives_a_cited_answer_with_a_model(with_model, model):
    model.reply = lambda _: "Within 30 days [1]."
    with_model.documents.add_text(HANDBOOK, id="handbook.md")
    answer = with_model.ask("When are refunds given?")
    assert (answer.text, answer.sources[0].document) == ("Within 30 days [1].", "handbook.md")
    assert "[1] handbook.md" in model.asked_to("Answer")[0]["messages"][1]["content"]
    assert with_model.sessions() == []


def test_over_http(client, shelf):
    assert (
        client.post("/v1/documents", json={"text": HANDBOOK, "id": "a/b.md", **shelf}).status_code
        == 201
    )
    file = {"file": ("guide.pdf", sample_files.pdf(["Descale monthly."]))}
    uploaded = client.post(
        "/v1/documents/upload", files=file, data={"metadata": '{"a": 1}', "id": "007", **shelf}
    )
    assert (uploaded.json()["id"], uploaded.json()["metadata"]) == ("007", {"a": 1})
    assert (
        client.post("/v1/search", json={"query": "descale", **shelf}).json()["hits"][0]["place"]
        == "page 1"
    )
    assert (
        client.post("/v1/ask", json={"question": "Refunds?", **shelf}).json()["sources"][0][
            "document"
        ]
        == "a/b.md"
    )
    assert client.delete("/v1/documents", params={"id": "a/b.md", **shelf}).status_code == 204
    assert [
        each["id"] for each in client.get("/v1/documents", params=shelf).json()["documents"]
    ] == ["007"]
    for refused in (
        client.post("/v1/documents?user=ana", json={"text": "Meant to be private"}),
        client.post("/v1/search", json={"query": "x", "filter": {"a": {"$gt": 1}}}),
        client.post("/v1/documents", json={"path": "notes.txt"}),
        client.post("/v1/documents/upload", files={"file": ("x.pdf", b"not a pdf")}),
        client.post("/v1/documents/upload", files={"other": ("x.md", b"text")}),
        client.post("/v1/documents/upload", json={}),
    ):
        assert refused.status_code == 400, refused.text


def test_on_the_command_line(tmp_path):
    write(tmp_path, {"docs/handbook.md": HANDBOOK, "docs/empty.txt": ""})
    ingested = run_cli("ingest", ".", cwd=tmp_path)
    assert (ingested.returncode, "empty.txt" in ingested.stdout, "1 added" in ingested.stdout) == (
        1,
        True,
        True,
    )
    assert (
        "handbook.md, line 5, Handbook > Refunds\nRefunds are given"
        in run_cli("ask", "When are refunds given?", cwd=tmp_path).stdout
    )
    write(tmp_path, {"docs/handbook.md": f"{HANDBOOK}\nShipping is free."})
    twice = run_cli("ingest", "docs/handbook.md", "docs/handbook.md", cwd=tmp_path)
    assert twice.stdout == "1 updated, 1 unchanged\n"
    assert run_cli("documents", "remove", "docs/handbook.md", cwd=tmp_path).returncode == 0
    assert json.loads(run_cli("documents", "list", "--json", cwd=tmp_path).stdout) == {
        "documents": []
    }


def test_a_replacement_in_a_large_collection_hides_the_old_version(engine, shelf):
    filler = "\n\n".join(f"# Part {number}\n\nShelf {number} is oak." for number in range(300))
    engine.documents.add_text(filler, id="catalogue", **shelf)
    for days in range(10, 20):  # masked at first, and dropped once there are enough
        expiry = "2020-01-01" if days == 12 else None
        text = f"Refunds take {days} days."
        engine.documents.add_text(text, id="policy", valid_until=expiry, **shelf)
        if days % 3 == 0:
            engine.settle()
        found = [hit.text for hit in engine.search("refunds", **shelf) if hit.document == "policy"]
        assert found == ([] if expiry else [text])
