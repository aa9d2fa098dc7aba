import json
from functools import partial
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import run_cli, texts

from contextmode import ConflictError, Engine, InvalidInputError, NotFoundError


@pytest.fixture
def facts(engine, user):
    """The calls of `engine.facts`, for the test's user."""
    calls = ("add", "note", "get", "history", "resolve", "pin", "retract")
    bound = {name: partial(getattr(engine.facts, name), user=user) for name in calls}
    return SimpleNamespace(**bound, values=lambda **options: engine.profile(user, **options).values)


def test_a_value_that_returns_is_current_again_and_the_past_can_be_read(facts):
    for city, at in ("Oslo", "2023-01-01"), ("Oslo", "2021-01-01"), ("Lima", "2022-01-01"):
        facts.add("city", city, at=at)
    assert [facts.get("city", at=f"{year}-06-01").value for year in (2021, 2022, 2023)] == [
        "Oslo",
        "Lima",
        "Oslo",
    ]
    assert (facts.get("city", at="2020-01-01"), facts.values()) == (None, {"city": ["Oslo"]})
    assert [fact.value for fact in facts.history("city")] == ["Oslo", "Lima", "Oslo"]


claims = st.tuples(
    st.sampled_from("ABC"), st.sampled_from(["user", "crm", "staff", "web", "blog"]), st.booleans()
)


@settings(max_examples=25)
@given(st.lists(claims, min_size=1, max_size=6), st.randoms())
def test_imports_in_any_order_agree(engine, open_session, said, rng):
    dated, winners = list(enumerate(said, 1)), []
    for order in (dated, rng.sample(dated, len(dated))):
        subject = open_session().id
        for day, (value, source, negated) in order:
            engine.facts.add(
                "plan", value, subject=subject, source=source, negated=negated, at=f"2024-01-0{day}"
            )
        winners.append(engine.facts.profile(subject=subject).values)
    assert winners[0] == winners[1]


def test_ranks_decide_and_stated_beats_inferred(facts):
    facts.add("plan", "by guess", source="crm", inferred=True)
    for source in ("user", "some blog", "staff", "tool", "crm", "rule"):
        facts.add("plan", f"by {source}", source=source, at="2020-01-01")
        assert facts.get("plan").source == source
    facts.resolve("plan", "by resolution")
    assert facts.get("plan").value == "by rule"


def test_the_user_has_the_last_word_on_their_own_fields(engine, facts, user):
    facts.add("contact_channel", "sms", source="document")
    facts.add("contact_channel", "短信", negated=True)
    facts.add("contact_channel", "sms", source="crm")
    assert facts.get("contact_channel") is None
    (conflict,) = engine.conflicts(user=user)
    assert (conflict.winner.source, [side.source for side in conflict.others]) == (
        "user",
        ["document", "crm"],
    )


def test_a_resolution_stands_until_the_authority_has_news(engine, facts, user, chat):
    facts.add("membership", "silver", source="crm")
    facts.add("membership", "diamond")
    assert engine.conflicts(user=user)[0].reason == "system outranks user"
    facts.resolve("membership", "gold")
    facts.add("membership", "银卡", source="crm")
    assert engine.conflicts(user=user) == []
    facts.add("membership", "platinum")
    assert "membership: gold (resolved" in chat.context("Hello").text
    assert [side.value for side in engine.conflicts(user=user)[0].others] == ["platinum"]
    facts.add("membership", "bronze", source="crm")
    assert facts.get("membership").value == "bronze"


def test_equal_values_in_other_spellings_agree(engine, facts, user):
    for key, one, other in ("size", 35, "35.0"), ("phone", "+1 415 555 2671", "(415) 555-2671"):
        facts.add(key, one, source="crm")
        facts.add(key, other, source="staff")
    assert (engine.conflicts(user=user), facts.get("size").value) == ([], 35)


def test_a_proven_source_beats_a_crowd_but_never_a_higher_rank(engine, user):
    crowd = [f"{user}-copy-{number}" for number in range(9)]

    def claim(subject):
        for source in crowd:
            engine.facts.add("gate", "A", subject=subject, source=source)
        engine.facts.add("gate", "B", subject=subject, source=user)

    claim(user)
    assert engine.facts.get("gate", subject=user).value == "A"
    for number in range(3):
        claim(f"{user}/{number}")
        engine.facts.resolve("gate", "B", subject=f"{user}/{number}")
        engine.facts.resolve("gate", "B", subject=f"{user}/{number}")
    assert engine.facts.get("gate", subject=user).value == "B"
    assert next((s.right, s.judged) for s in engine.sources() if s.name == user) == (3, 3)
    engine.facts.add("gate", "C", subject=user, source="staff")
    assert engine.facts.get("gate", subject=user).value == "C"


