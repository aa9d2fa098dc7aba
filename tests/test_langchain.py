import asyncio
import uuid
from dataclasses import dataclass
from unittest import mock

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelRetryMiddleware,
    SummarizationMiddleware,
    before_model,
    wrap_model_call,
)
from langchain.agents.structured_output import ToolStrategy
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from langsmith import tracing_context
from openai import InternalServerError
from support import SMALL_TALK, assert_provider_accepts, count_request

from contextmode import ConflictError, InvalidInputError, Policy
from contextmode.integrations.langchain import ContextModeMiddleware, ContextModeRetriever


@tool(description="Track an order by its number. " * 30)
def track(order: str) -> str:
    return f"{order} is in Leeds"


def calling(name="track", arguments='{"order": "A-1"}', ids=("c1",)):
    function = {"name": name, "arguments": arguments}
    calls = [{"id": id, "type": "function", "function": function} for id in ids]
    return {"content": None, "tool_calls": calls}


def script(model, *replies):
    left = iter(replies)
    model.reply = lambda _: next(left)


def saying(words):
    return {"messages": [{"role": "user", "content": words}]}


@pytest.fixture(autouse=True)
def _no_tracing():
    with tracing_context(enabled=False):
        yield


@pytest.fixture
def config(user):
    return {"configurable": {"thread_id": uuid.uuid4().hex, "user_id": user}}


@pytest.fixture
def stored(engine, config):
    return lambda: [e.content for e in engine.session(config["configurable"]["thread_id"]).events()]


@pytest.fixture
def build(engine, model):
    model.reply = lambda _: "ok"
    chat_model = ChatOpenAI(base_url=model.url, api_key="none", model="small", max_retries=0)

    def agent(*others, policy=None, saved=True, **options):
        middleware = [*others, ContextModeMiddleware(engine, policy=policy)]
        options |= {"checkpointer": InMemorySaver() if saved else None, "middleware": middleware}
        return create_agent(chat_model, [track], system_prompt="Be brief.", **options)

    return agent


@pytest.mark.parametrize("saved", [True, False])
@pytest.mark.parametrize("awaited", [True, False])
def test_each_message_is_recorded_once(build, model, config, stored, saved, awaited):
    agent = build(saved=saved)
    script(model, calling(), "In Leeds.", "ok", "ok")

    async def converse():
        for words in "Where is A-1?", "yes", "yes":
            given = saying(words), config
            await agent.ainvoke(*given) if awaited else agent.invoke(*given)

    asyncio.run(converse())
    assert stored() == ["Where is A-1?", "", "A-1 is in Leeds", "In Leeds.", *["yes", "ok"] * 2]
    sent = model.requests[-1]["messages"]
    assert_provider_accepts(sent)
    assert sent[0] == {"role": "system", "content": "Be brief."} and len(sent) == 8


@pytest.mark.parametrize("saved", [True, False])
def test_retries_add_nothing(build, model, config, stored, saved):
    agent = build(
        ModelRetryMiddleware(max_retries=1, initial_delay=0, on_failure="error"), saved=saved
    )
    script(model, *[(500, "down")] * 5, "ok")
    for _ in range(2):
        with pytest.raises(InternalServerError):
            agent.invoke(saying("Hello"), config)
    agent.invoke(saying("Hello"), config)
    assert stored() == ["Hello", "ok"]


def test_a_history_resent_without_ids(build, model, config, stored):
    agent, history = build(saved=False), []
    script(model, calling(), "ok", "ok", "ok")
    for _ in range(3):
        history.append(("user", "yes"))
        history.append(
            ("assistant", agent.invoke({"messages": history}, config)["messages"][-1].text)
        )
    assert stored() == ["yes", "", "A-1 is in Leeds", "ok", "yes", "ok", "yes", "ok"]


def test_a_resent_history_with_a_regenerated_answer(build, model, config, stored):
    agent, history = build(saved=False), [("user", "a"), ("assistant", "b"), ("user", "c")]
    script(model, "d", "D", "f")
    for sent in history, history, [*history, ("assistant", "D"), ("user", "e")]:
        agent.invoke({"messages": sent}, config)
    assert stored() == list("abcDef")


