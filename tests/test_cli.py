import json
import subprocess
import sys
import zipfile

import pytest
from support import ROOT, run_cli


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


def test_help_does_not_load_the_engine():
    command = [sys.executable, "-X", "importtime", "-m", "contextmode", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "search" in result.stdout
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
