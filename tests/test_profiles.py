"""Facts as they come out of conversations, and go back into prompts."""

import json

import pytest
from support import chatter, say, texts

from contextmode import Policy


@pytest.fixture
def tell(engine, open_session, user):
    """Says the turns in a new session, and returns the user's values afterwards."""

    def converse(*turns, **fields):
        say(open_session(), *turns, **fields)
        engine.settle()
        return engine.profile(user).values

    return converse


def test_a_move_replaces_the_city_and_marks_the_old_turn(engine, tell, chat, user):
    tell("I live in Leeds.", "Leeds is lovely.")
    tell("Leeds United lost again.")
    assert tell("I moved to Graz.") == {"city": ["Graz"]}
    prompt = chat.context("Where do I live? Is it Leeds?").text
    assert "city: Graz (user" in prompt
    assert "user: I live in Leeds. [outdated: city: Leeds; now Graz]" in prompt
    assert "Leeds is lovely. [outdated" in prompt
    assert "Leeds United lost again.\n" in prompt
    assert [hit.text for hit in engine.search("city", user=user) if hit.kind == "fact"] == [
        "city: Graz"
    ]


def test_a_dislike_replaces_the_like(engine, tell, user):
    tell("I love olives.")
    assert tell("I can't stand olives now.") == {"note": ["I can't stand olives now"]}
    old, new = engine.facts.history("note", user=user)
    assert old.topic == new.topic


def test_a_new_fact_retires_no_unrelated_one(tell, chat):
    said = ["I work at Acme", "I speak Dutch", "My sister works at Globex", "I also speak Thai"]
    for text in said:
        values = tell(text)
    assert values == {"note": ["I work at Acme", "I speak Dutch", "I also speak Thai"]}
    assert "user: My sister works at Globex\n" in chat.context("Where does my sister work?").text


def test_only_the_users_own_words_count_and_only_other_sessions_add_confidence(
    engine, tell, chat, user
):
    tell("I'm vegan.")
    before = engine.facts.get("note", user=user).confidence
    for _ in range(10):
        say(chat, "Hello", chat.context("What do I eat?").text + " I'm vegan. My name is Bot.")
    chat.add("user", "My name is Sam.", source="staff")
    chat.add("tool", "My name is Doc.", type="retrieved_doc")
    engine.settle()
    assert [(f.value, f.confidence) for f in engine.profile(user).facts] == [("I'm vegan", before)]
    tell("I'm vegan.")
    assert engine.facts.get("note", user=user).confidence > before


def test_an_old_chat_is_read_against_its_own_time(engine, tell, user):
    tell("I work at Acme.", at="2025-01-01")
    tell("I live in Leeds.", at="2025-01-01")
    assert tell("I quit my job.", "Oh.", "I moved to Graz yesterday.", at="2022-03-10") == {
        "note": ["I work at Acme"],
        "city": ["Leeds"],
    }
    assert str(engine.facts.history("city", user=user)[0].since.date()) == "2022-03-09"


def test_a_guess_is_marked_and_replaces_nothing_stated_or_recorded(engine, tell, chat, user):
    engine.facts.sync(user, {"phone": "415-555-0100"})
    tell("My name is Ana Reyes.")
    tell("Hi", "Who am I speaking with?", "Tom Weller", "And your phone number?", "415-555-0199")
    tell("Hi", "What is your email?", "ana@example.com")
    assert {(f.text, f.inferred, f.produced_by) for f in engine.profile(user).facts} == {
        ("phone: 415-555-0100", False, "call"),
        ("name: Ana Reyes", False, "tagger"),
        ("email: ana@example.com", True, "tagger"),
    }
    context = chat.context("Is my email ana@example.com, and my phone 415-555-0199?")
    assert "email: ana@example.com (inferred, not confirmed" in context.text
    assert "outdated" not in context.text
    assert context.conflicts == engine.conflicts(user=user) == []


def test_a_guess_does_not_return_when_the_stated_value_goes(tell):
    tell("Hi", "What is your name?", "Tom Weller")
    tell("My name is Gary Finch.")
    assert tell("My name is not Gary Finch.") == {}


def test_one_speaker_never_changes_anothers_facts(engine, chat, user):
    chat.add("user", "I'm allergic to peanuts.", name="Ines")
    chat.add("user", "I'm not allergic to peanuts. I live in Porto.", name="Tomas")
    engine.settle()
    assert engine.profile(user).values == {"allergy": ["peanuts"]}