def test_many_values_are_each_retractable(facts):
    for allergy in ("nuts", "Shellfish", "latex"):
        facts.add("allergy", allergy)
    facts.retract("allergy", "shellfish")
    assert facts.values() == {"allergy": ["nuts", "latex"]}
    facts.retract("allergy")
    assert (facts.values(), len(facts.history())) == ({}, 5)


def test_an_expired_fact_goes_without_bringing_back_the_one_before(facts, chat):
    facts.add("phone", "0111", at="2020-01-01")
    facts.add("phone", "0222", at="2021-01-01", expires_at="2022-01-01")
    assert (facts.get("phone"), facts.get("phone", at="2021-06-01").value) == (None, "0222")
    assert "0222" in chat.context("Hello", at="2021-06-01").text
    assert "phone" not in chat.context("Hello").text


def test_sync_mirrors_a_record_whole_or_not_at_all(engine, facts, user):
    sync = partial(engine.facts.sync, user, source="crm")
    sync({"membership": "gold", "order_id": ["A-1", "A-2"], "email": "a@example.com"})
    assert sync({"membership": "gold", "order_id": ["A-1", "A-2"], "email": "a@example.com"}) == []
    with pytest.raises(InvalidInputError, match="contact_channel"):
        sync({"membership": "basic", "contact_channel": "pigeon"})
    facts.add("city", "Leeds")
    sync({"membership": "gold", "order_id": ["A-2"], "email": None, "city": "Graz"})
    assert facts.values() == {"membership": ["gold"], "order_id": ["A-2"], "city": ["Leeds"]}
    sync({"city": "Linz"}, by_user=["city"])
    facts.pin("city")
    assert (facts.values(), facts.get("city").source) == ({"city": ["Linz"]}, "user")
    sync({"city": "Wels"})
    assert (facts.get("city").value, facts.get("city").pinned) == ("Wels", True)
    with pytest.raises(ConflictError, match="oldest first"):
        sync({}, at="2001-01-01")


def test_the_snapshot_has_core_and_pinned_facts_always_and_the_rest_when_relevant(
    engine, facts, chat
):
    facts.add("name", "Ana", at="2019-01-01")
    facts.add("shoe_size", 38, inferred=True)
    facts.add("car", "Corolla")
    facts.pin("car")
    facts.add("car", "Prius")
    engine.settle()
    assert texts(chat.context("Who composed The Magic Flute?").items, "long_term") == [
        "car: Prius",
        "name: Ana",
    ]
    facts.pin("car", pinned=False)
    context = chat.context("Which shoes would fit?")
    assert texts(context.items, "long_term") == ["name: Ana", "shoe_size: 38"]
    assert "shoe_size: 38 (inferred, not confirmed" in context.text


def test_a_mentioned_subject_brings_its_facts_and_its_conflict(engine, chat):
    engine.facts.add("status", "shipped", subject="order:QZ-7001", source="crm")
    engine.facts.add("status", "lost", subject="order:QZ-7001", source="staff")
    context = chat.context("订单qz7001到哪了？")
    assert "order:QZ-7001, status: shipped (crm, 记录系统" in context.text
    assert "lost" in context.text
    assert [(c.subject, c.winner.value) for c in context.conflicts] == [
        ("order:QZ-7001", "shipped")
    ]
    chat.add("user", "Where is QZ-7001?")
    assert chat.handoff().conflicts == context.conflicts


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("Is order 1250 late?", True),
        ("I paid 12.50 for 1250 pins.", False),
        ("RX-5512?", True),
        ("ARX-5512 or RX-5512-B?", False),
    ],
)
def test_a_subject_is_mentioned_only_whole(engine, chat, text, named):
    for subject in ("order:1250", "order:RX-5512"):
        engine.facts.add("address", "5 Mill Lane", subject=subject)
    assert ("Mill Lane" in chat.context(text).text) == named


