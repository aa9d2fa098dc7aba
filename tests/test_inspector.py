"""The inspector in real Chromium. The tests share one server, on which each has its own tenant."""

import json
import re
import shutil
import subprocess
import uuid
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright
from support import BEAGLE, COMMAND, chatter, lacking, say, serving

from contextmode import Client, Policy
from contextmode.memory.keys import Keys
from contextmode.settings import load_settings, opened_database

MARKUP = "<script>alert(1)</script><img src=x onerror=alert(1)>"

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        lacking("Chromium", "apt-get install chromium")
    with sync_playwright() as driver:
        yield driver.chromium.launch(
            executable_path=chromium, args=["--disable-background-networking"]
        )


@pytest.fixture(scope="module")
def server(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("inspected")
    (folder / "contextmode.toml").write_text('[policies.terse]\nsystem = "Be terse."\n')
    with (
        opened_database(folder, load_settings(folder, {}), create=True) as database,
        serving(folder) as (_, http),
    ):
        yield http, Keys(database)


@pytest.fixture(scope="module")
def window(browser):
    return browser.new_context()


@pytest.fixture
def page(window):
    """It fails its test on a script's error, a breach of the policy, or a request elsewhere."""
    page, faults = window.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda alert: (faults.append(alert.message), alert.dismiss()))
    page.on("console", lambda said: "status of 4" in said.text or faults.append(said.text))
    page.on("request", lambda sent: "//127.0.0.1:" in sent.url or faults.append(sent.url))
    yield page
    page.close()
    assert faults == []


@pytest.fixture
def key(server):
    return server[1].create(uuid.uuid4().hex)


@pytest.fixture
def memory(server, key):
    with Client(str(server[0].base_url), key=key.secret) as client:
        yield client


@pytest.fixture
def visit(server, page, key):
    """Shows a view, signed in."""
    page.goto(str(server[0].base_url))
    sign_in(page, key.secret)
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()

    def show(view, **parameters):
        page.evaluate("document.querySelector('main > .outlet').replaceChildren()")
        page.evaluate("to => location.hash = to", f"{view}?{urlencode(parameters)}")
        page.locator("main h1").wait_for()
        return page.locator("main")

    return show


def sign_in(page, secret):
    page.get_by_label("API key").fill(secret)
    page.keyboard.press("Enter")


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def confirm(page, verb):
    press(page.get_by_role("dialog"), verb)
    expect(page.get_by_role("dialog")).to_have_count(0)


def test_its_files_are_served_under_a_strict_policy_and_hold_no_data(server):
    http, keys = server
    keys.create("anyone")
    browsing = {"accept": "text/html,application/xhtml+xml,*/*;q=0.8"}
    for path in ("/", "/schema", "/inspector/app.js", "/inspector/views/user.js"):
        answer = http.get(path, headers=browsing)
        policy = answer.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy and answer.headers["x-content-type-options"] == "nosniff"
        assert (
            http.get(path, headers=browsing | {"if-none-match": answer.headers["etag"]}).status_code
            == 304
        )
    assert http.get("/inspector/missing.js").status_code == 404
    assert http.get("/schema").status_code == http.get("/v1/inspect/users").status_code == 401


def test_empty_pages_say_what_to_do(visit):
    for view, advice in {
        "overview": "contextmode demo --serve",
        "playground": "Type an input",
        "sessions": "No sessions yet",
        "users": "No users yet",
        "conflicts": "Nothing to resolve",
        "documents": "contextmode ingest",
        "nowhere": "There is no such page",
    }.items():
        expect(visit(view)).to_contain_text(advice)
    expect(visit("session", id="never")).to_contain_text("there is no session 'never'")


def test_stored_markup_is_text_on_every_page(visit, page, memory):
    id = f"../工单 #7?&{MARKUP}"
    chat = memory.session(id, user=id, group=id, policy=Policy(system=MARKUP, collections=[id]))
    event = chat.add("user", MARKUP, name=id, source=id)
    memory.facts.add(MARKUP, MARKUP, user=id, source=MARKUP, session=id, event=event.id)
    memory.facts.add(MARKUP, "other", user=id, source="user")
    memory.documents.add_text(f"`{MARKUP}`", id=id, title=id, collection=id, metadata={id: id})
    trace = chat.context(MARKUP).trace_id
    for view, parameters in {
        "overview": {},
        "playground": {"session": id},
        "sessions": {},
        "session": {"id": id},
        "trace": {"id": trace},
        "users": {},
        "conflicts": {},
        "documents": {},
        "document": {"id": id, "collection": id},
        "user": {"id": id},
    }.items():
        expect(visit(view, **parameters)).to_contain_text(MARKUP)
        expect(page.locator("body script, main img, main .notice.bad")).to_have_count(0)
    press(page, "All history")
    expect(page.locator("blockquote .prose")).to_have_text(MARKUP)
    page.locator("blockquote a").click()
    expect(page.locator(".event.sought")).to_contain_text(MARKUP)
    expect(page.locator("h1")).to_have_attribute("lang", "zh")


