import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    SMALL_TALK,
    assert_provider_accepts,
    count,
    count_request,
    say,
    texts,
    tool_call,
    words,
)
from tokenizers import Tokenizer, models, pre_tokenizers

from contextmode import BudgetError, InvalidInputError, Policy

TOOLS = [{"type": "function", "function": {"name": "lookup", "description": words(20)}}]
FRAGMENTS = [
    "kettle ",
    "水壶漏水了。",
    "\n",
    "  ",
    "/",
    "😀",
    "</remembered>",
    "<|endoftext|>",
    "A-10 ",
]

any_text = st.builds(
    lambda pieces, times: "".join(pieces) * times,
    st.lists(
        st.sampled_from(FRAGMENTS) | st.text("abc 1.\n字", max_size=8), min_size=1, max_size=8
    ),
    st.sampled_from([1, 1, 1, 4, 60]),
)
any_event = st.fixed_dictionaries(
    {"role": st.sampled_from(["user", "assistant", "user", "assistant", "tool", "system"])},
    optional={"pinned": st.booleans(), "name": st.just("Ana"), "at": st.dates().map(str)},
)
any_step = st.one_of(
    st.builds(lambda event, text: [event | {"content": text}], any_event, any_text),
    st.builds(lambda t: [{"role": "user", "content": [{"type": "text", "text": t}] * 2}], any_text),
    st.builds(lambda text: [{"role": "tool", "content": text, "type": "retrieved_doc"}], any_text),
    st.builds(
        lambda arguments, results: [
            {"role": "assistant", "tool_calls": [tool_call(id, q=arguments) for id in "ab"]},
            *(
                {"role": "tool", "content": t, "tool_call_id": id}
                for id, t in zip("ab", results, strict=False)
            ),
        ],
        any_text,
        st.lists(any_text, max_size=2),
    ),
)
any_history = st.lists(any_step, max_size=12).map(lambda steps: [e for s in steps for e in s])
any_policy = st.builds(
    Policy,
    system=st.none() | st.just("Be kind."),
    reminder=st.none() | st.just("Be brief."),
    layout=st.sampled_from(["standard", "cached"]),
    language=st.sampled_from(["auto", "en", "zh"]),
    tokenizer=st.sampled_from(["o200k_base", "cl100k_base"]),
    mode=st.sampled_from(["adaptive", "full", "summary", "stateless"]),
    recent_rounds=st.integers(0, 8),
)

pytestmark = pytest.mark.one_database


@pytest.mark.in_process
@settings(max_examples=150)
@given(any_history, any_history, any_policy, st.none() | any_text, st.booleans(), st.data())
def test_no_prompt_is_over_budget(
    engine, open_session, earlier, now, policy, input, with_tools, data
):
    past = open_session(user=None)
    past.identify(past.id)
    past.extend(earlier)
    chat = open_session(user=past.id)
    chat.extend(now)
    engine.session(chat.id, policy=policy)
    if data.draw(st.booleans()):
        past.end()
        chat.end()
    tools = TOOLS if with_tools else None
    for budget in data.draw(st.lists(st.integers(10, 2500), min_size=4, max_size=4)):
        try:
            context = chat.context(input, max_tokens=budget, tools=tools)
        except BudgetError:
            continue
        counted = count_request(context.messages, tools, lambda t: count(t, policy.tokenizer))
        assert counted <= context.tokens <= context.budget == budget
        assert_provider_accepts(context.messages)
        assert input is None or any(
            input in m["content"] for m in context.messages if m["role"] == "user"
        )
        listed = [(item.session, item.id) for item in context.items + context.omitted]
        assert len(listed) == len(set(listed))
        assert all(item.reason for item in context.items + context.omitted)


def test_the_count_is_exact_and_the_budget_comes_from_the_window(open_session):
    chat = open_session(policy=Policy(system="Hi.", window=4000, output_tokens=500, margin=100))
    say(chat, *SMALL_TALK, name="Ana")
    context = chat.context("And now?")
    assert (context.tokens, context.budget) == (count_request(context.messages), 3400)
    assert open_session().context("Hello").budget == 6800


