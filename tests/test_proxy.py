import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from servers import new_store
from stand_in import StandInModel
from support import assert_provider_accepts, chatter, count_request, serving, tool_call, variables

from contextmode import Client

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
SYSTEM = {"role": "system", "content": "You are a shop's bot."}


@pytest.fixture(scope="module", params=["embedded", "servers"])
def proxied(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("proxied")
    (folder / "contextmode.toml").write_text("[policies.small]\nwindow = 1500\n")
    with StandInModel() as upstream:
        settings = {
            "CONTEXTMODE_UPSTREAM_URL": upstream.url,
            "CONTEXTMODE_UPSTREAM_KEY": "for-upstream",
        }
        settings |= variables(new_store(request)) if request.param == "servers" else {}
        with serving(folder, **settings) as (_, http), Client(str(http.base_url)) as memory:
            yield upstream, bot_for(http), memory


@pytest.fixture
def upstream(proxied):
    model = proxied[0]
    model.requests.clear()
    model.reply = lambda _: f"Reply {len(model.requests)}"
    return model


@pytest.fixture
def memory(proxied):
    return proxied[2]


@pytest.fixture
def send(proxied, upstream, user):
    """Sends alternating turns, or messages, as the test's user. Returns the raw response."""

    def create(*turns, session=None, policy=None, **options):
        messages = [
            {"role": ("user", "assistant")[place % 2], "content": turn}
            if isinstance(turn, str)
            else turn
            for place, turn in enumerate(turns)
        ]
        headers = {
            name: value
            for name, value in [("X-Session-Id", session), ("X-Policy", policy)]
            if value
        }
        asked = {"model": "small", "messages": [SYSTEM, *messages], "user": user} | options
        return proxied[1].chat.completions.with_raw_response.create(**asked, extra_headers=headers)

    return create


def bot_for(http):
    return openai.OpenAI(base_url=f"{http.base_url}/v1", api_key="the-clients-own", max_retries=0)


def stored(memory, user):
    sessions = reversed(memory.sessions(user=user))
    return [[event.content for event in memory.session(each.id).events()] for each in sessions]


def contents(upstream):
    return [message["content"] for message in upstream.requests[-1]["messages"]]


def test_a_bot_gains_memory_and_its_request_is_otherwise_untouched(send, upstream, proxied):
    first = send("My kettle is model KT-900.")
    parts = {
        "role": "user",
        "content": [{"type": "text", "text": "Which kettle model is mine?"}, IMAGE],
        "x": 1,
    }
    second = send(parts, seed=7, extra_body={"novel": {"a": 1}})
    assert second.parse().choices[0].message.content == "Reply 2"
    for header in ("x-session-id", "x-trace-id"):
        assert first.headers[header] != second.headers[header]
    request = upstream.requests[-1]
    system, asked = request["messages"]
    assert (request["seed"], request["novel"], system) == (7, {"a": 1}, SYSTEM)
    assert "KT-900" in asked["content"].pop(0)["text"]
    assert asked == parts
    assert "Bearer for-upstream" in upstream.headers[-1]
    assert "the-clients-own" not in upstream.headers[-1]
    assert [model.id for model in proxied[1].models.list()] == ["small"]
    assert proxied[1].models.retrieve("org/small").object == "list"


@pytest.mark.parametrize("header", [True, False])
def test_resent_retried_regenerated_and_edited_histories_are_stored_once(
    send, upstream, memory, user, header
):
    session = user if header else None
    send("Hello there", session=session)
    send("Hello there", "Reply 1", "yes", session=session)
    for _ in range(2):
        send("Hello there", "Reply 1", "yes", "Reply 2", "yes", session=session)
    assert stored(memory, user) == [["Hello there", "Reply 1", "yes", "Reply 2", "yes", "Reply 4"]]
    send("Hello there", "Reply 1", "yes", "Reply 2", "My name is Kirsten.", session=session)
    memory.settle()
    send("Hello there", "Reply 1", "yes", "Reply 2", "What is my name?", session=session)
    assert contents(upstream)[1:] == [
        "Hello there",
        "Reply 1",
        "yes",
        "Reply 2",
        "What is my name?",
    ]
    assert (memory.profile(user).values, stored(memory, user)[0][-2:]) == (
        {},
        ["What is my name?", "Reply 6"],
    )
    assert len(memory.session(memory.sessions(user=user)[0].id).events(abandoned=True)) == 11


def test_a_client_that_sends_only_its_last_turns_loses_none(send, upstream, memory, user):
    send("My locker number is 5821.")
    send("My locker number is 5821.", "Reply 1", "Fine")
    send("Fine", "Reply 2", "What is my locker number?")
    assert len(stored(memory, user)[0]) == 6
    assert "5821" in contents(upstream)[1]


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize(
    "as_sent",
    [
        lambda history, new: [*history[:2], *history[2:][-2:], new],
        lambda history, new: [*history, f"Docs: none. {new}"],
        lambda history, new: [*(text.replace("Reply 1", "Rep") for text in history), new],
    ],
    ids=["first and last turns", "decorated question", "broken reply kept"],
)
def test_clients_that_reshape_their_history_lose_and_repeat_nothing(
    send, memory, user, header, as_sent
):
    history = []
    for number in range(1, 6):
        send(*as_sent(history, f"Question {number}"), session=user if header else None)
        history += [f"Question {number}", f"Reply {number}"]
    (contents,) = stored(memory, user)
    assert [text.removeprefix("Docs: none. ")[:3] for text in contents] == ["Que", "Rep"] * 5


@pytest.mark.parametrize(
    "prefix", [[{"role": "assistant", "content": "Welcome"}], ["Example", "Answer"]]
)
def test_a_greeting_or_examples_in_common_do_not_join_conversations(send, memory, user, prefix):
    for text in ("I live in Leeds.", "Where do I live?"):
        send(*prefix, {"role": "user", "content": text})
    assert [each[-2] for each in stored(memory, user)] == ["I live in Leeds.", "Where do I live?"]


@pytest.mark.parametrize("header", [True, False])
def test_a_retry_of_what_was_answered_stores_it_once(proxied, upstream, memory, user, header):
    messages = [{"role": "user", "content": "Go"}]
    for attempt in "012":
        headers = {"x-stainless-retry-count": attempt} | ({"X-Session-Id": user} if header else {})
        proxied[1].chat.completions.create(
            model="small", messages=messages, user=user, extra_headers=headers
        )
    assert stored(memory, user) == [["Go", "Reply 3"]]


def test_parallel_requests_on_a_session_keep_their_replies(send, upstream, memory, user):
    all_arrived = threading.Barrier(4, timeout=30)
    upstream.reply = lambda _: f"Reply {all_arrived.wait()}"
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: send(f"Question {number}", session=user), range(4)))
    assert len(stored(memory, user)[0]) == 8


