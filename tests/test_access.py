import json
import os
import re

import httpx
import openai
import pytest
from support import run_cli, say, serving

from contextmode import AccessError, Client, Engine, RateLimitError

# Both tenants use the same ids, and only the first has stored the secret under them.
SECRET = "heron-4471"
NAMES = dict.fromkeys(("id", "session"), "ticket") | {"user": "ana", "name": "team", "key": "city"}
NAMES |= dict.fromkeys(("run", "event"), "e1") | {"collection": "default", "subject": "order:7001"}
FIELDS = NAMES | dict.fromkeys(("query", "input", "question", "expect", "text"), "heron locker")
FIELDS |= {"events": [], "value": "Oslo", "values": {}, "tool": "find", "folder": "/", "keep": []}
FIELDS |= {"messages": [{"role": "user", "content": "Hello", "id": "a" * 32}], "edits": True}


def create_key(folder, *options):
    return json.loads(run_cli("keys", "create", "--data", folder, "--json", *options).stdout)["key"]


def bearer(key):
    return {"authorization": f"Bearer {key}"}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    with Engine.open(folder, tenant="one") as engine:
        chat = engine.session("ticket", user="ana", group="team")
        say(chat, f"My locker is {SECRET}.", "Noted.")
        chat.tools.record("find", {"locker": SECRET}, SECRET, id="e1")
        chat.context("The locker?")
        chat.end()
        engine.session(SECRET, user=SECRET).add("user", "Hello")
        engine.group("team").set("city", SECRET)
        engine.documents.add_text(f"The locker is {SECRET}.", id="ticket", title=SECRET)
        engine.documents.add_text("Hello", id=SECRET, collection=SECRET)
        for whose in ({"user": "ana"}, {"subject": "order:7001"}):
            engine.facts.add("city", SECRET, source=SECRET, **whose)
            engine.facts.add("city", "Graz", source="staff", **whose)
        engine.facts.resolve("city", SECRET, subject="order:7001")
        engine.settle()
        keys = {
            "one": engine.keys.create("one").secret,
            "two": engine.keys.create("two").secret,
            "reader": engine.keys.create("one", read_only=True).secret,
            "slow": engine.keys.create("two", rate_per_minute=3).secret,
        }
    with serving(folder) as (_, http):
        yield folder, http, keys


def every_request(http, key):
    """One for each route in the schema, with all the ids that it takes; erasures last."""
    schema = http.get("/schema/openapi.json", headers=bearer(key)).json()
    for verb in ("get", "post", "put", "patch", "delete"):
        for path, operations in schema["paths"].items():
            if operation := operations.get(verb):
                url = re.sub(r"\{(\w+)\}", lambda part: NAMES.get(part[1], "e1"), path)
                names = [p["name"] for p in operation.get("parameters", ()) if p["in"] == "query"]
                content = operation.get("requestBody", {}).get("content", {})
                shape = content.get("application/json", {}).get("schema", {}).get("$ref", "")
                names += (
                    schema["components"]["schemas"]
                    .get(shape.split("/")[-1], {})
                    .get("properties", ())
                )
                for left_out in ({"subject"}, {"user", "session"}):
                    given = {n: FIELDS[n] for n in names if n in FIELDS and n not in left_out}
                    yield http.build_request(verb, url, **{"json" if content else "params": given})


def walk(http, key, requests):
    answers = {}
    for request in requests:
        request.headers.update(bearer(key) if key else {})
        answers.setdefault(f"{request.method} {request.url.path}", []).append(http.send(request))
    return answers


def all_that_is_read(http, key):
    paths = ("sessions/ticket/events", "sessions", "facts/history?user=ana", "groups/team")
    paths += ("documents", "sources", "facts/history?subject=order:7001", "sessions/ticket/policy")
    return [http.get(f"/v1/{path}", headers=bearer(key)).json() for path in paths]


def test_no_route_shows_or_changes_another_tenants_data(served):
    _, http, keys = served
    before = all_that_is_read(http, keys["one"])
    own = walk(http, keys["reader"], every_request(http, keys["one"]))
    showing = {route for route, answers in own.items() if any(SECRET in a.text for a in answers)}
    assert len(showing) >= 15  # or the walk would prove nothing
    for route, answers in walk(http, keys["two"], every_request(http, keys["one"])).items():
        assert not any(SECRET in answer.text for answer in answers), route
        faults = (401, 500) if route == "POST /v1/reindex" else (401, 403, 500)  # no key may
        assert not any(answer.status_code in faults for answer in answers), route
    assert all_that_is_read(http, keys["one"]) == before  # nor has the read-only key changed it