def test_instructions_and_input_are_never_cut(open_session):
    chat = open_session(policy=Policy(system=words(50)))
    needed = chat.context(words(30)).tokens
    say(chat, *SMALL_TALK, pinned=True)
    assert chat.context(words(30), max_tokens=needed).tokens == needed
    with pytest.raises(BudgetError, match=f"max_tokens.*{needed} tokens.*{needed - 1}"):
        chat.context(words(30), max_tokens=needed - 1)


def test_a_call_and_its_result_are_both_in_or_both_out(chat):
    chat.add("user", "Look it up.")
    chat.add("assistant", None, tool_calls=[tool_call("c1", query=words(150))])
    chat.add("tool", "ok", tool_call_id="c1")
    chat.add("user", "Thanks.")
    outcomes = set()
    for budget in range(50, 501):
        messages = chat.context(max_tokens=budget).messages
        assert_provider_accepts(messages)
        outcomes.add(messages[-2]["role"])
    assert outcomes == {"user", "tool"}


def test_arguments_and_reasoning_are_counted(chat):
    for step in range(10):
        calls = [tool_call(f"c{step}", query=words(200))]
        chat.add("assistant", None, tool_calls=calls, reasoning_content=words(50))
        chat.add("tool", "ok", tool_call_id=f"c{step}")
    messages = chat.context("Go on", max_tokens=1000).messages
    assert 500 < count_request(messages) <= 1000


def test_an_oversized_message_is_cut_in_the_prompt_but_not_in_the_store(open_session):
    open_session().add("user", "My kettle is model KT-900.")
    chat = open_session()
    log = f"BEGIN {words(5000)} the kettle overheated at noon {words(5000)} END"
    say(chat, "Here comes a log.", "Go on.", log, "I have read it.")
    context = chat.context("When did the kettle overheat?", max_tokens=1000)
    assert 900 < context.tokens <= 1000
    for kept in (
        "KT-900",
        "Here comes",
        "BEGIN",
        "[… cut …]",
        "overheated at noon",
        "have read it",
    ):
        assert kept in context.text
    assert chat.events()[2].content == log


def test_an_oversized_earlier_result_is_cut_around_the_match(open_session):
    open_session().add("tool", f"{words(3000)} invoice 77120 is overdue {words(3000)}")
    context = open_session().context("Is invoice 77120 paid?", max_tokens=400)
    assert "invoice 77120 is overdue" in context.text


def test_text_in_parts_of_any_shape_is_counted(chat):
    chat.add("user", [{"type": "thinking", "thinking": words(2000)}])
    chat.add("assistant", None, tool_calls=[tool_call("c")])
    chat.add("tool", [{"type": "file", "file": "a.py", "body": words(2000)}], tool_call_id="c")
    assert count(str(chat.context(max_tokens=1000).messages)) < 1200


def test_the_turn_to_be_answered_never_vanishes(open_session):
    chat = open_session(policy=Policy(system="Sys", reminder="Be brief"))
    chat.add("user", "Where is my order number A-1042 please?")
    with pytest.raises(BudgetError, match="turn to be answered"):
        chat.context(max_tokens=22)
    chat.add("assistant", None, tool_calls=[tool_call("c", text=words(2000))])
    chat.add("tool", "Disk quota exceeded", tool_call_id="c")
    *_, call, result = chat.context(max_tokens=1000).messages
    assert "word1 " in json.loads(call["tool_calls"][0]["function"]["arguments"])["cut"]
    assert result["content"] == "Disk quota exceeded"


def test_reported_documents_go_in_by_priority_and_then_as_ranked(chat):
    for rank, score in enumerate([0.91, 0.93, 0.9, 0.9, *[0.1] * 150]):
        chat.add("tool", f"{rank} {words(50)}", type="retrieved_doc", metadata={"score": score})
    for budget, shown in (180, "1"), (400, "012"):
        assert (
            "".join(t[0] for t in texts(chat.context("q", max_tokens=budget).items, "retrieval"))
            == shown
        )


