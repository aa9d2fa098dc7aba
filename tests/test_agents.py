import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import chatter, run_cli, say, texts, tool_call

from contextmode import ConflictError, InvalidInputError, NotFoundError

REPORT = "\n".join(
    [
        "Scanning the warehouse",
        *(f"shelf {n}: {n * 3} units" for n in range(400)),
        "Total: 8,112 units, 3 damaged",
        "Bye",
    ]
)


def test_a_group_shares_its_keys_but_not_its_histories(engine, open_session, user):
    phone, laptop = open_session(user=None, group=user), open_session(user=None, group=user)
    say(phone, "Said on the phone.")
    engine.group(user).set("cart", {"items": ["kettle"], "total": 35.0}, by=phone.id)
    context = laptop.context("Hello")
    assert "cart: items: kettle total: 35.0" in context.text
    assert "on the phone" not in context.text
    assert "cart" not in open_session(user=None).context("Hello").text


def test_a_write_on_an_old_version_wins_and_shows_both_values(engine, open_session, user):
    group, chat = engine.group(user), open_session(group=user)
    first = group.set("city", "Oslo")
    group.set("city", "Lima", by="phone", based_on=first.version)
    entry = group.set("city", "Graz", by="laptop", based_on=first.version)
    assert (entry.version, entry.conflict.value, entry.conflict.by) == (3, "Lima", "phone")
    context = chat.context("Where to?")
    assert texts(context.items, "long_term") == [
        "city: Graz (conflict: written without seeing the other value, Lima)"
    ]
    assert (context.conflicts[0].winner.value, context.conflicts[0].others[0].value) == (
        "Graz",
        "Lima",
    )
    assert group.set("city", "Graz", based_on=3).conflict is None


def test_if_version_refuses_and_so_loses_no_update(engine, user):
    group = engine.group(user)
    group.set("count", 0, if_version=0)

    def increment(_):
        while True:
            seen = group.get("count")
            try:
                return group.set("count", seen.value + 1, if_version=seen.version)
            except ConflictError:
                continue

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment, range(20)))
    assert group.get("count").value == 20
    group.set("count", None)
    assert (group.get("count"), group.entries(), group.set("count", 1.0).version) == (None, [], 23)
    assert repr(group.get("count").value) == "1.0"


def test_entries_can_be_read_a_page_at_a_time(engine, user):
    group = engine.group(user)
    for key in "abcde":
        group.set(key, 1)
    group.set("b", None)

    def keys(**page):
        return "".join(entry.key for entry in group.entries(**page))

    pages = keys(limit=2), keys(after="d", limit=2), keys(after="a", limit=2)
    assert (keys(), pages) == ("edca", ("ed", "ca", ""))
    with pytest.raises(NotFoundError, match="after"):
        keys(after="z")
    with pytest.raises(InvalidInputError, match="limit"):
        keys(limit=0)


def test_a_long_result_is_distilled_and_stays_fetchable(chat):
    run = chat.tools.record("scan", {"site": "Leeds"}, REPORT, task="audit")
    assert (run.distilled, run.used) == (True, False)
    context = chat.context("How is it going?")
    assert f"scan(site: Leeds), {run.at.date()}, distilled from result {run.id}" in context.text
    assert ("Total: 8,112 units, 3 damaged" in context.text, context.tokens < 200) == (True, True)
    assert chat.tools.result(run.id) == REPORT
    assert chat.tools.runs()[0].used
    with pytest.raises(NotFoundError):
        chat.tools.result("absent")


def test_ordinary_tool_messages_are_runs_too(chat):
    chat.add("assistant", None, tool_calls=[tool_call("c", "track", order="A-1", fast=True)])
    chat.add("tool", "At the Leeds depot", tool_call_id="c")
    assert chat.tools.find("track", {"order": "A-2", "fast": True}) is None
    assert not chat.tools.find("track", {"fast": True, "order": "A-1"}).used
    chat.add("assistant", "It has reached Leeds.")
    assert chat.tools.find("track", {"fast": True, "order": "A-1"}).used


def test_only_the_current_tasks_results_are_shown(engine, open_session, user):
    scout, chat = open_session(user=None, group=user), open_session(group=user)
    chat.tools.record("search", "flights", "Flights to Lima cost 900", task="flights")
    scout.tools.record("search", "hotels", "Hotels in Lima cost 80", task="hotels")
    chat.tools.record("book", {"hotel": "Sol"}, reason="card declined", task="hotels")
    engine.settle()
    context = chat.context("What does Lima cost?")
    assert texts(context.items, "retrieval") == ["Hotels in Lima cost 80", "card declined"]
    assert ", failed: card declined" in context.text
    assert "a result for another task" in context.explain()
    assert texts(chat.context("And?", task="flights").items, "retrieval") == [
        "Flights to Lima cost 900"
    ]


def test_a_failure_is_shown_until_the_same_call_succeeds(chat):
    chat.tools.record("pay", {"id": 7}, "Error: gateway timed out")
    say(chat, *chatter(3))
    assert "failed: Error: gateway timed out" in chat.context("Go on").text
    chat.tools.record("pay", {"id": 7}, "paid")
    assert "failed" not in chat.context("Go on").text


