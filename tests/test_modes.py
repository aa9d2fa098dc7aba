from concurrent.futures import ThreadPoolExecutor

import pytest
from support import assert_provider_accepts, chatter, count, say, texts, tool_call, words

from contextmode import Policy

LOCKER = ("My locker number is 5821.", "Noted.")


def slots(context):
    return {item.slot for item in context.items}


def test_adaptive_is_verbatim_while_it_fits(engine, chat):
    turns = [*LOCKER, *chatter(60)]
    say(chat, *turns)
    engine.settle()
    context = chat.context("Go on")
    assert (texts(context.items, "recent"), slots(context)) == (turns, {"recent", "input"})
    assert "5821" in texts(chat.context("Go on", max_tokens=2000).items, "summary")[0]


def test_adaptive_costs_the_same_at_any_length(engine, chat):
    say(chat, *LOCKER)
    for rounds in (150, 600):
        say(chat, *chatter(rounds))
        engine.settle()
        context = chat.context("Go on")
        assert "5821" in texts(context.items, "summary")[0]
        assert count(chat.summary) <= 800
        assert sum(item.tokens for item in context.items if item.slot == "recent") <= 1500


def test_the_verbatim_window_follows_the_length_of_turns(engine, open_session):
    def kept(turn):
        chat = open_session(policy=Policy(topic_threshold=-1))
        say(chat, *[turn] * 900)
        engine.settle()
        return len(texts(chat.context("Go on").items, "recent"))

    assert kept("That is so.") > 4 * kept("That is so. " * 12) >= 16


def test_full_reports_what_does_not_fit(engine, open_session):
    chat = open_session(policy=Policy(mode="full"))
    events = say(chat, *chatter(90))
    engine.settle()
    context = chat.context("Go on", max_tokens=500)
    assert chat.summary is None
    assert {item.id for item in context.items + context.omitted} >= {event.id for event in events}
    assert len(texts(chat.context("Go on").items, "recent")) == 180


@pytest.mark.parametrize(("overflow", "summarised"), [("summary", True), ("drop", False)])
def test_summary_mode_keeps_the_last_rounds_and_recalls(engine, open_session, overflow, summarised):
    chat = open_session(policy=Policy(mode="summary", recent_rounds=3, overflow=overflow))
    say(chat, *LOCKER, *chatter(10))
    engine.settle()
    context = chat.context("Which locker?")
    assert texts(context.items, "recent") == chatter(10)[-6:]
    assert ("summary" in slots(context)) == summarised
    assert LOCKER[0] in texts(context.items, "long_term")


def test_turns_that_await_their_summary_stay_reachable(open_session):
    chat = open_session(policy=Policy(mode="summary", recent_rounds=1))
    say(chat, *LOCKER, *chatter(10))
    assert "5821" in chat.context("Go on").text


def test_stateless_is_instructions_documents_and_input(engine, open_session):
    say(open_session(), *LOCKER, pinned=True)
    chat = open_session(policy=Policy(mode="stateless", system="Help."))
    say(chat, "Is my locker free?", "It is.", "Which locker is mine?")
    chat.add("tool", "Lockers are by the pool.", type="retrieved_doc")
    engine.settle()
    for context in chat.context("Which locker is mine?"), chat.context():
        assert texts(context.items) == [
            "Help.",
            "Lockers are by the pool.",
            "Which locker is mine?",
        ]


def test_switching_modes_loses_nothing_even_in_the_middle_of_a_tool_call(engine, chat):
    turns = [*LOCKER, *chatter(10), "Open it."]
    say(chat, *turns)
    chat.add("assistant", None, tool_calls=[tool_call("a"), tool_call("b")])
    chat.add("tool", "first", tool_call_id="a")
    for mode in ("summary", "stateless", "adaptive", "full"):
        engine.session(chat.id, policy=Policy(mode=mode, recent_rounds=1))
        engine.settle()
        assert_provider_accepts(chat.context().messages)
    chat.add("tool", "second", tool_call_id="b")
    assert [m["content"] for m in chat.context().messages] == [*turns, None, "first", "second"]


def test_parallel_calls_are_summarised_or_kept_as_one(engine, chat):
    say(chat, *chatter(3), "Check all eight.")
    chat.add("assistant", None, tool_calls=[tool_call(f"c{number}") for number in range(8)])
    for number in range(8):
        chat.add("tool", words(1500 if number == 0 else 5), tool_call_id=f"c{number}")
        engine.settle()
    for more in ([], ["Done."], chatter(3)):
        chat.extend({"role": "assistant" if len(more) == 1 else "user", "content": t} for t in more)
        engine.settle()
        assert_provider_accepts(chat.context(max_tokens=2000).messages)
    chat.end()
    assert not any(8 <= summary.last < 16 for summary in chat.summaries())


def test_an_agents_one_long_round_is_summarised_as_it_goes(engine, chat):
    chat.add("user", "Audit warehouse W-3001.")
    for step in range(200):
        call = {"role": "assistant", "tool_calls": [tool_call(f"c{step}")]}
        chat.extend(
            [call, {"role": "tool", "content": f"Shelf {step} is full", "tool_call_id": f"c{step}"}]
        )
    engine.settle()
    context = chat.context(max_tokens=2000)
    assert_provider_accepts(context.messages)
    assert ("summary" in slots(context), context.messages[-1]["content"]) == (
        True,
        "Shelf 199 is full",
    )


def test_concurrent_sessions_are_summarised_apart(engine, open_session):
    def converse(number):
        chat = open_session(user=None, policy=Policy(mode="summary", recent_rounds=1))
        for turn in (f"My ticket is T-{number}00{number}.", "Noted.", *chatter(4)):
            chat.add("user" if len(chat.events()) % 2 == 0 else "assistant", turn)
            chat.context()
        with ThreadPoolExecutor(2) as twice:
            list(twice.map(lambda _: chat.end(), range(2)))
        return chat

    with ThreadPoolExecutor(6) as pool:
        chats = list(pool.map(converse, range(6)))
    engine.settle()
    for number, chat in enumerate(chats):
        assert chat.summary.count("T-") == chat.summary.count(f"T-{number}00{number}") == 1
        covered = [p for s in chat.summaries() for p in range(s.first, s.last + 1)]
        assert len(covered) == len(set(covered))