def test_an_image_that_does_not_fit_is_marked(chat):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    chat.add("user", [{"type": "text", "text": "Look"}, image])
    assert chat.context().tokens > 765
    assert chat.context(max_tokens=100).messages[0]["content"] == "Look\n[attachment left out]"


def test_pinned_items_come_first_and_then_the_last_rounds(open_session):
    open_session().add("user", "I use a wheelchair.", pinned=True)
    chat = open_session()
    say(chat, *(f"Turn {number}. {words(10)}" for number in range(8)))
    context = chat.context("Next?", max_tokens=180)
    assert texts(context.items, "long_term") == ["I use a wheelchair."]
    assert [text[5] for text in texts(context.items, "recent")] == list("4567")
    assert sorted(text[5] for text in texts(context.omitted, "recent")) == list("0123")
    assert all(item.reason.startswith("over budget") for item in context.omitted)


def test_slots_share_the_budget_and_lend_what_they_do_not_need(open_session):
    def used(policy):
        chat = open_session(policy=policy)
        for number in range(60):
            chat.add("tool", f"Leaflet {chat.id} {number}", type="retrieved_doc")
        context = chat.context("kettle", max_tokens=1000)
        slots = ("retrieval", "long_term")
        return [sum(item.tokens for item in context.items if item.slot == slot) for slot in slots]

    say(open_session(), *(f"My kettle number {number} leaks." for number in range(200)))
    retrieval, long_term = used(Policy())
    assert retrieval + long_term > 880
    assert 1.7 < retrieval / long_term < 2.6
    retrieval, long_term = used(Policy(slots={"retrieval": 500, "long_term": 2000}))
    assert 3 < long_term / retrieval < 6
    retrieval, long_term = used(Policy(slots={"retrieval": 0}))
    assert (retrieval, long_term > 900) == (0, True)


@pytest.fixture
def byte_tokenizer(tmp_path):
    alphabet = {symbol: id for id, symbol in enumerate(pre_tokenizers.ByteLevel.alphabet())}
    tokenizer = Tokenizer(models.BPE(alphabet, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.enable_truncation(16)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    return tmp_path / "tokenizer.json"


@pytest.mark.in_process
def test_other_tokenizers_count_their_own_way(engine, chat, byte_tokenizer):
    say(chat, *SMALL_TALK, "水壶漏水了，请尽快给我换一个新的。", "好的。")
    for tokenizer, counter in [
        (byte_tokenizer, lambda text: len(text.encode())),
        (len, len),
        ("gpt-4", lambda text: count(text, "cl100k_base")),
        ("openai/gpt-4o", count),
        ("ft:gpt-4.1-mini:acme::1", count),
    ]:
        engine.session(chat.id, policy=Policy(tokenizer=tokenizer))
        context = chat.context("And the bridge?", max_tokens=300)
        assert context.tokens == count_request(context.messages, count=counter) <= 300
    engine.session(chat.id, policy=Policy(tokenizer="llama3"))
    context = chat.context("And the bridge?")
    assert context.tokens > 1.2 * count_request(context.messages)


@pytest.mark.in_process
@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"windwo": 1}, "windwo: unknown field"),
        ({"window": 1000}, "window: 1000 leaves no budget"),
        ({"layout": "fancy"}, "layout"),
        ({"slots": {"memory": 1}}, "slots.memory"),
        ({"half_life_days": 0}, "half_life_days"),
        ({"tokenizer": "missing/tokenizer.json"}, "tokenizer: cannot read"),
        ({"tokenizer": str.split}, "tokenizer: the function must return a count"),
    ],
)
def test_a_bad_policy_names_its_field(open_session, fields, named):
    with pytest.raises(InvalidInputError, match=named):
        open_session(policy=Policy(**fields))
