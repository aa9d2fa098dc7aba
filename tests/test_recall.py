import re

import pytest
from support import SMALL_TALK, say, texts, words

from contextmode import InvalidInputError, Policy


@pytest.fixture
def remember(engine, open_session):
    """Stores turns in a new earlier session, beside one of small talk, and indexes them."""
    say(open_session(), *SMALL_TALK)

    def store(*turns, **fields):
        earlier = open_session()
        say(earlier, *turns, **fields)
        engine.settle()
        return earlier

    return store


@pytest.mark.parametrize(
    ("turn", "question"),
    [
        ("I adopted a beagle last spring.", "What kind of dog do I have?"),
        ("我对花生过敏，请不要放。", "我不能吃什么食物？"),
        ("我在杭州的一家医院当护士。", "What is my job?"),
        ("I work as a nurse in a hospital.", "我的工作是什么？"),
        ("The parcel ＡＢ－７７３１ never came.", "ab7731"),
    ],
)
def test_an_earlier_session_is_recalled(engine, remember, chat, user, turn, question):
    earlier = remember(turn)
    assert turn in texts(chat.context(question).items, "long_term")
    best = engine.search(question, user=user)[0]
    assert (best.text, best.session, best.kind) == (turn, earlier.id, "turn")


def test_a_write_is_found_by_keyword_as_soon_as_it_returns(engine, remember, open_session, user):
    remember("Hello again.")
    open_session().add("user", "The voucher code is ZEBRA-19.")
    assert engine.search("voucher", user=user)[0].text == "The voucher code is ZEBRA-19."
    assert "ZEBRA-19" in open_session().context("What was the voucher code?").text


def test_users_and_anonymous_sessions_are_kept_apart(engine, remember, open_session):
    remember("My passport number is X99120.")
    open_session(user=None).add("user", "My passport number is Y55001.")
    engine.settle()
    for other in (open_session(user="a stranger"), open_session(user=None)):
        assert len(other.context("What is my passport number?").items) == 1
    assert engine.search("passport", user="nobody") == []


def test_an_answer_comes_with_its_question(remember, chat):
    remember("Hi.", "Which colour would you like for the sofa?", "Teal.")
    assert "user: Teal." in chat.context("What colour is the sofa?").text


def test_an_unrelated_question_recalls_nothing_and_says_so(remember, chat):
    remember("The kettle arrived broken.", "I will send another.")
    question = "Who composed The Magic Flute?"
    chat.add("user", question)
    context = chat.context(question)
    assert context.messages == [{"role": "user", "content": question}]
    assert [(item.text, item.reason) for item in context.omitted] == [
        ("10 more stored events", "not relevant to the input")
    ]


def test_search_is_not_gated(engine, remember, user):
    remember("Hello.")
    assert len(engine.search("Who composed The Magic Flute?", user=user, limit=3)) == 3


def test_a_standing_preference_passes_without_being_named(remember, chat):
    remember("I can't stand long flights of stairs.")
    items = chat.context("Suggest somewhere to stay in Lisbon.").items
    assert "I can't stand long flights of stairs." in texts(items)


def test_an_identifier_in_a_long_input_is_enough(remember, chat):
    remember("Reference QX-88213 was approved.")
    assert "was approved" in chat.context(f"{words(300)} QX-88213 {words(300, 'item')}").text


def test_a_short_follow_up_borrows_from_the_turns_before(remember, open_session):
    remember("My cats are Miso, who is nine, and Tofu, who is three.")
    assert "Tofu" not in open_session().context("And the second one?").text
    chat = open_session()
    say(chat, "How old is my first cat?", "She is nine.")
    assert "Tofu" in chat.context("And the second one?").text


def test_age_breaks_ties_but_does_not_bury_the_only_answer(engine, remember, user):
    newer = remember("The gate code is on the fridge.", at="2024-06-01")
    remember("The gate code is on the fridge.", at="2020-06-01")
    remember("My blood type is O negative.", at="1999-01-01")
    assert engine.search("gate code", user=user, at="2024-07-01")[0].session == newer.id
    assert engine.search("What is my blood type?", user=user)[0].at.year == 1999


def test_a_repeat_is_shown_once_for_each_speaker_and_day(remember, chat):
    for name, at in (
        ("Ana", "2024-01-01"),
        ("Ana", "2024-01-01"),
        ("Ana", "2024-02-01"),
        ("Ben", "2024-01-01"),
    ):
        remember("My kettle leaked again today.", name=name, at=at)
    assert chat.context("Whose kettle leaked?").text.count("leaked again") == 3


