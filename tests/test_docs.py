"""The manual's examples run, its links resolve, and its tables agree with the product."""

import json
import re
import shutil
import zipfile
from functools import cache

import pytest
from markdown_it import MarkdownIt
from support import ROOT
from terminal import Terminal, parse
from typer.main import get_command

import contextmode
from contextmode import ContextModeError, Engine, Policy
from contextmode.cli import app
from contextmode.settings import Settings

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def blocks(page, *languages):
    return [each for each in tokens(page) if each.type == "fence" and each.info in languages]


def examples(language):
    return [
        pytest.param(block.content, id=f"{page.name}-{number}")
        for page in PAGES
        for number, block in enumerate(blocks(page, language))
    ]


def inline(page, *types):
    return [child for each in tokens(page) for child in each.children or () if child.type in types]


def links(page):
    found = inline(page, "link_open", "image")
    return [each.attrs.get("href") or each.attrs["src"] for each in found]


def anchors(page):
    """As GitHub makes them."""
    headings = (tokens(page)[n + 1] for n, t in enumerate(tokens(page)) if t.type == "heading_open")
    return {re.sub(r"[^\w -]", "", each.content.lower()).replace(" ", "-") for each in headings}


def rows(name, heading):
    """The cells of each row of a page's tables whose first column has this heading."""
    tables = re.findall(rf"^\| {heading} \|.*\n.*\n((?:\|.*\n)+)", (DOCS / name).read_text(), re.M)
    return [line.split("|")[1:-1] for table in tables for line in table.splitlines()]


def quoted(text):
    return re.findall(r"`([^`]+)`", text)


def commands(command=None, path=()):
    command = command or get_command(app)
    yield " ".join(path), command
    for name, each in getattr(command, "commands", {}).items():
        yield from commands(each, (*path, name))


@pytest.fixture(scope="module")
def readers_files(tmp_path_factory):
    """What the examples take a reader to have: a store with a session, and files to bring in."""
    folder = tmp_path_factory.mktemp("reader")
    with Engine.open(folder / "contextmode-data") as engine:
        engine.session("ticket-7", user="ana").add("user", "My order A-1042 arrived broken.")
        engine.settle()
    (folder / "contextmode-data" / "contextmode.toml").touch()
    (folder / "handbook").mkdir()
    (folder / "handbook" / "refunds.md").write_text("Refunds are given within 30 days.")
    (folder / "transcripts.csv").write_text("role,text,user\ncustomer,Hello,bo\n")
    (folder / "logs.jsonl").write_text(json.dumps({"role": "user", "content": "Hello"}))
    (folder / "mem0.json").write_text(json.dumps({"results": [{"memory": "Likes tea"}]}))
    message = {"author": {"role": "user"}, "content": {"parts": ["Hello"]}}
    chat = {"mapping": {"a": {"parent": None, "message": message}}, "current_node": "a"}
    with zipfile.ZipFile(folder / "chatgpt-export.zip", "w") as export:
        export.writestr("conversations.json", json.dumps([chat]))
    return folder


@pytest.mark.parametrize("code", examples("python"))
def test_the_examples_run(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scope = {}
    exec(code, scope)
    assert "engine" in scope


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "sh", "py")], ids=lambda page: page.name
)
def test_the_commands_and_the_examples_that_need_a_server_run(
    page, readers_files, model, request, tmp_path, monkeypatch
):
    monkeypatch.chdir(shutil.copytree(readers_files, tmp_path / "reader"))
    model.reply = lambda _: "It was A-1042."
    addresses = {
        "https://api.openai.com/v1": lambda: model.url,
        "http://chroma:8000": lambda: request.getfixturevalue("chroma").url,
        "postgresql://contextmode:PASSWORD@db/contextmode": lambda: request.getfixturevalue(
            "postgres"
        ).new_database(),
    }
    with Terminal(addresses) as terminal:
        for block in blocks(page, "sh", "py"):
            if block.info == "sh":
                terminal.run(block.content)
            else:
                exec(terminal.localised(block.content), {})
    if page.name == "proxy.md":
        assert "A-1042 arrived broken" in model.requests[0]["messages"][0]["content"]


@pytest.mark.parametrize("text", examples("toml"))
def test_the_settings_files_are_read(text, tmp_path, model):
    text = re.sub(r"https?://[^\"]+", model.url, text)
    (tmp_path / "contextmode.toml").write_text(text)
    with Engine.open(tmp_path) as engine:
        assert engine.settings != Settings()


def test_the_mcp_host_is_given_a_real_command():
    (block,) = blocks(DOCS / "integrations.md", "json")
    (server,) = json.loads(block.content)["mcpServers"].values()
    assert server["command"] == "contextmode"
    parse(server["args"])


@each_page
def test_no_example_escapes_these_tests(page):
    languages = {each.info for each in tokens(page) if each.type == "fence"}
    assert languages <= {"python", "py", "sh", "toml", "json", "yaml", "text"}


@each_page
def test_the_links_lead_somewhere(page):
    for link in links(page):
        if not link.startswith("https://"):
            target, _, anchor = link.partition("#")
            file = page.parent / target if target else page
            assert file.exists(), link
            assert not anchor or anchor in anchors(file), link


def test_the_readme_lists_every_page():
    listed = {ROOT / link for link in links(ROOT / "README.md")}
    assert set(DOCS.glob("*.md")) <= listed


@pytest.mark.parametrize(
    ("page", "heading", "model"),
    [("settings.md", "Setting", Settings), ("policies.md", "Field", Policy)],
)
def test_the_tables_have_every_field_and_its_default(page, heading, model):
    stated = {}
    for names, defaults, _ in rows(page, heading):
        values = defaults.replace("`", "").strip().split(", ")
        stated |= {name: values[n % len(values)] for n, name in enumerate(quoted(names))}
    assert set(stated) == set(model.model_fields)
    for name, default in model().model_dump(mode="json").items():
        if default not in (None, {}) and name != "cache_dir":
            assert default == (
                stated[name] if isinstance(default, str) else json.loads(stated[name])
            )


def test_the_tables_have_every_route(client):
    stated = {route for row in rows("http.md", "Route") for route in quoted(row[0])}
    served = {
        "/v1/inspect/NAME" if path.startswith("/v1/inspect/") else f"{method.upper()} {path}"
        for path, methods in client.get("/schema").json()["paths"].items()
        for method in methods
    }
    assert stated == served | {"GET /", "GET /schema"}


def test_the_table_has_every_command():
    stated = {name for row in rows("cli.md", "Command") for name in quoted(row[0])}
    real = {name for name, command in commands() if not hasattr(command, "commands")}
    assert {re.sub(r" \[?[A-Z].*", "", name) for name in stated} == real


def test_the_table_has_every_error():
    exported = (getattr(contextmode, name) for name in contextmode.__all__)
    real = {e.__name__ for e in exported if isinstance(e, type) and issubclass(e, ContextModeError)}
    assert {quoted(row[0])[0] for row in rows("errors.md", "Error")} == real - {"ContextModeError"}


def test_the_options_named_exist():
    real = {"--help", "--build-arg"}  # the second is Docker's
    for _, command in commands():
        real |= {name for each in command.params for name in (*each.opts, *each.secondary_opts)}
    for page in set(PAGES) - {DOCS / "benchmarks.md", DOCS / "learning.md"}:  # those of scripts
        code = " ".join(each.content for each in inline(page, "code_inline"))
        assert set(re.findall(r"--[a-z][a-z-]*", code)) <= real, page.name