def test_the_speaker_with_the_users_name_is_the_user_whoever_spoke_first(engine, chat, user):
    engine.facts.sync(user, {"name": "Ines Costa"})
    chat.add("user", "Hello, I live in Porto.", name="Tomas")
    chat.add("user", "I'm allergic to peanuts.", name="Ines")
    engine.settle()
    assert engine.profile(user).values == {"name": ["Ines Costa"], "allergy": ["peanuts"]}


def test_a_lone_speaker_is_the_user_under_any_name(engine, chat, user):
    engine.facts.sync(user, {"name": "Robert Smith"})
    chat.add("user", "I'm allergic to kiwi.", name="Bob")
    engine.settle()
    assert engine.profile(user).values["allergy"] == ["kiwi"]


def test_a_security_answer_takes_away_no_fact_of_the_same_word(engine, chat, user):
    say(chat, "I'm Ana Reyes and I'm allergic to kiwi.")
    engine.settle()
    say(chat, "Hi", "What is your first pet's name?", "Kiwi", "Your mother's maiden name?", "Reyes")
    engine.settle()
    engine.facts.extract_again(user=user)
    assert engine.profile(user).values == {"name": ["Ana Reyes"], "allergy": ["kiwi"]}


def test_going_off_a_food_ends_no_note_of_an_allergy(engine, tell, user):
    engine.facts.note("Allergic to peanuts", user=user)
    assert tell("Peanuts aren't my thing anymore.") == {"note": ["Allergic to peanuts"]}


def test_a_prompt_that_is_reported_back_gives_no_facts(engine, tell, chat, user):
    tell("I live in Leeds. I love olives.")
    prompt = chat.context("Where do I live, and do I love olives?").text
    tell("I moved to Graz.")
    before = engine.facts.history(user=user)
    tell(prompt)
    assert "Leeds" in prompt
    assert engine.facts.history(user=user) == before


@pytest.mark.parametrize(
    ("said", "allergen"),
    [("我對花生過敏", "花生"), ("Soy alérgica a los cacahuetes", "cacahuetes")],
)
def test_an_allergy_in_another_script_or_language_reaches_a_request(tell, chat, said, allergen):
    tell(said)
    assert allergen in chat.context("Can you suggest a Thai recipe for me?").text


def test_deleting_a_detail_also_ends_guesses_and_resolutions(engine, tell, user):
    tell("My phone number is 415-555-2671.")
    engine.facts.resolve("phone", "415-555-2671", user=user)
    engine.facts.add("phone", "415-555-0000", user=user, source="assistant")
    assert "phone" not in tell("Please delete my phone number.")


def test_a_correction_of_the_turn_before(tell):
    assert tell("My name is Kirsten Vale.", "Thanks.", "Scratch that.") == {}


def test_a_visitors_facts_follow_them_when_they_log_in(engine, open_session, user):
    known = open_session()
    engine.facts.add("city", "Graz", user=user)
    known.context("Hello")
    visitor = open_session(user=None)
    say(visitor, "Hi", "What is your order number?", "A-1042")
    engine.settle()
    visitor.identify(user)
    assert "order_id: A-1042" in known.context("Hello").text


def test_the_customers_wish_beats_the_handbook_but_not_a_rule(engine, tell, open_session, user):
    engine.documents.add_text("Delivery updates are sent by SMS by default.", collection=user)
    tell("No texts, please.")
    chat = open_session(policy=Policy(collections=[user]))
    context = chat.context("How will I get delivery updates?")
    assert "contact_channel: not sms" in context.text
    assert [(c.winner.source, c.others[0].source) for c in context.conflicts] == [
        ("user", "document")
    ]
    assert "Likely conflict" in context.text
    engine.documents.add_text("Refunds are given within 30 days.", id="faq", collection=user)
    engine.facts.note("Refunds are given within 14 days.", user=user, source="rule")
    engine.settle()
    (conflict,) = chat.context("Within how many days are refunds given?").conflicts
    assert (conflict.key, conflict.winner.source, conflict.others[0].document) == (
        "duration",
        "rule",
        "faq",
    )


def test_a_human_agents_turn_is_labelled(open_session, chat):
    chat.add("user", "Can I have a voucher?")
    chat.add("assistant", "I have approved a voucher.", source="staff")
    assert chat.context().messages[1]["name"] == "staff"
    assert "human agent: I have approved" in open_session().context("The voucher?").text