def test_a_failed_run_reads_as_failed_in_later_sessions(engine, open_session):
    chat = open_session()
    chat.tools.record("pay", {"to": "Bob"}, "Payment to Bob, ref PX-1234", reason="card declined")
    chat.end()
    engine.settle()
    shown = [
        text for text in texts(open_session().context("Was Bob paid?").items) if "PX-1234" in text
    ]
    assert shown
    assert all("[failed: card declined]" in text for text in shown)


def test_polling_does_not_crowd_out_a_failure(chat):
    chat.tools.record("book", None, reason="card declined", task="trip")
    for _ in range(55):
        chat.tools.record("poll", None, "pending", task="trip")
    assert texts(chat.context("Well?").items, "retrieval") == ["card declined", "pending"]


@pytest.mark.parametrize(
    ("result", "outcome"),
    [
        ({"status": 500, "error": "boom"}, "failed"),
        ('{"success": false}', "failed"),
        ("ValueError: bad date", "failed"),
        ("HTTP 503 Service Unavailable", "failed"),
        ({"error": None, "rows": 3}, "ok"),
        ("Error rate: 0.1%", "ok"),
    ],
)
def test_a_failure_is_recognised(chat, result, outcome):
    assert chat.tools.record("call", None, result).outcome == outcome


def test_distilling_keeps_the_lowest_and_highest_of_many(chat):
    flights = [{"no": f"LA{100 + n}", "price": 99 if n == 17 else 900 + n} for n in range(40)]
    distilled = chat.tools.record("flights", None, {"flights": flights}).result
    assert ("[18].price: 99" in distilled, "price: 939" in distilled) == (True, True)


def test_plan_from_given_figures_and_from_the_store(engine, chat):
    plan = engine.plan(turn_tokens=200, turns=20, safety=2, concurrent=50)
    assert (plan.history_tokens, plan.total_tokens, plan.window) == (8000, 400_000, 12_000)
    say(chat, "Hello", "Hi")
    assert engine.plan().measured_sessions > 0
    with pytest.raises(InvalidInputError, match="safety"):
        engine.plan(safety=1)


def test_over_http(client, user):
    path, group = f"/v1/sessions/{user}", f"/v1/groups/{user}"
    body = {
        "user": user,
        "group": user,
        "tool": "scan",
        "arguments": {"a": 1},
        "result": REPORT,
        "id": "r/1",
    }
    assert client.post(f"{path}/tools", json=body).json()["distilled"]
    assert client.get(f"{path}/tools", params={"tool": "scan", "arguments": '{"a":1}'}).json()[
        "runs"
    ]
    assert client.get(f"{path}/tools/r%2F1").json() == {"result": REPORT}
    assert client.post(group, json={"key": "k", "value": [1]}).json()["version"] == 1
    assert client.post(group, json={"key": "k", "value": 2, "if_version": 0}).status_code == 409
    assert client.get(group).json()["entries"][0]["value"] == [1]
    assert client.get(group, params={"limit": 1}).json()["next"] == "k"
    assert client.get(group, params={"limit": 1, "next": "k"}).json()["next"] is None
    client.post(
        f"{path}/events", json={"events": [{"role": "user", "content": "Order A-1042 is late."}]}
    )
    assert "A-1042" in client.post(f"{path}/end").json()["summary"]
    assert client.post(f"{path}/summaries").json() == client.get(f"{path}/summaries").json()
    assert (
        client.get("/v1/sessions", params={"group": user, "ended": True}).json()["sessions"][0][
            "id"
        ]
        == user
    )
    assert client.get("/v1/audit", params={"session": user}).json()["summaries"][0]["lost"]
    assert (
        client.post("/v1/plan", json={"turn_tokens": 100, "turns": 10}).json()["history_tokens"]
        == 1500
    )


def test_on_the_command_line(tmp_path):
    def run(*arguments):
        result = run_cli(*arguments, "--data", tmp_path)
        assert result.returncode == 0, result.stderr
        return result.stdout

    (tmp_path / "contextmode.toml").write_text(
        run("plan", "--turn-tokens", 200, "--turns", 20).split("\n\n")[-2]
    )
    run("add", "Order A-1042 is late.", "-s", "one", "--group", "team", "--policy", "planned")
    run("group", "set", "team", "goal", "ship it")
    run_id = run("tools", "record", "track", "Lost", "-s", "one", "--failed").strip()
    context = json.loads(run("context", "Well?", "-s", "one", "--json"))
    assert ("goal: ship it" in context["text"], context["budget"]) == (True, 7800)
    assert "failed  unused  Lost" in run("tools", "runs", "-s", "one")
    assert run("tools", "result", run_id, "-s", "one") == "Lost\n"
    assert run("group", "show", "team") == "goal  v1  ship it\n"
    run("end", "-s", "one")
    assert "A-1042" in run("summary", "-s", "one")
    assert "--- lost" in run("audit")
    assert run("sessions", "--ended").startswith("one  -  2 events  ended")
