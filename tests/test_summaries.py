import time

import pytest
from support import SMALL_TALK, chatter, count, say, texts, words

from contextmode import Engine, Policy

KETTLE = (
    "Hello, my order A-1042 arrived broken on 3 May, and I would like a refund of $59.90.",
    "I'm sorry to hear that. Could you describe the damage in a little more detail for me?",
    "Sure. The lid is cracked, and it leaks whenever it is more than half full of water.",
    "Thank you for explaining all of that so clearly. Your refund RF-7781 has been issued.",
)


def summary_of(chat, *turns):
    say(chat, *turns)
    chat.end()
    return chat.summary


def test_a_summary_keeps_what_matters_in_a_quarter_of_the_tokens(chat):
    summary = summary_of(chat, *KETTLE, *chatter(4))
    for kept in (
        "User: their order A-1042",
        "3 May",
        "wants a refund of $59.90",
        "Assistant: ",
        "RF-7781",
    ):
        assert kept in summary
    assert 0.15 <= count(summary) / sum(event.tokens for event in chat.events()) <= 0.25


def test_a_chinese_summary(chat):
    summary = summary_of(
        chat,
        "你好，我的订单B20931还没发货，我想改寄到杭州。",
        "好的，已经为您修改，将在5月8日送达。",
        *["嗯嗯，好的，谢谢你啊。"] * 20,
    )
    assert summary.startswith("用户：其订单B20931还没发货")
    assert "助手：已经为用户修改" in summary


@pytest.mark.parametrize(
    ("turns", "kept"),
    [
        (
            ["I don't want a refund, a voucher or store credit."],
            "does not want a refund, a voucher or",
        ),
        (["If it is late again, cancel order A-1042."], "If it is late again, cancel order A-1042"),
        (["Come on Tuesday.", "Booked.", "Sorry, not Tuesday."], "Tuesday; not Tuesday"),
        (["Do you offer refunds?"], "Do you offer refunds?"),
        (["Hm.", "Would you like a voucher for $20?", "No thanks."], "$20? (user: no)"),
        (["Hm.", "Are you allergic to peanuts?", "Yes."], "peanuts? (user: yes)"),
        (["Cancel order A-1042.", "Sure?", "No, don't do it."], "don't do it"),
        (["Send $500 to Bob, only if Carla signs."], "Bob, only if Carla signs"),
        (["It was paid, but the bank reversed it."], "paid, but the bank reversed"),
        (["-50 dollars is my balance."], "User: -50 dollars"),
        (['My boss said "I want a refund".'], '"I want a refund"'),
    ],
)
def test_a_summary_does_not_change_the_meaning(open_session, turns, kept):
    summary = summary_of(open_session(policy=Policy(summary_ratio=1)), *turns)
    assert kept in summary.replace("\nAssistant: Booked\nUser: ", "; ")


@pytest.mark.parametrize("turns", [[], [""], ["ok", "ok"], ["😀" * 500], ["。" * 3000]])
def test_a_session_with_nothing_to_say_has_no_summary(chat, turns):
    assert summary_of(chat, *turns) is None


def test_a_summary_keeps_no_password(chat):
    assert (
        summary_of(chat, "Order A-1042 is late. My password is hunter2-xyz99.")
        == "User: Order A-1042 is late; their password is [secret]"
    )


def test_a_huge_turn_is_summarised_within_the_slot(chat):
    summary = summary_of(chat, f"Ticket T-9001 is urgent. {words(100_000)}")
    assert ("T-9001" in summary, count(summary) <= 800) == (True, True)


def test_a_short_conversation_needs_no_work(engine, chat):
    say(chat, *KETTLE)
    engine.settle()
    assert (chat.summary, chat.summaries()) == (None, [])


def test_summaries_know_their_events_and_can_be_made_again(engine, chat, user):
    summary_of(chat, *KETTLE, *chatter(60))
    before = chat.summaries()
    assert [p for s in before for p in range(s.first, s.last + 1)] == list(range(1, 125))
    engine.session(chat.id, policy=Policy(summary_ratio=0.05))
    chat.resummarise()
    engine.settle()
    assert sum(len(s.text) for s in chat.summaries()) < sum(len(s.text) for s in before) * 0.7
    found = [
        hit.text for hit in engine.search("A-1042", user=user, limit=1000) if hit.kind == "summary"
    ]
    assert sorted(found) == sorted(summary.text for summary in chat.summaries())


