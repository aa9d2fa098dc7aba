"""What is particular to the client. The `engine` fixture runs the other tests on it too."""

import asyncio
import inspect
import subprocess
import sys

import pytest
from support import run_cli, serving

from contextmode import Async, Client, Engine, InvalidInputError, Policy, UnavailableError


def test_it_has_every_call_of_the_engine(library, client):
    def calls(thing):
        return {name for name, _ in inspect.getmembers(type(thing)) if not name.startswith("_")}

    with Client(str(client.base_url)) as remote:
        for part in (
            lambda each: each,
            lambda each: each.facts,
            lambda each: each.documents,
            lambda each: each.group("one"),
            lambda each: each.session("one", defer=True),
            lambda each: each.session("one", defer=True).tools,
        ):
            missing = calls(part(library)) - set(dir(part(remote))) - {"open", "for_tenant"}
            assert missing == set()


@pytest.mark.parametrize("id", [".", "..", "a/../b", "100%", "工单 #7?"])
def test_any_id_names_its_own_session(engine, user, id):
    engine.session(id).add("user", user)
    assert (engine.session(id).events()[-1].content, engine.session(id).info().id) == (user, id)


def test_importing_it_loads_no_model_and_no_chroma():
    program = "import sys; from contextmode import Client; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "contextmode.client.client" in loaded
    assert loaded.isdisjoint({"chromadb", "onnxruntime", "torch", "tokenizers"})


def test_faults_of_its_own_are_named(tmp_path):
    with pytest.raises(InvalidInputError, match="url"):
        Client("localhost:8000")
    with serving(tmp_path) as (process, http), Client(str(http.base_url)) as remote:
        with pytest.raises(InvalidInputError, match="policy.*function"):
            remote.session("one", policy=Policy(tokenizer=len))
        process.terminate()
        process.wait(60)
        with pytest.raises(UnavailableError, match="no answer"):
            remote.health()


def test_calls_can_be_awaited(engine, user):
    async def converse():
        chat = await Async(engine).session(user, user=user)
        await asyncio.gather(*(chat.add("user", f"Order A-100{n} is late.") for n in range(3)))
        await Async(engine).facts.add("city", "Oslo", user=user)
        await chat.end()
        return chat.id, len(await chat.events()), "A-100" in await chat.summary

    assert asyncio.run(converse()) == (user, 3, True)


def test_commands_go_through_the_server_that_owns_the_folder(tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs" / "faq.md").write_text("Refunds take 30 days.")
    with serving(tmp_path / "data") as (_, http):
        assert run_cli("add", "Hello", "-s", "one", "--data", "data", cwd=tmp_path).returncode == 0
        assert run_cli("ingest", "docs", "--data", "data", cwd=tmp_path).stdout == "1 added\n"
        assert http.get("/v1/sessions/one").json()["events"] == 1
    with Engine.open(tmp_path / "data") as engine:
        assert engine.search("refunds")[0].text == "Refunds take 30 days."
