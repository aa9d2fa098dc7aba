"""/metrics, as Prometheus's own parser reads it."""

import time
from concurrent.futures import ThreadPoolExecutor

from prometheus_client.parser import text_string_to_metric_families
from support import chatter, count, say, serving, variables

from contextmode import Engine, Policy


def samples(text):
    return {
        (sample.name.removeprefix("contextmode_"), *sorted(sample.labels.values())): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def test_prompts_are_measured_for_their_own_engine_and_tenant(tmp_path, library):
    with Engine.open(tmp_path, tenant="heron-shop") as engine:
        before = samples(engine.inspection.metrics())
        assert before["context_tokens_count",] == before["compressions_total",] == 0
        chat = engine.session("heron-chat", user="heron", policy=Policy(mode="summary"))
        say(chat, "My locker is number 5821.", "Noted.", *chatter(20))
        engine.session("ended").end()
        engine.settle()
        roomy, tight = (chat.context("Hello", max_tokens=tokens) for tokens in (4000, 60))
        library.for_tenant("heron-shop").session("elsewhere").context("Hello")
        engine.for_tenant("other").session("theirs").context("Hello")
        text = engine.inspection.metrics()
    found = samples(text)
    assert "heron" not in text
    assert found["context_tokens_count",] == found["context_seconds_count",] == 2
    assert found["context_tokens_sum",] == roomy.tokens + tight.tokens
    assert found["context_tokens_bucket", "125.0"] == 1
    over = [i for i in tight.omitted if i.slot == "recent" and i.reason.startswith("over budget")]
    assert found["omissions_total", "over_budget", "recent"] == len(over) > 0
    assert (found["active_sessions",], found["job_backlog",], found["job_failures",]) == (1, 0, 0)


def test_summaries_are_counted_when_they_are_made_and_not_when_they_are_used(tmp_path):
    def measured(engine):
        found = samples(engine.inspection.metrics())
        assert found["compressions_total",] == found["summary_tokens_count",]
        return found["compressions_total",], found["summary_tokens_sum",]

    with Engine.open(tmp_path) as engine:
        chat = engine.session("chat", policy=Policy(mode="summary"))
        say(chat, "My locker is number 5821.", "Noted.", *chatter(20))
        engine.settle()
        first = count(chat.summary)
        assert measured(engine) == (1, first)
        for _ in range(3):
            assert "summary" in {item.slot for item in chat.context("Hello").items}
        assert measured(engine) == (1, first)
        chat.end()
        assert measured(engine) == (2, first + count(chat.summary))
        assert measured(engine.for_tenant("other")) == (0, 0)


def test_a_failing_job_is_counted(with_model):
    say(with_model.session("chat", user="ana"), "I keep bees in Porto.", "How nice.")
    with_model.settle()
    assert samples(with_model.inspection.metrics())["job_failures",] >= 1


def test_any_worker_answers_for_all(tmp_path, on_servers):
    anew = {"connection": "close"}  # so that requests spread over the workers
    with serving(tmp_path, "--workers", "2", **variables(on_servers)) as (_, http):

        def ask(number):
            path = f"/v1/sessions/{number % 4}/context"
            return http.post(path, json={"input": "Hello"}, headers=anew).json()["tokens"]

        def scrape(_):
            answer = http.get("/metrics", headers=anew)
            assert answer.headers["content-type"].startswith("text/plain; version=0.0.4")
            found = samples(answer.text)
            return found["context_tokens_count",], found["context_tokens_sum",]

        with ThreadPoolExecutor(8) as pool:
            tokens = sum(pool.map(ask, range(200)))
            for _ in range(50):  # a worker publishes its figures once a second
                if (seen := set(pool.map(scrape, range(16)))) == {(200, tokens)}:
                    break
                time.sleep(0.2)
        assert seen == {(200, tokens)}
        traffic = http.get("/v1/inspect/overview").json()["traffic"]
        assert sum(hour["prompts"] for hour in traffic) == 200

        said = [{"role": "user", "content": f"My locker is number 58{n}."} for n in range(20)]
        http.post("/v1/sessions/0/events", json={"events": said})
        http.post("/v1/sessions/0/end").raise_for_status()
        for _ in range(50):
            if made := samples(http.get("/metrics", headers=anew).text)["compressions_total",]:
                break
            time.sleep(0.2)
        assert made == 1