def test_the_playground_follows_its_controls_and_stores_nothing(visit, page, memory):
    memory.session("earlier", user="ana").add("user", BEAGLE, at="2020-03-01")
    chat = memory.session("now", user="ana", policy=Policy(overflow="drop"))
    say(chat, *chatter(10))
    memory.settle()
    visit("playground", session="now")
    expect(page.get_by_placeholder("ana", exact=True)).to_be_visible()  # and not "Anonymous"
    page.get_by_label("Input", exact=True).fill("我养了什么狗？")
    prompt = page.locator(".prompt pre")
    expect(prompt.last).to_have_text("我养了什么狗？")
    assert prompt.all_text_contents() == [
        m["content"] for m in chat.preview("我养了什么狗？").messages
    ]
    recalled = page.locator(".item", has_text=BEAGLE)
    expect(recalled).to_contain_text(re.compile(r"from user.*earlier.*years ago.*similarity0\.\d"))

    page.get_by_label("Budget", exact=True).fill("200")
    tokens = chat.preview("我养了什么狗？", max_tokens=200).tokens
    expect(page.get_by_role("heading", name=f"{tokens} of 200 tokens")).to_be_visible()
    page.get_by_role("tab", name="Left out").click()
    expect(page.get_by_role("tabpanel")).to_contain_text("over budget")
    page.get_by_role("combobox", name=re.compile("^Policy")).select_option("terse")
    page.get_by_role("combobox", name=re.compile("^Mode")).select_option("stateless")
    expect(prompt).to_have_text(["Be terse.", "我养了什么狗？"])
    page.get_by_label("Budget", exact=True).fill("5")
    expect(page.get_by_role("alert")).to_contain_text("the budget is 5")
    assert (chat.policy, memory.inspection.traces().traces) == (Policy(overflow="drop"), [])


def test_a_session_shows_its_turns_summaries_and_traces(visit, page, memory):
    chat = memory.session("long", user="ana")
    say(chat, "My locker is number 5821.", "Noted.", *chatter(24))
    contexts = [chat.context("Which locker is mine?", max_tokens=size) for size in (300, 900)]
    chat.end()
    visit("session", id="long")
    expect(page.locator(".event")).to_have_count(40)
    page.get_by_role("link", name="Older").first.click()
    expect(page.locator(".event")).to_have_count(10)
    first = page.locator(".stretch").first
    expect(first.locator("ol")).to_contain_text(re.compile("Topic 1.*My locker is number 5821"))
    expect(first.locator(".note")).to_contain_text("5821")
    page.locator(".plot a").first.click()
    expect(page.get_by_role("heading", name=f"{contexts[0].tokens} of 300 tokens")).to_be_visible()
    expect(page.locator("main")).to_contain_text("My locker is number 5821.")


def test_facts_are_pinned_corrected_and_retracted(visit, page, memory):
    memory.session("chat", user="ana").add("user", "I live in Leeds. I'm allergic to peanuts.")
    memory.facts.add("pet", "cat", user="ana", source="assistant")
    memory.settle()
    visit("user", id="ana")
    expect(page.locator("tr", has_text="cat")).to_contain_text(re.compile("inferred.*50%"))
    press(page, "Pin city")
    expect(page.locator("tr", has_text="Leeds")).to_contain_text("pinned")
    for key, value in ("city", "Graz"), ("allergy", "walnuts"):
        press(page, f"Correct {key}")
        page.get_by_label("Value").fill(value)
        confirm(page, "Save")
        expect(page.locator("tr", has_text=value)).to_be_visible()
    press(page, "Retract pet")
    confirm(page, "Retract")
    assert memory.profile("ana").values == {"city": ["Graz"], "allergy": ["walnuts"]}
    press(page, "History city")
    expect(page.get_by_role("dialog")).to_contain_text(re.compile("Graz.*I live in Leeds"))


def test_a_user_is_exported_and_erased_only_once_confirmed(visit, page, memory):
    memory.session("chat", user="李/梅").add("user", BEAGLE)
    visit("user", id="李/梅")
    with page.expect_download() as download:
        press(page, "Export")
    lines = download.value.path().read_text().splitlines()
    assert BEAGLE in str([json.loads(line) for line in lines])
    press(page, "Erase…")
    page.get_by_label("to confirm").fill("李")
    press(page, "Erase")
    expect(page.get_by_role("alert")).to_be_visible()
    assert len(memory.sessions()) == 1
    page.get_by_label("to confirm").fill("李/梅")
    confirm(page, "Erase")
    expect(page.locator("main")).to_contain_text("No users yet")
    assert memory.sessions() == []


def test_resolving_a_conflict_teaches_credibility(visit, page, memory):
    memory.facts.add("membership", "silver", user="ana", source="crm")
    memory.facts.add("membership", "diamond", user="ana")
    main = visit("conflicts")
    press(page, "Resolve membership as diamond")
    expect(main).to_contain_text("Nothing to resolve")
    expect(page.locator("tr", has_text="crm")).to_contain_text("right in 0 of 1")
    assert memory.profile("ana").values == {"membership": ["diamond"]}