def test_a_resent_history_whose_call_the_application_answers(build, model, config, stored):
    agent = build(saved=False)
    agent.invoke(saying("a"), config)
    result = {"role": "tool", "tool_call_id": "c1", "content": "In Leeds"}
    history = [("user", "a"), ("assistant", "ok"), ("user", "b")]
    agent.invoke({"messages": [*history, {"role": "assistant", **calling()}, result]}, config)
    assert stored() == ["a", "ok", "b", "", "In Leeds", "ok"]


def test_an_input_that_other_middleware_rewords_is_stored_as_sent(build, model, config, stored):
    @wrap_model_call
    def redact(request, handler):
        return handler(request.override(messages=[HumanMessage("[hidden]"), *request.messages[1:]]))

    script(model, calling(), "ok")
    build(redact).invoke(saying("hunter2"), config)
    assert stored() == ["[hidden]", "", "A-1 is in Leeds", "ok"]
    assert "hunter2" not in str(model.requests)


def test_a_replay_or_an_edit_ends_the_prompt_where_the_state_does(build, model, config, stored):
    agent = build()
    script(model, calling(), "first", "second", "third", "fourth")
    asked = agent.invoke(saying("Where is A-1?"), config)["messages"][0]
    after_tool, start = (s.config for s in agent.get_state_history(config) if s.next == ("model",))
    edited = agent.update_state(start, {"messages": [HumanMessage("And B-2?", id=asked.id)]})
    for at, end in (after_tool, "in Leeds"), (start, "Where is A-1?"), (edited, "And B-2?"):
        agent.invoke(None, {"configurable": config["configurable"] | at["configurable"]})
        assert model.requests[-1]["messages"][-1]["content"].endswith(end)
        assert "first" not in str(model.requests[-1])
    assert stored() == ["And B-2?", "fourth"]


def test_a_return_to_an_abandoned_branch_restores_it(build, model, config, stored):
    agent = build()
    script(model, "b", "B", "d")
    agent.invoke(saying("a"), config)
    end, _, start, *_ = (s.config["configurable"] for s in agent.get_state_history(config))
    agent.invoke(None, {"configurable": config["configurable"] | start})
    assert stored() == list("aB")
    agent.invoke(saying("c"), {"configurable": config["configurable"] | end})
    assert stored() == list("abcd")


def test_removed_turns_leave_prompts_and_recall(build, engine, model, config, stored, user):
    agent = build()
    agent.invoke(saying("Hello"), config)
    removed = agent.invoke(saying("My order is A-1042."), config)["messages"][2:]
    agent.update_state(config, {"messages": [RemoveMessage(m.id) for m in removed]})
    agent.invoke(saying("Which order is mine?"), config)
    assert stored() == ["Hello", "ok", "Which order is mine?", "ok"]
    assert "A-1042" not in f"{model.requests[-1]} {engine.search('A-1042', user=user)}"


def test_an_edited_reply_takes_the_place_of_the_first(build, config, stored):
    agent = build()
    reply = agent.invoke(saying("a"), config)["messages"][-1]
    agent.update_state(config, {"messages": [AIMessage("b", id=reply.id)]})
    agent.invoke(saying("c"), config)
    assert stored() == ["a", "b", "c", "ok"]


def test_trimming_abandons_nothing(build, config, stored):
    @wrap_model_call
    def only_questions(request, handler):
        return handler(request.override(messages=[m for m in request.messages if m.type != "ai"]))

    agent = build(only_questions)
    oldest = agent.invoke(saying("a"), config)["messages"]
    agent.invoke(saying("b"), config)
    agent.update_state(config, {"messages": [RemoveMessage(m.id) for m in oldest]})
    agent.invoke(saying("c"), config)
    assert stored() == ["a", "ok", "b", "ok", "c", "ok"]