def test_with_a_window_the_history_sent_is_the_truth_and_the_input_is_not_cut(send, upstream, user):
    history = [*chatter(30), "My secret is 5821.", "Noted.", "Fine", "Good."]
    send(*history, "Well?", session=user, policy="small")
    call = {
        "role": "assistant",
        "content": None,
        "tool_calls": [tool_call("c") | {"signature": "s"}],
        "own": [1],
    }
    result = {"role": "tool", "content": "7", "tool_call_id": "c"}
    send(*history[:-2], "Reworded", "Good.", "Well?", call, result, session=user, max_tokens=-1)
    assert upstream.requests[-1]["messages"][-2:] == [call, result]
    assert contents(upstream)[-5:-2] == ["Reworded", "Good.", "Well?"]
    with pytest.raises(openai.BadRequestError, match="input"):
        send("word " * 1000, policy="small")


def test_conversations_that_open_alike_stay_apart(send, memory, user):
    send("Hi")
    send("Hi")
    send("Hi", "Reply 1", "Kettles?")
    assert stored(memory, user) == [["Hi", "Reply 1", "Kettles?", "Reply 3"], ["Hi", "Reply 2"]]


def test_only_the_new_message_may_be_sent(send, upstream, memory, user):
    for _ in range(2):
        send("yes", session=user)
    assert contents(upstream) == [SYSTEM["content"], "yes", "Reply 1", "yes"]
    assert stored(memory, user) == [["yes", "Reply 1", "yes", "Reply 2"]]


def test_a_call_and_its_result_alone_get_their_question_back(send, upstream, user):
    call = {"role": "assistant", "content": None, "tool_calls": [tool_call("c")]}
    upstream.reply = lambda _: call
    send("Look it up", session=user)
    send(call, {"role": "tool", "content": "7", "tool_call_id": "c"}, session=user)
    assert contents(upstream)[1:] == ["Look it up", None, "7"]


def test_with_no_user_and_no_session_nothing_is_stored(send, upstream, memory):
    before = memory.sessions(limit=1000)
    assert "x-session-id" not in send("Hello", user=None).headers
    send(*chatter(100), "And?", user=None, policy="small")
    assert count_request(upstream.requests[-1]["messages"]) <= 300
    assert memory.sessions(limit=1000) == before