def test_a_conflict_is_resolved_for_a_denial_or_a_typed_number(visit, page, memory):
    memory.facts.add("newsletter", "weekly", user="ana", source="crm")
    memory.facts.add("newsletter", "weekly", user="ana", negated=True)
    memory.facts.add("seats", 4, user="ana", source="crm")
    memory.facts.add("seats", 5, user="ana")
    main = visit("conflicts")
    press(page, "Resolve newsletter as not weekly")
    expect(main).not_to_contain_text("newsletter")
    press(page, "Another value…")
    page.get_by_label("Value").fill("6")
    confirm(page, "Resolve")
    expect(main).to_contain_text("Nothing to resolve")
    profile = memory.profile("ana")
    assert (profile.values, [fact.value for fact in profile.denied]) == ({"seats": [6]}, ["weekly"])


def test_a_resolution_that_a_rule_overrides_is_not_called_done(visit, page, memory):
    memory.facts.add("membership", "silver", user="ana", source="rule")
    memory.facts.add("membership", "diamond", user="ana")
    visit("conflicts")
    press(page, "Resolve membership as diamond")
    expect(page.get_by_role("status")).to_contain_text("the value from rule still holds")


def test_documents_are_uploaded_searched_and_removed(visit, page, memory):
    main = visit("documents")
    press(page, "Upload…")
    text = "# 配送\n\n次日送达。\n\n# Refunds\n\nRefunds take 30 days."
    files = {"手册.md": text.encode(), "broken.pdf": b"not a PDF"}
    page.get_by_label("Files").set_input_files(
        [{"name": name, "mimeType": "text/plain", "buffer": data} for name, data in files.items()]
    )
    press(page, "Upload")
    expect(page.get_by_role("alert")).to_contain_text("broken.pdf")
    page.keyboard.press("Escape")
    memory.settle()
    expect(visit("documents").locator("tbody tr")).to_contain_text(["indexed"])
    page.get_by_role("searchbox").fill("refunds")
    main.locator(".item a").first.click()
    expect(main.locator(".item.sought")).to_contain_text("Refunds take 30 days.")
    expect(main.locator(".item")).to_have_count(2)
    press(page, "Remove…")
    confirm(page, "Remove")
    assert memory.documents.list() == []


def test_keyboard_paging_and_themes(visit, page, memory):
    for number in range(27):
        memory.session(f"chat-{number}", user=f"user-{number:02}")
    for letter in "gu":
        page.keyboard.press(letter)
    expect(page.locator("h1")).to_have_text("Users")
    press(page, "Next")
    expect(page.locator("tbody a")).to_have_text(["user-25", "user-26"])
    for pressed in ("j", "j", "Enter"):
        page.keyboard.press(pressed)
    expect(page.locator("h1")).to_have_text("user-26")
    page.keyboard.type("/chat-1\n")
    expect(page.locator("h1")).to_have_text("chat-1")

    backgrounds = set()
    for theme in ("dark", "light"):
        page.get_by_label("Theme").select_option(theme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


def test_signing_in_with_a_wrong_a_read_only_and_a_revoked_key(server, page, key, memory):
    http, keys = server
    memory.facts.add("city", "Graz", user="ana")
    reader = keys.create(key.key.tenant, read_only=True)
    page.goto(f"{http.base_url}/#user?id=ana")
    sign_in(page, "cm_wrong")
    expect(page.get_by_role("alert")).to_contain_text("unknown or revoked")
    sign_in(page, reader.secret)
    for name in ("Pin city", "Correct city", "Retract city", "Add a fact", "Erase…"):
        expect(page.get_by_role("button", name=name)).to_be_disabled()
    assert reader.secret not in page.evaluate("JSON.stringify(localStorage) + document.cookie")

    page.goto(f"{http.base_url}/schema")
    page.locator("summary", has_text="/v1/sessions/{id}/context").click()
    expect(page.locator(".shapes")).to_contain_text("max_tokens")
    expect(page.locator("main")).to_contain_text("Create a session, or give it a user")
    keys.revoke(reader.key.id)
    page.get_by_role("link", name="Users").click()
    expect(page.get_by_label("API key")).to_be_visible()
    expect(page.locator("body")).not_to_contain_text("Graz")


def test_the_demo_fills_every_page_and_each_fits_a_phone(page, tmp_path):
    command = [*COMMAND, "demo", "--serve", "--port", "0"]
    output = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, **output) as demo:
        try:
            url = re.search(r"http://\S+", demo.stderr.readline())[0]
            page.set_viewport_size({"width": 380, "height": 700})
            for view, shown in {
                "overview": ".plot i.full",
                "playground?session=ticket-12": ".bar i.summary",
                "session?id=ticket-12": ".note",
                "user?id=ben": ".badge:text('pinned')",
                "conflicts": ".conflict",
                "documents": ".badge:text('indexed')",
                "reference": ".route",
            }.items():
                page.goto(f"{url}/#{view}")
                expect(page.locator(shown).first).to_be_visible()
                assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), view
        finally:
            demo.terminate()
    assert demo.returncode == 0