def test_priority_and_pinning_break_ties(engine, remember, user):
    urgent = remember("The boiler is leaking.", priority=10, at="2024-01-01")
    remember("The boiler is leaking.", priority=1, at="2024-01-01")
    assert engine.search("boiler", user=user)[0].session == urgent.id
    pinned = remember("The spare key is with Lena.", pinned=True, at="2020-01-01")
    remember("The spare key is with Lena.", at="2024-01-01")
    assert engine.search("spare key", user=user, at="2025-01-01")[0].session == pinned.id


def test_at_hides_nothing(engine, remember, user):
    remember("I bought a canoe.", at="2030-01-01")
    assert engine.search("canoe", user=user, at="2001-01-01")[0].text == "I bought a canoe."


@pytest.mark.parametrize(
    "question", ["Where did I travel in March 2023?", "我2023年3月去哪里旅行了？"]
)
def test_a_month_in_the_question_finds_turns_of_that_month(engine, remember, user, question):
    remember("I travelled to Oslo.", at="2023-03-10")
    remember("I travelled to Lima.", at="2023-09-10")
    assert engine.search(question, user=user)[0].text == "I travelled to Oslo."


@pytest.mark.parametrize(
    ("question", "dish"),
    [
        ("What did I cook last week?", "risotto"),
        ("What did I cook on 2 May?", "goulash"),
        ("我昨天做了什么菜？", "dumplings"),
    ],
)
def test_days_in_the_question_are_counted_from_at(engine, remember, chat, user, question, dish):
    for cooked, day in ("goulash", 2), ("risotto", 8), ("dumplings", 14), ("paella", 15):
        remember(f"I cooked {cooked}.", at=f"2024-05-{day:02}")
    assert dish in engine.search(question, user=user, at="2024-05-15")[0].text
    assert dish in chat.context(question, at="2024-05-15").text


def test_a_day_alone_brings_what_was_said_on_it(remember, chat):
    remember("The hinge squeaks.", at="2024-05-02")
    assert "hinge" in chat.context("What did I tell you yesterday?", at="2024-05-03").text
    assert "hinge" not in chat.context("What did I tell you yesterday?", at="2024-05-09").text


@pytest.mark.parametrize(("zone", "hour"), [("+08:00", "07:30"), ("-08:00", "17:30")])
def test_days_are_those_of_the_callers_zone(engine, remember, user, zone, hour):
    for dish, day in ("goulash", 18), ("risotto", 19), ("paella", 20):
        remember(f"I cooked {dish}.", at=f"2024-05-{day}T{'07:00' if day == 20 else '12:00'}{zone}")
    hits = engine.search("What did I cook yesterday?", user=user, at=f"2024-05-20T{hour}{zone}")
    assert "risotto" in hits[0].text


def test_without_a_zone_a_day_of_another_zone_is_recalled_too(remember, chat):
    remember("The hinge squeaks.", at="2024-05-19T12:00+08:00")
    assert "hinge" in chat.context("What did I tell you yesterday?", at="2024-05-19T23:30Z").text


def test_looking_back_at_a_day_brings_that_days_summary(engine, remember, chat):
    sessions = [
        remember(f"My order {number} never came.", *SMALL_TALK * 3, at=at)
        for number, at in (("A-1042", "2024-05-02"), ("B-2077", "2024-05-20"))
    ]
    for session in sessions:
        session.end()
    engine.settle()
    items = chat.context("Recap our chat of 2 May.", at="2024-06-01").items
    assert [item.session for item in items if "last conversation" in item.reason] == [
        sessions[0].id
    ]


@pytest.mark.parametrize(
    ("answer", "other", "question"),
    [
        ("I moved house last year, by van.", "I moved house by van.", "When did I move house?"),
        ("My lease ends on 3 March.", "My lease ends soon, I fear.", "When does my lease end?"),
        ("我的合约9月30日结束。", "我的合约总会结束的。", "我的合约什么时候结束？"),
        ("I studied in Ghent.", "Back then I studied hard.", "Where did I study?"),
        ("I sold the bike.", "The bike has been sold.", "Has my bike been sold?"),
    ],
)
def test_a_turn_in_the_form_of_an_answer_leads(engine, remember, user, answer, other, question):
    remember(answer, priority=5)
    remember(other, priority=6)
    assert engine.search(question, user=user)[0].text == answer


def test_the_speaker_who_is_asked_about_leads(engine, open_session, user):
    for name in ("Noor", "Piet"):
        open_session().add("user", "I recommend the pottery class.", name=name)
        open_session().add("user", f"The bus is late, {name}.", name="Ida")
    engine.settle()
    noor, piet = (
        engine.search(f"What did {one} recommend to {other}?", user=user)[0]
        for one, other in (("Noor", "Piet"), ("Piet", "Noor"))
    )
    assert noor.text == piet.text == "I recommend the pottery class."
    assert noor.at < piet.at