@pytest.mark.parametrize("other", ["someone else", None])
def test_a_users_session_is_refused_to_others(send, upstream, user, other):
    send("Hello", session=user)
    with pytest.raises(openai.ConflictError, match="belongs to"):
        send("Hello", session=user, user=other)
    assert len(upstream.requests) == 1


def test_a_long_history_goes_through_whole_unless_there_is_a_window(send, upstream, memory, user):
    history = ["My locker number is 5821.", "Noted.", *chatter(200), "Which locker?"]
    send(*history, session=user)
    assert contents(upstream)[1:] == history
    memory.settle()
    tools = [{"type": "function", "function": {"name": "lookup", "description": "word " * 100}}]
    send(*history, session=user, policy="small", tools=tools, max_completion_tokens=300)
    messages = upstream.requests[-1]["messages"]
    assert 500 < count_request(messages, tools) <= 1000
    assert (messages[0], "5821" in messages[1]["content"]) == (SYSTEM, True)


def test_a_stream_passes_chunk_by_chunk_and_its_calls_are_joined(send, upstream, memory, user):
    first_arrived = threading.Event()

    def choices(_):
        yield {"delta": {"content": "One "}}
        assert first_arrived.wait(30)
        yield {"delta": {"content": "moment."}}
        yield {
            "delta": {
                "tool_calls": [
                    {"index": 0, "id": "c", "function": {"name": "lookup", "arguments": "{"}}
                ]
            }
        }
        yield {
            "delta": {"tool_calls": [{"index": 0, "function": {"arguments": "}"}}]},
            "finish_reason": "tool_calls",
        }

    upstream.reply = choices
    for _ in send("Look it up", session=user, stream=True).parse():
        first_arrived.set()
    upstream.reply = lambda _: "Found."
    call = {"role": "assistant", "content": "One moment.", "tool_calls": [tool_call("c")]}
    send(
        "Look it up",
        call,
        {"role": "tool", "content": "7", "tool_call_id": "c"},
        session=user,
        policy="small",
    )
    assert_provider_accepts(upstream.requests[-1]["messages"])
    assert upstream.requests[-1]["messages"][2] == call
    assert stored(memory, user) == [["Look it up", "One moment.", "7", "Found."]]


def test_a_broken_stream_or_an_error_stores_no_answer_and_a_retry_no_duplicate(
    send, upstream, memory, user
):
    upstream.reply = lambda _: iter([{"delta": {"content": "Half an ans"}}])
    list(send("Hello", stream=True).parse())
    upstream.reply = lambda _: (429, "Slow down")
    with pytest.raises(openai.RateLimitError, match="Slow down"):
        send("Hello")
    assert stored(memory, user) == [["Hello"]]


def test_injected_memory_that_is_repeated_is_not_extracted_again(send, upstream, memory, user):
    send("I'm vegan.")
    memory.settle()
    before = memory.profile(user).facts
    upstream.reply = lambda request: request["messages"][1]["content"][:300]
    for number in range(50):
        send(f"What should I cook on day {number}?", session=user)
    memory.settle()
    assert memory.profile(user).facts == before


@pytest.mark.parametrize(
    "messages",
    [
        None,
        ["text"],
        [{"content": "x"}],
        [{"role": "system", "content": ["x"]}],
        [{"role": "robot", "content": "x"}],
    ],
)
def test_a_bad_request_is_refused_in_openais_shape(send, messages):
    with pytest.raises(openai.BadRequestError) as caught:
        send(messages=messages)
    assert caught.value.type == "invalid_request_error"


def test_a_missing_or_dead_upstream_is_named(client, tmp_path):
    asked = {"model": "small", "messages": [{"role": "user", "content": "Hello"}], "user": "ana"}
    with pytest.raises(openai.InternalServerError, match="no upstream is configured"):
        bot_for(client).chat.completions.create(**asked)
    with StandInModel() as gone:
        pass
    with serving(tmp_path, CONTEXTMODE_UPSTREAM_URL=gone.url) as (_, http):
        with pytest.raises(openai.InternalServerError, match="cannot be reached"):
            bot_for(http).with_options(max_retries=2).chat.completions.create(**asked)
        assert [each["events"] for each in http.get("/v1/sessions").json()["sessions"]] == [1]


def test_the_models_key_goes_to_no_other_host(tmp_path, model):
    with StandInModel() as other:
        settings = {"LLM_URL": model.url, "LLM_KEY": "the-models-key", "UPSTREAM_URL": other.url}
        other.reply = lambda _: "Hi"
        with serving(
            tmp_path, **{f"CONTEXTMODE_{name}": value for name, value in settings.items()}
        ) as (_, http):
            bot_for(http).chat.completions.create(model="small", messages=[SYSTEM])
        assert "authorization" not in other.headers[0].lower()
