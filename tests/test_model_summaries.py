import threading

import pytest
from support import chatter, count_request, say, texts, tool_call, words

from contextmode import Engine, Policy

TURNS = (
    "My locker number is 5821, at the Leeds pool.",
    "I have noted that.",
    "It is jammed.",
    "I see.",
)
GOOD = "The user's locker 5821 at the Leeds pool is jammed."


def summarised(engine):
    chat = engine.session("one", user="ana")
    say(chat, *TURNS)
    chat.end()
    engine.settle()
    return chat


def test_the_model_writes_the_summary(with_model, model):
    model.reply = lambda _: f"<think>Draft: locker 9999</think>\n{GOOD}"
    chat = summarised(with_model)
    assert (chat.summary, chat.summaries()[0].method) == (GOOD, "model")
    (request,) = model.asked_to("Summarise")
    assert (request["model"], request["temperature"]) == ("small", 0.2)
    assert [h.text for h in with_model.search("locker", user="ana") if h.kind == "summary"] == [
        GOOD
    ]


def test_a_summary_that_was_recalled_gives_way_to_the_models(with_model, model):
    asked, written = threading.Event(), threading.Event()

    def reply(request):
        if "Summarise" in request["messages"][0]["content"]:
            asked.set()
            written.wait(60)
        return GOOD

    model.reply = reply
    chat = with_model.session("one", user="ana")
    say(chat, *TURNS)
    chat.end()

    def summaries():
        items = with_model.session("two", user="ana").context("Recap our last chat.").items
        hits = with_model.search("locker", user="ana")
        return [[each.text for each in found if each.kind == "summary"] for found in (items, hits)]

    assert asked.wait(60)
    assert all(summaries())
    written.set()
    with_model.settle()
    assert summaries() == [[GOOD], [GOOD]]


def test_a_refused_temperature_is_left_out(with_model, model):
    model.reply = lambda request: (
        (400, "Unsupported: temperature") if "temperature" in request else GOOD
    )
    assert summarised(with_model).summary == GOOD


def test_the_applications_own_openai_keys_are_not_sent(tmp_path, model, monkeypatch):
    for name in ("API_KEY", "ORG_ID", "PROJECT_ID", "ADMIN_KEY"):
        monkeypatch.setenv(f"OPENAI_{name}", "the-applications-own")
    model.reply = lambda _: GOOD
    with Engine.open(tmp_path, llm_url=model.url) as engine:
        assert summarised(engine).summary == GOOD
    assert "the-applications-own" not in str(model.headers)


@pytest.mark.parametrize(
    ("reply", "fault"),
    [
        ("The user's locker at the Leeds pool is jammed.", "leaves out 5821"),
        (f"{GOOD} They spoke to Maria.", "mentions maria"),
        (f"{GOOD} It cost 40 pounds.", "mentions 40"),
        (f"{GOOD} Gregorio agreed.", "mentions gregorio"),
        (f"{GOOD} It costs $9.", "mentions 9"),
        (f"{GOOD} It opens tomorrow.", "mentions tomorrow"),
        (GOOD * 20, "too long"),
    ],
)
def test_an_unfaithful_summary_is_retried_once_and_then_dropped(with_model, model, reply, fault):
    model.reply = lambda _: reply
    chat = summarised(with_model)
    _, again = model.asked_to("Summarise")
    assert fault in again["messages"][-1]["content"]
    assert fault in chat.summaries()[0].note
    assert chat.summary.startswith("User: their locker number is 5821")


def test_a_second_try_that_is_faithful_is_taken(with_model, model):
    model.reply = lambda request: GOOD if len(request["messages"]) > 2 else "Which transcript?"
    assert summarised(with_model).summary == GOOD


@pytest.mark.parametrize(
    "failure",
    [(429, "Slow down"), "<think>Hm, locker 5821", {"content": "", "reasoning_content": GOOD}],
)
def test_a_failing_model_loses_nothing_and_is_tried_again(with_model, model, failure):
    model.reply = lambda _: failure
    chat = summarised(with_model)
    assert chat.summary.startswith("User: their locker number is 5821")
    assert (len(chat.events()), with_model.health().failed_jobs > 0) == (4, True)
    model.reply = lambda _: GOOD
    with_model.settle()
    assert chat.summary == GOOD


def test_a_segment_that_is_refused_holds_up_nothing(with_model, model):
    model.reply = lambda request: (
        (400, "Blocked by the content filter") if "5821" in str(request) else '{"facts": []}'
    )
    assert "answered 400" in summarised(with_model).summaries()[0].note
    assert with_model.health().failed_jobs == 0


def test_a_hanging_model_delays_neither_requests_nor_closing(with_model, model):
    called, released = threading.Event(), threading.Event()
    model.reply = lambda _: called.set() or (released.wait(50) and GOOD)
    chat = with_model.session("one")
    say(chat, *TURNS)
    chat.end()
    assert called.wait(30)
    assert "5821" in chat.context("Which locker?").text
    with_model.close()
    assert not released.is_set() and any(t.name == "rewrite-jobs" for t in threading.enumerate())
    released.set()


def test_a_history_that_fits_costs_no_call(with_model, model):
    chat = with_model.session("one")
    say(chat, *chatter(80))
    for _ in range(5):
        context = chat.context("Go on")
        with_model.settle()
    assert 0.55 < context.tokens / context.budget < 0.7
    assert (model.asked_to("Summarise"), context.tokens) == ([], count_request(context.messages))


def test_an_oversized_result_reaches_the_model_cut(with_model, model):
    chat = with_model.session("one", policy=Policy(window=3200))
    chat.add("user", "Fetch the log.")
    chat.add("assistant", None, tool_calls=[tool_call("c")])
    chat.add("tool", words(10_000), tool_call_id="c")
    assert chat.context().tokens <= 2000
    chat.end()
    with_model.settle()
    sent = model.asked_to("Summarise")[0]["messages"]
    assert "[… cut …]" in sent[1]["content"]
    assert count_request(sent) < 1500


def test_old_passages_are_folded_from_the_raw_turns(with_model, model):
    def reply(request):
        said = request["messages"][1]["content"]
        return GOOD if "5821" in said else f"They said: {' '.join(said.split()[1:45])} on Saturday"

    model.reply = reply
    chat = with_model.session("one", policy=Policy(mode="summary", slots={"summary": 200}))
    say(chat, *TURNS, *chatter(200))
    with_model.settle()
    (summary,) = texts(chat.context("Go on").items, "summary")
    assert summary.startswith("User: their locker number is 5821")
    assert "They said: " in summary
    assert not any("They said" in r["messages"][1]["content"] for r in model.asked_to("Summarise"))