@pytest.mark.parametrize("key", [None, "cm_000000000000_unknown"])
def test_every_route_but_health_wants_a_key(served, key):
    _, http, keys = served
    unlisted = [
        http.build_request("GET", p) for p in ("/schema", "/schema/openapi.json", "/metrics")
    ]
    answers = walk(http, key, [*every_request(http, keys["one"]), *unlisted])
    assert {route for route, each in answers.items() if each[0].status_code != 401} == {
        "GET /healthz"
    }
    assert answers["GET /v1/sessions"][0].headers["www-authenticate"] == "Bearer"


def test_a_read_only_key_gets_prompts_and_opens_no_session(served):
    _, http, keys = served
    with Client(str(http.base_url), key=keys["reader"]) as client:
        chat = client.session("never-stored", user="ana", defer=True)
        assert SECRET in chat.context("Which locker is mine?").text
        with pytest.raises(AccessError, match="read-only"):
            chat.add("user", "Hello")
        assert "never-stored" not in [each.id for each in client.sessions()]


def test_a_key_is_held_to_its_rate(served):
    _, http, keys = served
    answers = [http.get("/v1/sessions", headers=bearer(keys["slow"])) for _ in range(4)]
    assert [answer.status_code for answer in answers] == [200, 200, 200, 429]
    assert 0 < int(answers[-1].headers["retry-after"]) <= 20
    with Client(str(http.base_url), key=keys["slow"]) as client, pytest.raises(RateLimitError):
        client.sessions()
    assert http.get("/v1/sessions", headers=bearer(keys["two"])).status_code == 200


def test_the_proxy_refuses_in_openais_shape(served):
    _, http, _ = served
    client = openai.OpenAI(base_url=f"{http.base_url}/v1", api_key="wrong")
    with pytest.raises(openai.AuthenticationError, match="unknown or revoked"):
        client.chat.completions.create(model="small", messages=[])


def test_commands_through_a_server_act_for_their_keys_tenant_alone(served):
    folder, _, keys = served

    def search(**variables):
        return run_cli(
            "search", "locker", "-u", "ana", "--data", folder, env=os.environ | variables
        )

    assert "set CONTEXTMODE_KEY" in search().stderr
    assert SECRET in search(CONTEXTMODE_KEY=keys["one"]).stdout
    assert (
        "would act for 'one'"
        in search(CONTEXTMODE_KEY=keys["one"], CONTEXTMODE_TENANT="two").stderr
    )


def test_keys_count_at_once_and_revoking_the_last_opens_nothing(tmp_path):
    with serving(tmp_path) as (_, http):
        elsewhere = {"host": "memory.example"}
        assert http.get("/v1/sessions").status_code == 200
        assert http.get("/healthz", headers=elsewhere).status_code == 403
        key = create_key(tmp_path, "--tenant", "acme", "--name", "web")
        assert http.get("/healthz", headers=elsewhere).status_code == 200
        assert http.get("/v1/sessions").status_code == 401
        assert http.get("/v1/access", headers=bearer(key) | elsewhere).json()["tenant"] == "acme"
        listed = run_cli("keys", "list", "--data", tmp_path).stdout
        assert "acme  read-write" in listed
        assert "revoked" in run_cli("keys", "revoke", listed.split()[0], "--data", tmp_path).stdout
        assert http.get("/v1/sessions", headers=bearer(key)).status_code == 401
        assert http.get("/v1/sessions").status_code == 401
    assert not [
        f for f in tmp_path.rglob("*") if f.is_file() and key[-48:].encode() in f.read_bytes()
    ]


def test_other_addresses_are_served_only_with_a_key(tmp_path):
    refused = run_cli("serve", "--host", "0.0.0.0", "--data", tmp_path / "new")
    assert "keys create" in refused.stderr
    assert not (tmp_path / "new").exists()
    key = create_key(tmp_path / "new", "--tenant", "acme")
    with serving(tmp_path / "new", "--host", "0.0.0.0") as (_, http):
        url = f"http://127.0.0.1:{http.base_url.port}/v1/sessions"
        assert httpx.get(url, headers=bearer(key), trust_env=False).status_code == 200