def test_other_writers_of_the_session_lose_nothing(build, engine, model, config, stored):
    agent, other = build(), build(saved=False)

    def interrupted(_):
        script(model, "B", "done", "ok")
        other.invoke(saying("b"), config)
        return calling()

    model.reply = interrupted
    agent.invoke(saying("a"), config)
    chat = engine.session(config["configurable"]["thread_id"])
    chat.add("assistant", "Refunded.", source="staff", id=uuid.uuid4().hex)
    agent.invoke(saying("c"), config)
    assert stored() == ["a", "b", "B", "", "A-1 is in Leeds", "done", "Refunded.", "c", "ok"]


def test_a_dropped_turn_takes_none_of_the_applications_events(build, engine, config, stored):
    agent = build()
    agent.invoke(saying("a"), config)
    removed = agent.invoke(saying("b"), config)["messages"][2:]
    engine.session(config["configurable"]["thread_id"]).add("assistant", "Paid.", source="staff")
    agent.update_state(config, {"messages": [RemoveMessage(m.id) for m in removed]})
    agent.invoke(saying("c"), config)
    assert stored() == ["a", "ok", "Paid.", "c", "ok"]


def test_threads_that_share_a_session_keep_each_others_turns(build, config, stored):
    agents = build(), build()  # as two workers, each with its own checkpointer
    for turn, words in enumerate("abccd"):
        agents[turn % 2].invoke(saying(words), config)
    assert stored()[::2] == list("abccd") and stored()[1::2] == ["ok"] * 5


@pytest.mark.parametrize("greeting", [("assistant", "Hi!"), AIMessage("Hi!", id="greeting")])
def test_an_opening_that_each_run_brings_abandons_nothing(build, config, stored, greeting):
    agent = build(saved=False)
    for words in "abac":
        agent.invoke({"messages": [greeting, ("user", words)]}, config)
    assert stored() == ["Hi!", "a", "ok", "b", "ok", "a", "ok", "c", "ok"]


def test_ids_that_start_again_after_a_restart(build, config, stored):
    for agent, said in (build(), "ab"), (build(), "cd"):
        for id, words in enumerate(said):
            agent.invoke({"messages": [HumanMessage(words, id=str(id))]}, config)
    assert stored()[::2] == list("abcd")


def test_a_history_of_only_what_was_said_keeps_the_tools_results(build, model, config, stored):
    agent, asked = build(saved=False), HumanMessage("a", id="1")
    script(model, calling(), "b", "d")
    agent.invoke({"messages": [asked]}, config)
    agent.invoke({"messages": [asked, AIMessage("b"), HumanMessage("c")]}, config)
    assert stored() == ["a", "", "A-1 is in Leeds", "b", "c", "d"]


def test_trimming_a_runs_earlier_steps_abandons_nothing(build, model, config, stored):
    @before_model
    def trim(state, _):
        return {"messages": [RemoveMessage(m.id) for m in state["messages"][1:-2]]}

    script(model, calling(), calling(ids=["c2"]), "b")
    build(trim).invoke(saying("a"), config)
    assert stored() == ["a", *["", "A-1 is in Leeds"] * 2, "b"]


@pytest.mark.parametrize("keep", [1, 3])
def test_summarised_and_interrupted_runs_are_recorded_whole(build, model, config, stored, keep):
    writer = FakeListChatModel(responses=["They talked."])
    summarise = SummarizationMiddleware(writer, trigger=("messages", 4), keep=("messages", keep))
    agent = build(summarise, HumanInTheLoopMiddleware({"track": True}))
    script(model, "b", "d", calling(ids=["c1", "c2"]), "f", "h")
    for words in "ace":
        agent.invoke(saying(words), config)
    agent.invoke(Command(resume={"decisions": [{"type": "approve"}] * 2}), config)
    agent.invoke(saying("g"), config)
    assert stored() == [*"abcde", "", *["A-1 is in Leeds"] * 2, *"fgh"]


@pytest.mark.parametrize("before", ["", "a"])
def test_erased_events_that_the_agent_holds_stay_erased(build, engine, config, stored, before):
    agent, session = build(), config["configurable"]["thread_id"]
    for words in (*before, "My PIN is 4471."):
        agent.invoke(saying(words), config)
    for event in engine.session(session).events()[-2:]:
        engine.forget(session=session, event=event.id)
    agent.invoke(saying("c"), config)
    assert stored()[::2] == [*before, "c"]


