import re

import pytest
from support import ROOT, serving

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = [
    pytest.param(code, id=f"{page.name}-{number}")
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_the_examples_run(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scope = {}
    exec(code, scope)
    assert "engine" in scope


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists()
        assert not anchor or f"#-{anchor}\n" in file.read_text().lower().replace(" ", "-")


def test_the_examples_that_need_a_server_run(tmp_path, model):
    model.reply = lambda _: "It was A-1042."
    scope = {}
    with serving(tmp_path, CONTEXTMODE_UPSTREAM_URL=model.url) as (_, http):
        for page in ("client.md", "proxy.md"):
            (code,) = re.findall(r"```py\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
            exec(code.replace("http://localhost:8000", str(http.base_url)), scope)
    assert "A-1042 arrived broken" in model.requests[0]["messages"][0]["content"]
