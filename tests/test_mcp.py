import asyncio
import json
import os
import subprocess

import pytest
from mcp import Client, StdioServerParameters
from support import COMMAND

from contextmode import Engine, InvalidInputError
from contextmode.integrations.mcp import memory_server


def talk(server, *calls):
    """The tools on offer, and then the result of each call."""

    async def run():
        async with Client(server) as client:
            tools = (await client.list_tools()).tools
            return [tools, *[await client.call_tool(name, given) for name, given in calls]]

    return asyncio.run(run())


def value(result):
    assert not result.is_error, result.content
    return result.structured_content["result"]


@pytest.fixture
def call(engine, user):
    server = memory_server(engine, user, collection=user, allow_changes=True)
    return lambda name, **arguments: talk(server, (name, arguments))[1]


def test_over_stdio_a_field_made_internal_later_stays_hidden(tmp_path):
    with Engine.open(tmp_path) as engine:
        engine.facts.sync("ana", {"risk": "chargeback", "city": "Leeds"})
        engine.facts.add("city", "Oslo", user="bo")
    (tmp_path / "contextmode.toml").write_text("[fields.risk]\ninternal = true\n")
    arguments = [*COMMAND[1:], "mcp", "--user", "ana", "--data", str(tmp_path)]
    tools, _, profile, recalled, forgot = talk(
        StdioServerParameters(command=COMMAND[0], args=arguments, env=dict(os.environ)),
        ("remember", {"value": "她养了一只猫", "user": "bo"}),
        ("profile", {"user": "bo"}),
        ("recall", {"query": "risk chargeback city 猫"}),
        ("forget", {"key": "city"}),
    )
    assert {tool.name for tool in tools} == {"remember", "recall", "profile", "search_documents"}
    assert {fact["value"] for fact in value(profile)} == {"Leeds", "她养了一只猫"}
    assert {hit["text"] for hit in value(recalled)} == {"city: Leeds", "她养了一只猫"}
    assert forgot.is_error


def test_standard_output_holds_only_the_protocol(tmp_path):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
    hello["clientInfo"] = {"name": "test", "version": "1"}
    request = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}
    command = [*COMMAND, "mcp", "--user", "ana", "--data", str(tmp_path / "new")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as run:
        print(json.dumps(request), file=run.stdin, flush=True)
        assert json.loads(run.stdout.readline())["result"]["serverInfo"]["name"] == "contextmode"
        assert run.communicate(timeout=60)[0] == ""
    assert run.returncode == 0


def test_what_the_model_remembers_is_inferred_and_yields(engine, user, call):
    engine.facts.add("city", "Leeds", user=user)
    call("remember", key="city", value="Paris")
    call("remember", value="Likes rowing.")
    facts = {(f["key"], f["value"], f["inferred"]) for f in value(call("profile"))}
    assert facts == {("city", "Leeds", False), ("note", "Likes rowing.", True)}


def test_documents_are_the_shared_and_own_ones_past_any_memory(engine, user, chat, call):
    chat.extend([{"role": "user", "content": f"refund policy {n}"} for n in range(30)])
    for id, owner in ("shared", None), ("own", user), ("other", f"not-{user}"):
        engine.documents.add_text(f"A refund is {id}.", id=id, collection=user, user=owner)
    found = value(call("search_documents", query="refund policy", limit=3))
    assert {hit["document"] for hit in found} == {"shared", "own"}


def test_a_long_turn_is_cut(chat, call):
    chat.add("user", "kettle " * 5000)
    assert len(value(call("recall", query="kettle"))[0]["text"]) < 4100


def test_resolve_and_forget(engine, user, call):
    engine.facts.sync(user, {"membership": "silver"})
    engine.facts.note("Likes rowing.", user=user)
    call("resolve", key="membership", value="gold")
    assert "not erased" in value(call("forget", key="note", value="Likes rowing."))
    assert engine.profile(user).values == {"membership": ["gold"]}


@pytest.mark.parametrize(
    ("tool", "arguments", "message"),
    [
        ("remember", {"key": "contact_channel", "value": "pigeon"}, "must be one of"),
        ("remember", {"key": "risk", "value": "low"}, "cannot be changed"),
        ("resolve", {"key": "risk", "value": "low"}, "cannot be changed"),
        ("forget", {"key": "risk"}, "cannot be changed"),
        ("forget", {"key": "city"}, "no fact 'city'"),
        ("forget", {"key": "note"}, "give the text"),
    ],
)
def test_errors_reach_the_caller(call, tool, arguments, message):
    result = call(tool, **arguments)
    assert result.is_error and message in result.content[0].text


def test_a_faulty_user_is_refused_at_the_start(engine):
    with pytest.raises(InvalidInputError, match="user"):
        memory_server(engine, "")
