from urllib.parse import quote

import pytest
from servers import new_store
from support import count_request, serving, tool_call, variables

from contextmode import Engine

HELLO = {"role": "user", "content": "Hello"}


@pytest.fixture(scope="module", params=["embedded", "servers"])
def client(request, client, tmp_path_factory):
    if request.param == "embedded":
        yield client
        return
    with serving(tmp_path_factory.mktemp("http"), **variables(new_store(request))) as (_, http):
        yield http


def assert_problem(response, status, named):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    assert named in response.json()["detail"]


def test_events_go_in_and_prompts_come_out(client, user):
    events = [
        {
            "role": "user",
            "content": "My order A-1042 arrived broken.",
            "at": "2024-05-02",
            "id": "m1",
        },
        {"role": "assistant", "content": None, "tool_calls": [tool_call("c1")]},
    ]
    added = client.post(f"/v1/sessions/{user}-1/events", json={"user": user, "events": events})
    assert added.status_code == 201
    assert added.json()["events"][0]["at"] == "2024-05-02T00:00:00Z"
    body = {"user": user, "input": "Which order?", "max_tokens": 200, "policy": {"system": "Hi."}}
    context = client.post(f"/v1/sessions/{user}-2/context", json=body).json()
    assert "A-1042" in context["text"]
    assert context["tokens"] == count_request(context["messages"]) <= context["budget"] == 200
    hit = client.post("/v1/search", json={"query": "broken", "user": user}).json()["hits"][0]
    assert (hit["id"], hit["session"], hit["document"]) == ("m1", f"{user}-1", None)


def test_events_are_paged(client, user):
    path = f"/v1/sessions/{user}/events"
    client.post(path, json={"events": [HELLO | {"id": str(number)} for number in range(4)]})
    first = client.get(path, params={"limit": 2}).json()
    second = client.get(path, params={"limit": 2, "next": first["next"]}).json()
    assert [event["id"] for event in first["events"] + second["events"]] == list("0123")
    assert second["next"] is None


@pytest.mark.parametrize("id", ["a/b", "a%2Fb", "工单 7?#", "a//b/"])
def test_any_id_fits_in_the_path(client, user, id):
    path = f"/v1/sessions/{quote(id, safe='')}"
    client.post(f"{path}/events", json={"events": [HELLO]})
    assert client.post(f"{path}/identify", json={"user": user}).json()["id"] == id
    assert client.post(f"{path}/end").status_code == 200
    assert (
        client.post("/v1/search", json={"query": "hello", "user": user}).json()["hits"][0][
            "session"
        ]
        == id
    )


def test_a_nul_and_half_an_emoji_are_replaced(client, user):
    body = (
        rb'{"events": [{"role": "user", "content": "a\u0000\ud83d", "metadata": {"k": "\ud83d"}}]}'
    )
    (event,) = client.post(f"/v1/sessions/{user}/events", content=body).json()["events"]
    assert (event["content"], event["metadata"]) == ("a\ufffd\ufffd", {"k": "\ufffd"})


@pytest.mark.parametrize(
    ("route", "body", "status", "named"),
    [
        ("events", {"events": [HELLO, {"role": "robot", "content": "x"}]}, 400, "events[1].role"),
        ("events", {"events": [HELLO | {"at": "noon"}]}, 400, "events[0].at"),
        ("events", {"events": [HELLO], "usr": "x"}, 400, "usr"),
        ("events", {"events": [HELLO], "policy": {"windo": 1}}, 400, "windo"),
        ("events", {"events": [HELLO], "policy": "absent"}, 400, "policy"),
        ("events", {"events": [HELLO | {"content": "x" * 1_100_000}]}, 413, "1 MB"),
        ("events", {}, 400, "events"),
        ("events", [], 400, "should be"),
        ("context", {"policy": {"tokenizer": "/any/tokenizer.json"}}, 400, "server's own"),
        ("context", {"max_tokens": -1}, 400, "max_tokens"),
        ("context", {"input": 7}, 400, "input"),
        ("end", None, 404, "no session"),
    ],
)
def test_bad_requests_name_their_fault_and_store_nothing(client, user, route, body, status, named):
    assert_problem(client.post(f"/v1/sessions/{user}/{route}", json=body), status, named)
    assert client.get(f"/v1/sessions/{user}/events").status_code == 404


def test_other_faults_are_problems_too(client, user):
    path = f"/v1/sessions/{user}"
    client.post(f"{path}/events", json={"user": user, "events": [HELLO]})
    assert_problem(client.post(f"{path}/context", json={"user": "other"}), 409, "user")
    assert_problem(
        client.post(f"{path}/context", json={"input": "Hi", "max_tokens": 3}), 400, "max_tokens"
    )
    assert_problem(client.post(f"{path}/events", content=b"{"), 400, "not JSON")
    assert_problem(client.post(f"{path}/events"), 400, "body")
    assert_problem(client.post(f"{path}/events", content=b"[" * 100_000), 413, "nested")
    assert_problem(client.post(f"{path}/events", content=b" " * 34_000_000), 413, "32 MB")
    assert_problem(client.get(f"{path}/events?limit=many"), 400, "limit")
    assert_problem(client.get("/absent"), 404, "Not Found")


def test_a_refused_request_gives_a_session_no_owner_and_no_policy(client, user):
    path = f"/v1/sessions/{user}"
    asked = {"user": user, "policy": {"system": "Refused."}}
    too_small = asked | {"input": "Hi", "max_tokens": 2}
    assert client.post(f"{path}/context", json=too_small).status_code == 400
    assert client.get(path).status_code == 404
    client.post(f"{path}/events", json={"events": [HELLO | {"id": "1"}]})
    clash = asked | {"events": [HELLO | {"id": "1", "content": "Other"}]}
    assert client.post(f"{path}/events", json=clash).status_code == 409
    assert client.post(f"{path}/context", json=too_small).status_code == 400
    assert client.get(path).json()["user"] is None
    assert client.post(f"{path}/context", json={}).json()["messages"] == [HELLO]


def test_web_pages_cannot_reach_it(client):
    assert_problem(client.get("/healthz", headers={"Host": "shop.example"}), 403, "Host")
    assert_problem(client.get("/healthz", headers={"Origin": "http://shop.example"}), 403, "Origin")


def test_health_and_the_schema(client):
    assert client.get("/healthz").json()["failed_jobs"] == 0
    schema = client.get("/schema").json()
    assert schema == client.get("/schema/openapi.json").json()
    assert "requestBody" in schema["paths"]["/v1/sessions/{id}/context"]["post"]
    assert "problem+json" in str(schema["paths"]["/v1/search"]["post"]["responses"]["default"])


def test_sigterm_closes_the_store_cleanly(tmp_path):
    with serving(tmp_path) as (process, client):
        client.post("/v1/sessions/one/events", json={"events": [HELLO]})
        process.terminate()
        assert process.wait(60) == 0
    with Engine.open(tmp_path) as engine:
        assert len(engine.session("one").events()) == 1


def test_a_flood_of_values_or_fields_is_refused(client):
    path = "/v1/sessions/flood/events"
    flood = HELLO | {"metadata": {"numbers": [0] * 600_000}}
    assert_problem(client.post(path, json={"events": [flood]}), 413, "500,000 JSON values")
    assert_problem(client.post(path, json=dict.fromkeys(map(str, range(5000)))), 413, "200 fields")