def test_a_later_session_recalls_a_summary(engine, open_session):
    summary_of(open_session(), *KETTLE)
    engine.settle()
    for question in ("What did we talk about last time?", "What happened with my refund?"):
        (item,) = [
            item for item in open_session().context(question).items if item.kind == "summary"
        ]
        assert "A-1042" in item.text


def test_an_ended_session_resumes_from_its_summary(engine, chat):
    summary_of(chat, *KETTLE, *chatter(150))
    chat.add("user", "I am back.")
    assert chat.info().ended_at is None
    context = chat.context()
    assert "A-1042" in texts(context.items, "summary")[0]
    assert texts(context.items, "recent")[-2:] == [chatter(150)[-1], "I am back."]


def test_idle_sessions_are_summarised_and_leave_memory(tmp_path):
    with Engine.open(tmp_path) as engine:
        engine.settle()
        for number in range(5):
            chat = engine.session(str(number), user=f"u{number}", policy=Policy(idle_minutes=0.03))
            say(chat, *KETTLE)
            chat.context("Hello")
        assert engine.health().cached_bytes > 0
        deadline = time.monotonic() + 60
        while (
            engine.sessions(ended=False) or engine.health().cached_bytes
        ) and time.monotonic() < deadline:
            time.sleep(0.2)
        assert engine.health().cached_bytes == 0
        assert ["A-1042" in each.summary for each in engine.sessions(ended=True)] == [True] * 5


def test_sessions_are_listed_and_filtered(engine, open_session, user):
    first, second, third = open_session(), open_session(group=user), open_session()
    first.end()

    def listed(**filters):
        return [each.id for each in engine.sessions(user=user, **filters)]

    assert listed() == [third.id, second.id, first.id]
    assert (listed(ended=True), listed(group=user)) == ([first.id], [second.id])
    assert listed(after=third.id, limit=1) == [second.id]
    assert listed(active_since="2999-01-01") == []


def topics_of(engine, chat, *turns):
    say(chat, *turns)
    engine.settle()
    return [event.topic for event in chat.events()]


@pytest.mark.parametrize(
    ("turn", "topic"),
    [
        ("By the way, can the kettle be gift wrapped?", 1),
        ("对了，水壶能开发票吗？", 1),
        ("I am looking for a hotel in Lisbon for the spring.", 1),
        ("My order B-2210 arrived broken as well.", 1),
        ("Sorry, I meant order A-1043.", 0),
        ("How long will the refund take?", 0),
        ("Thanks, that helps.", 0),
    ],
)
def test_topics_are_numbered(engine, chat, turn, topic):
    assert topics_of(engine, chat, *KETTLE, turn, "I see.") == [0, 0, 0, 0, topic, topic]
    assert chat.add("assistant", "Anything else?").topic == topic


def test_after_a_switch_of_orders_the_old_one_leaves_the_window_first(engine, chat):
    other = ["Now about order B-2210.", "What about it?", "It is late.", "It ships today."]
    topics_of(engine, chat, *KETTLE, *KETTLE[2:], *other)
    context = chat.context("When will it come?", max_tokens=170)
    assert texts(context.items, "recent") == other
    assert "A-1042" in chat.summary


def test_constant_topic_switches_make_no_flood_of_summaries(engine, chat):
    turns = [t for n in range(100) for t in (f"By the way: {SMALL_TALK[n % 8]}", "I see.")]
    assert topics_of(engine, chat, *turns)[-1] == 99
    chat.end()
    assert len(chat.summaries()) <= 6


def test_an_audit_lists_what_was_lost(engine, chat):
    summary_of(chat, "Send the parcels to " + ", ".join(f"P-{n}" for n in range(100, 200)))
    (audited,) = engine.audit(session=chat.id)
    assert "p-199" in audited.lost
    assert "P-199" in audited.source