@pytest.mark.parametrize("message", [{"id": "a" * 32}, {"role": "user", "content": "a"}, 1])
def test_a_thread_with_a_malformed_message_is_refused(engine, user, message):
    with pytest.raises(InvalidInputError, match="messages"):
        engine.relay.follow(user, user=user, messages=[message])
    assert not engine.sessions(user=user)


def test_a_call_handles_only_the_end_of_a_long_thread(build, engine, config, stored, monkeypatch):
    agent = build()
    history = [(("user", "assistant")[n % 2], f"Turn {n}") for n in range(301)]
    agent.invoke({"messages": history}, config)
    follow = mock.Mock(wraps=engine.relay.follow)
    monkeypatch.setattr(engine.relay, "follow", follow)
    agent.invoke(saying("And now?"), config)
    assert 0 < sum(len(call.kwargs["messages"]) for call in follow.call_args_list) < 20
    assert stored() == [*(text for _, text in history), "ok", "And now?", "ok"]


def test_the_budget_holds_with_tools_and_both_instructions(build, model, config):
    policy = Policy(system="Never guess.", window=800, output_tokens=200, margin=0)
    history = [(("user", "assistant")[n % 2], f"{n}. {SMALL_TALK[n % 8]}") for n in range(121)]
    build(policy=policy).invoke({"messages": history}, config)
    (request,) = model.requests
    assert 400 < count_request(request["messages"], request["tools"]) <= 600
    assert request["messages"][0]["content"] == "Be brief.\n\nNever guess."


def test_memory_follows_the_user_and_no_one_else(build, model, user):
    @dataclass
    class Run:
        thread_id: str
        user_id: str | None

    agent = build(saved=False, context_schema=Run)
    agent.invoke(saying("My order A-1042 arrived broken."), context=Run(user, user))
    for who in user, f"not-{user}", None:
        agent.invoke(saying("Which order arrived broken?"), context=Run(uuid.uuid4().hex, who))
        assert ("A-1042" in str(model.requests[-1])) == (who == user)
    for who in f"not-{user}", None:
        with pytest.raises(ConflictError, match="belongs to"):
            agent.invoke(saying("Which order?"), context=Run(user, who))
    with pytest.raises(InvalidInputError, match="thread_id"):
        agent.invoke(saying("Which order?"))
    assert len(model.requests) == 4


def test_what_other_middleware_adds_is_sent_and_not_stored(build, model, config, stored):
    @wrap_model_call
    def nudge(request, handler):
        return handler(request.override(messages=[*request.messages, HumanMessage("Be kind.")]))

    build(nudge).invoke(saying("Hello"), config)
    assert [m["content"] for m in model.requests[0]["messages"][1:]] == ["Hello", "Be kind."]
    assert stored() == ["Hello", "ok"]


def test_a_broken_call_and_structured_output(build, model, config):
    @dataclass
    class Place:
        city: str

    agent = build(response_format=ToolStrategy(Place))
    answer = calling("Place", '{"city": "Leeds"}', ["c2"])
    script(model, calling(arguments="{broken"), *[answer] * 3)
    for _ in range(3):
        result = agent.invoke(saying("Where is A-1?"), config)
    assert result["structured_response"] == Place("Leeds")
    assert_provider_accepts(model.requests[-1]["messages"])
    assert [m["role"] for m in model.requests[-1]["messages"]].count("user") == 3
    assert "{broken" in str(model.requests[-1]["messages"])


def test_the_retriever_cites_and_keeps_private_documents_private(engine, user):
    engine.documents.add_text("Refunds take 30 days.", id="policy.md", collection=user)
    engine.documents.add_text("Your refund is late.", id="own.md", collection=user, user=user)
    (found,) = ContextModeRetriever(engine=engine, collection=user).invoke("refund")
    assert "30 days" in found.page_content
    assert (found.metadata["citation"], found.metadata["document"]) == (1, "policy.md")
    own = ContextModeRetriever(engine=engine, collection=user, user=user)
    assert len(asyncio.run(own.ainvoke("refund"))) == 2