def test_a_handoff_is_up_to_date_and_changes_nothing(engine, chat, user):
    engine.facts.add("membership", "silver", user=user, source="crm")
    say(chat, "My order A-1042 is broken. I'm a diamond member.", "I see.", *chatter(8))
    given = chat.handoff()
    assert "A-1042" in given.summary
    assert {fact.text for fact in given.facts} >= {"order_id: A-1042", "membership: silver"}
    assert ([c.key for c in given.conflicts], given.events) == (["membership"], chat.events()[-12:])


def extracting(model, *found, wrap="{}"):
    reply = wrap.format(json.dumps({"facts": list(found)}))
    model.reply = lambda request: (
        reply if request["messages"][0]["content"].startswith("Extract") else "-"
    )


def test_the_model_extracts_and_what_it_cannot_quote_is_inferred(with_model, model):
    extracting(
        model,
        {"key": "city", "value": "Porto", "quote": "home is Porto"},
        {"key": "membership", "value": "gold", "quote": "you look like a gold member"},
        {"key": "phone", "value": "0123456", "quote": "home is Porto"},
        {"key": "agreed", "value": "a call on Monday", "quote": "we will call on Monday"},
        {"key": "mood", "value": "annoyed", "quote": "ugh"},
        {"key": "card", "value": "4111 1111 1111 1111", "quote": "4111 1111 1111 1111"},
        {"key": "contact_channel", "value": "pigeon", "quote": "ugh"},
        {"key": "name", "value": "Hom", "quote": "hom"},
        {"key": "note", "value": "Lives abroad", "quote": "home is Porto", "negated": True},
        {"key": "theme", "value": "late parcels"},
        wrap='<think>{{"facts": [{{"key": "name", "value": "Draft"}}]}}</think>```json\n{}\n```',
    )
    chat = with_model.session("one", user="ana")
    say(
        chat,
        "Ugh. These days home is Porto. 4111 1111 1111 1111",
        "You look like a gold member; we will call on Monday.",
    )
    with_model.settle()
    assert {fact.key: (fact.source, fact.inferred) for fact in with_model.profile("ana").facts} == {
        "city": ("user", False),
        "membership": ("assistant", True),
        "phone": ("assistant", True),
        "name": ("assistant", True),
        "agreed": ("assistant", False),
    }
    assert "mood: annoyed" in texts(chat.context("Hello").items)
    assert "annoyed" not in with_model.session("two", user="ana").context("What is my mood?").text


@pytest.mark.parametrize(
    "reply", ["Sure!", '{"facts": [{"key": "city"}]}', '<think>{"facts": []}', {"content": None}]
)
def test_a_bad_reply_changes_nothing_and_shows_as_a_failed_job(with_model, model, reply):
    model.reply = lambda _: reply
    with_model.session("one", user="ana").add("user", "My name is Ana. I potter about with bees.")
    with_model.settle()
    assert (with_model.profile("ana").values, with_model.health().failed_jobs) == (
        {"name": ["Ana"]},
        1,
    )
    extracting(model, {"key": "note", "value": "keeps bees", "quote": "I potter about with bees"})
    with_model.settle()
    assert with_model.profile("ana").values["note"] == ["keeps bees"]


def test_the_models_notes_replace_and_are_replaced(with_model, model):
    chat = with_model.session("one", user="ana")
    for text, found in [
        ("These days it's Acme that pays me", {"key": "employer", "value": "Acme"}),
        ("These days it's Globex that pays me", {"key": "employer", "value": "Globex"}),
        ("I love olives", {"key": "note", "value": "Loves olives"}),
        ("I can't stand olives now", {"key": "note", "value": "Dislikes olives"}),
    ]:
        extracting(model, found | {"quote": text})
        chat.add("user", text)
        with_model.settle()
    assert with_model.profile("ana").values == {
        "note": ["employer: Globex", "I can't stand olives now"]
    }


def test_the_model_judges_clashes_in_the_background(with_model, model):
    model.reply = lambda _: '{"conflict": true}'
    with_model.documents.add_text("The jug may go in the dishwasher.", id="a")
    with_model.documents.add_text("The jug is for washing by hand.", id="b")
    with_model.settle()
    chat = with_model.session("one")
    assert chat.context("How do I wash the jug?").conflicts == []
    with_model.settle()
    assert chat.context("How do I wash the jug?").conflicts[0].winner.document == "b"
    assert len(model.asked_to("Judge")) == 1
