import json
import subprocess
import sys
import tomllib
import zipfile

import pytest
from support import ROOT, run_cli, serving
from typer.testing import CliRunner

from contextmode.cli import app


@pytest.fixture
def run(tmp_path):
    """A command in this process, which saves its start; gives what it prints."""

    def invoke(*arguments, input=None):
        environment = {"CONTEXTMODE_DATA": str(tmp_path / "data")}
        result = CliRunner().invoke(app, arguments, input, environment, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return invoke


def test_add_context_and_search(tmp_path):
    data = ("--data", tmp_path, "--user", "ana")
    assert run_cli("add", "I adopted a beagle.", "-s", "one", "--id", "m1", *data).stdout == "m1\n"
    piped = run_cli(
        "add", "-", "-s", "one", "--role", "assistant", "--json", *data, input="好\x1b[2J"
    )
    assert json.loads(piped.stdout)["events"][0]["content"] == "好\x1b[2J"
    shown = run_cli("context", "我养了什么狗？", "-s", "two", "--explain", *data).stdout
    assert "用户: I adopted a beagle." in shown
    assert "recalled: similarity" in shown
    assert "好\\x1b[2J" in shown
    assert json.loads(run_cli("search", "dog", "--json", *data).stdout)["hits"][0]["id"] == "m1"
    assert run_cli("end", "-s", "one", "--data", tmp_path).returncode == 0


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["add", "hi", "-s", "one", "--role", "robot"], "role"),
        (["add", "hi", "-s", "one", "--metadata", "{"], "metadata"),
        (["context", "hi", "-s", "one", "--max-tokens", "2"], "max_tokens"),
        (["serve", "--workers", "2"], "workers"),
    ],
)
def test_a_fault_is_one_line_that_names_it(tmp_path, arguments, named):
    result = run_cli(*arguments, "--data", tmp_path)
    assert result.returncode == 1
    assert result.stderr.startswith(f"contextmode: {named}")
    assert result.stderr.count("\n") == 1


def test_a_dash_reads_standard_input(run, tmp_path):
    run("facts", "add", "tier", "-", "-u", "ana", "--source", "crm", input="gold\n")
    assert run("facts", "get", "tier", "-u", "ana") == "gold\n"
    assert "tier: silver  (" in run(
        "facts", "resolve", "tier", "-", "-u", "ana", input="silver\r\n"
    )
    run("group", "set", "trip", "city", "-", input="利马\n")
    assert run("group", "show", "trip") == "city  v1  利马\n"
    for name, text in {"a.md": "Parcels ship on Fridays.", "b.md": "Refunds take 30 days."}.items():
        (tmp_path / name).write_text(text)
        run("ingest", str(tmp_path / name))
    assert "Refunds take" in run("ask", "-", input="How long do refunds take?\n")
    assert "Refunds take" in run("search", "-", "--limit", "1", input="refunds\n")
    assert "Parcels ship" in run("search", "-", "--limit", "1", input="parcels\n")


@pytest.mark.parametrize(
    ("command", "left"), [("history", "Graz"), ("pin", "pinned"), ("retract", "retraction")]
)
def test_commands_on_facts_see_the_turn_just_added(run, command, left):
    run("add", "I moved to Graz.", "-s", "one", "-u", "ana")
    printed = run("facts", command, "city", "-u", "ana")
    assert left in (printed if command == "history" else run("facts", "history", "-u", "ana"))


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_read_only_key_reads_through_the_server(run, tmp_path, monkeypatch):
    run("add", "I moved to Graz.", "-s", "one", "-u", "ana")
    run("end", "-s", "one")
    assert "Graz" in run("profile", "ana")
    key = run("keys", "create", "--tenant", "default", "--read-only").strip()
    with serving(tmp_path / "data"):
        monkeypatch.setenv("CONTEXTMODE_KEY", key)
        assert "Graz" in run("search", "Graz", "-u", "ana")
        assert "Graz" in run("context", "Is Graz far?", "-s", "two", "-u", "ana")
        assert "Graz" in run("facts", "history", "-u", "ana")
        assert "Graz" in run("summary", "-s", "one")
        assert json.loads(run("ask", "Is Graz far?", "--json"))["sources"] == []


def test_conflicts_of_one_key(run):
    for source, value in (("crm", "gold"), ("staff", "tin")):
        run("facts", "sync", "ana", json.dumps({"tier": value, "card": value}), "--source", source)
    (line,) = run("conflicts", "--key", "tier").splitlines()
    assert line.startswith("ana  tier: gold (crm) over tin (staff)")


def test_the_version_is_the_projects(run):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert run("--version") == f"contextmode {project['version']}\n"


def test_help_does_not_load_the_engine():
    command = [sys.executable, "-X", "importtime", "-m", "contextmode", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "search" in result.stdout
    assert "...\n" not in result.stdout.partition("Commands:")[2], "a command's line is cut short"
    assert not any(name in result.stderr for name in ("sqlalchemy", "numpy", "chromadb"))


def test_the_wheel_runs_the_demo_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path)
    where = [sys.executable, "-c", "import contextmode; print(contextmode.__file__)"]
    assert subprocess.check_output(where, cwd=tmp_path, text=True).startswith(str(tmp_path))
    story = run_cli("demo", cwd=tmp_path).stdout
    assert story.count("My order A-1042 arrived broken. The glass lid of the kettle") == 2
    assert "not relevant to the input" in story