def test_a_word_in_a_tools_or_speakers_name_stays_a_keyword(remember, open_session, chat):
    open_session().tools.record("get_invoice", {}, "ok")
    remember("Good morning.", name="Invoice Desk")
    remember("The invoice has the wrong rate on it.")
    found = next(item for item in chat.context("invoice problem").items if "rate" in item.text)
    assert found.keywords > 0.3


def test_a_first_name_is_enough_for_a_speaker(engine, open_session, user):
    said = {}
    for name, priority in ("Noor Haddad", 5), ("Piet Visser", 9):
        said[name] = open_session()
        said[name].add("user", "I started pottery classes.", name=name, priority=priority)
    assert engine.search("What did Noor start?", user=user)[0].session == said["Noor Haddad"].id


@pytest.mark.parametrize(
    "complaint",
    ["I never received my parcel.", "I always get an error.", "I can't use my discount code."],
)
def test_a_complaint_is_no_standing_preference(remember, chat, complaint):
    remember(complaint)
    assert complaint not in chat.context("Who composed The Magic Flute?").text


def test_a_question_about_the_assistants_words_does_not_favour_the_users(
    engine, open_session, user
):
    assistants, users = open_session(), open_session()
    assistants.add("assistant", "I recommend the novel Dune.", priority=6)
    users.add("user", "I recommend the novel Dune.", priority=5)
    engine.settle()
    assert engine.search("What novel did I recommend?", user=user)[0].session == users.id
    for question in "What novel did you recommend to me?", "你给我推荐过什么小说？":
        assert engine.search(question, user=user)[0].session == assistants.id


def sessions_saying(engine, user, question, text):
    return [hit.session for hit in engine.search(question, user=user, limit=50) if hit.text == text]


@pytest.mark.parametrize(("near", "far"), [(0, 3), (3, None)])
def test_terms_of_nearby_turns_and_of_the_session_count(engine, remember, user, near, far):
    def with_code(after, priority):
        code = [] if after is None else [*SMALL_TALK[:after], "It says zq there."]
        return remember("The saddle is torn.", *code, priority=priority)

    closer, further = with_code(near, priority=5), with_code(far, priority=9)
    found = sessions_saying(engine, user, "torn saddle zq", "The saddle is torn.")
    assert found == [closer.id, further.id]


def test_a_turn_that_only_echoes_ranks_lower(engine, remember, user):
    text = "The kayak in the shed by the old harbour leaks."
    fresh = remember("Go on.", text, "The shed by the old harbour.", priority=5)
    echo = remember("The shed by the old harbour.", text, "Go on.", priority=6)
    assert sessions_saying(engine, user, "kayak leaks", text) == [fresh.id, echo.id]


def test_an_everyday_input_does_not_resemble_every_remark(remember, chat):
    remember("I adopted a beagle last spring.")
    for remark in "Did I tell you?", "I will think about it.", "It did not work.":
        assert texts(chat.context(remark).items) == [remark]


def test_words_that_frame_a_question_count_for_little(remember, chat):
    remember("My kayak is an inflatable one.")
    items = chat.context("What kind of kayak did I mention?").items
    reason = next(item.reason for item in items if "inflatable" in item.text)
    assert int(re.search(r"keywords (\d+)%", reason)[1]) > 50  # with one word of three


def test_one_session_does_not_fill_a_search(engine, remember, user):
    flowers = ("roses", "tulips", "dahlias", "peonies", "lilies", "asters")
    long = remember(*(f"I planted {flower} in the garden." for flower in flowers))
    brief = remember("Good morning.", "Hello.", "I planted some herbs in the yard.")
    hits = engine.search("What did I plant in the garden?", user=user, limit=4)
    assert hits[0].session == long.id
    assert brief.id in {hit.session for hit in hits}


def test_a_named_speaker_is_preferred(engine, open_session, user):
    for name in ("Noor", "Piet"):
        open_session().add("user", "I started pottery classes.", name=name)
    engine.settle()
    context = open_session().context("What did Noor start?")
    assert "Noor: I started pottery classes." in context.text


def test_the_end_of_a_long_message_is_embedded_too(engine, remember, user):
    remember("The invoice is attached. " * 60 + "Our greyhound sleeps all day on the sofa. " * 12)
    assert "greyhound" in engine.search("哪只狗整天睡觉？", user=user)[0].text


def test_older_turns_of_the_same_session_are_recalled(engine, open_session):
    chat = open_session(user=None, policy=Policy(window=2200))
    say(chat, "My locker number is 5821.", "Noted.", *SMALL_TALK * 40)
    engine.settle()
    assert "My locker number is 5821." in texts(chat.context("Which locker?").items, "long_term")


@pytest.mark.parametrize("fault", [{"limit": 0}, {"limit": 1001}, {"at": "soon"}, {"user": ""}])
def test_a_bad_search_names_its_field(engine, fault):
    with pytest.raises(InvalidInputError, match=next(iter(fault))):
        engine.search("x", **{"user": "ana"} | fault)