def test_of_near_identical_notes_the_newest_ranks_first(engine, facts, user, chat):
    facts.note("The team meets in the city of Lyon, France.", at="2024-02-01")
    facts.note("The team meets in the city of Bern.", at="2024-01-01")
    engine.settle()
    assert "Lyon" in engine.search("In which city does the team meet?", user=user)[0].text
    facts.retract("note", "the team meets in the city of lyon, france.")
    assert texts(engine.search("团队在哪里开会？", user=user)) == [
        "The team meets in the city of Bern."
    ]


def test_declared_fields_and_sources(tmp_path):
    (tmp_path / "contextmode.toml").write_text(
        '[sources]\nbilling = "system"\n[fields.risk]\ninternal = true\ncore = true\n'
        '[fields.size]\nchoices = { large = ["大号"], small = [] }\n'
    )
    with Engine.open(tmp_path) as engine:
        add = partial(engine.facts.add, user="ana")
        add("risk", "fraudster", source="billing", pinned=True)
        add("risk", "saint", source="staff")
        add("size", "大号")
        with pytest.raises(InvalidInputError, match="size: must be one of large, small"):
            add("size", "huge")
        engine.settle()
        assert engine.facts.get("risk", user="ana").value == "fraudster"
        context = engine.session("one", user="ana").context("What is my risk?")
        assert "fraudster" not in str(context) + str(engine.search("risk", user="ana"))


@pytest.mark.parametrize(
    ("fault", "named"),
    [
        ({"confidence": 1.5}, "confidence"),
        ({"value": ""}, "value"),
        ({"value": [1]}, "value"),
        ({"subject": "x"}, "one of the two"),
    ],
)
def test_a_bad_claim_is_named(facts, fault, named):
    with pytest.raises(InvalidInputError, match=named):
        facts.add(**{"key": "city", "value": "Oslo"} | fault)
    assert facts.history() == []


def test_an_unknown_fact_is_named(facts):
    for call in (facts.pin, facts.retract):
        with pytest.raises(NotFoundError, match="'city'"):
            call("city")


def test_over_http(client, user):
    about = {"user": user, "key": "membership"}
    assert (
        client.post("/v1/facts", json=about | {"value": "diamond", "source": user}).status_code
        == 201
    )
    client.post("/v1/facts/sync", json={"user": user, "values": {"membership": "gold"}})
    assert (
        client.get("/v1/conflicts", params={"user": user}).json()["conflicts"][0]["winner"]["value"]
        == "gold"
    )
    client.post("/v1/facts/resolve", json=about | {"value": "diamond"})
    assert client.post("/v1/facts/pin", json=about).status_code == 204
    assert client.get("/v1/facts", params=about).json()["facts"][0]["pinned"]
    assert client.get(f"/v1/users/{user}/profile").json()["values"] == {"membership": ["diamond"]}
    sources = client.get("/v1/sources").json()["sources"]
    assert [(each["right"], each["judged"]) for each in sources if each["name"] == user] == [(1, 1)]
    assert client.post("/v1/facts/retract", json=about).status_code == 204
    assert len(client.get("/v1/facts/history", params=about).json()["facts"]) == 4
    client.post(
        f"/v1/sessions/{user}/events",
        json={"user": user, "events": [{"role": "user", "content": "My name is Ana."}]},
    )
    assert client.get(f"/v1/sessions/{user}/handoff").json()["facts"][0]["value"] == "Ana"


def test_on_the_command_line(tmp_path):
    def run(*arguments):
        result = run_cli(*arguments, "--data", tmp_path)
        assert result.returncode == 0, result.stderr
        return result.stdout

    run("add", "I'm a diamond member.", "-s", "one", "-u", "ana")
    run("facts", "sync", "ana", '{"membership": "gold"}')
    assert "gold (crm) over diamond (user)" in run("conflicts")
    assert "Conflicts:\nana  membership" in run("handoff", "-s", "one")
    run("facts", "resolve", "membership", "diamond", "-u", "ana")
    run("facts", "add", "city", "Oslo", "-u", "ana")
    run("facts", "pin", "city", "-u", "ana")
    assert run("facts", "get", "city", "-u", "ana") == "Oslo\n"
    run("facts", "retract", "city", "-u", "ana")
    assert "retraction" in run("facts", "history", "city", "-u", "ana")
    assert json.loads(run("profile", "ana", "--json"))["values"] == {"membership": ["diamond"]}
    assert "right in 1 of 1" in run("sources")
