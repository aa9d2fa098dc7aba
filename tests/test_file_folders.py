import os
import tempfile
from pathlib import Path

import pytest

from contextmode.retrieval.errors import InvalidInputError
from contextmode.retrieval.files.folders import walk


def listed(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return [path.relative_to(folder).as_posix() for path in walk(folder)]


def test_nested_ignore_files_and_hidden_names(tmp_path):
    rules = {".gitignore": "\ufeff*.log\nbuild/\n/top.md\n!\n", "b/.gitignore": "!keep.log\nx.md\n"}
    kept = ["a.png", "b/build", "b/keep.log", "b/top.md", "x.md"]
    left = ["a.log", "top.md", "build/a.md", "b/x.md", "b/c/d.log", ".env", ".git/a.md", "~$a.docx"]
    assert listed(tmp_path, rules | dict.fromkeys(left + kept[::-1], "")) == kept


def test_links_do_not_lead_out_or_in_circles(tmp_path):
    (tmp_path / "secret.md").write_text("")
    (folder := tmp_path / "docs").mkdir()
    links = {"out.md": "../secret.md", "up": "..", "loop": ".", "env.md": ".env", "b.md": "a.md"}
    for name, target in (links | {"broken.md": "gone.md"}).items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe.md")
    assert listed(folder, {"a.md": "", ".env": ""}) == ["a.md", "b.md"]


def test_a_folder_that_cannot_be_listed_does_not_look_empty(tmp_path):
    with pytest.raises(InvalidInputError, match="missing: cannot be read"):
        list(walk(tmp_path / "missing"))


def test_an_unreadable_sub_folder_raises():
    user = os.geteuid()
    os.seteuid(user or 65534)  # root reads every folder
    try:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "sub").mkdir(mode=0)
            with pytest.raises(InvalidInputError, match="sub.*cannot be read"):
                list(walk(Path(folder)))
    finally:
        os.seteuid(user)


@pytest.mark.parametrize("own", ["", "docs/", "/app", "app/docs/**", "*"])
def test_the_repository_above_is_honoured_but_cannot_hide_the_folder(tmp_path, own):
    rules = {"../../.gitignore": f"{own}\n*.key\n", "../.gitignore": "/docs/local.md\n"}
    (folder := tmp_path / "repo/app/docs").mkdir(parents=True)
    (tmp_path / ".gitignore").write_text("*.md")
    files = rules | dict.fromkeys(["a.key", "a.md", "local.md", "sub/b.md"], "")
    assert listed(folder, files) == ["a.key", "a.md", "local.md", "sub/b.md"]
    (tmp_path / "repo/.git").mkdir()
    assert listed(folder, {}) == ["a.md", "sub/b.md"]


def test_a_pattern_that_covers_the_folder_still_hides_names_inside(tmp_path):
    (folder := tmp_path / "private").mkdir()
    files = {"../.git": "", "../.gitignore": "private*", "a.md": "", "private.md": ""}
    assert listed(folder, files) == ["a.md"]
