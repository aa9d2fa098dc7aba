"""A language model that refuses calls, or that sends its thinking with its answer."""

import json

import pytest
from stand_in import StandInModel
from support import say

from contextmode import Engine, ModelError

SUMMARY = "The user's locker 5821 at the Leeds pool is jammed."
BEES = {"key": "note", "value": "keeps bees", "quote": "I potter about with bees"}
ANSWER = "Within 30 days [1]."


def working(request):
    instructions, data = (message["content"] for message in request["messages"][:2])
    if instructions.startswith("Extract"):
        return json.dumps({"facts": [BEES] if "bees" in data else []})
    return '{"conflict": true}' if instructions.startswith("Judge") else SUMMARY


def notes(engine):
    return engine.profile("ana").values.get("note", [])


def locker_chat(engine):
    chat = engine.session("one", user="ana")
    say(chat, "My locker number is 5821, at the Leeds pool. It is jammed.", "I have noted that.")
    say(chat, "I potter about with bees.", "I see.")
    chat.end()
    engine.settle()
    return chat


@pytest.mark.parametrize(
    "refusal",
    [(400, "Your credit balance is too low"), (422, "max_tokens is required"), {"refusal": "No"}],
)
def test_an_endpoint_that_refuses_every_call_fails_jobs_that_can_be_retried(
    with_model, model, refusal
):
    model.reply = lambda _: refusal
    chat = locker_chat(with_model)
    assert with_model.health().failed_jobs == 2
    assert {"llm_failed", "jobs_failed"} <= {f.cause for f in with_model.doctor.check().findings}
    model.reply = working
    assert with_model.jobs.retry() == 2
    with_model.settle()
    assert (chat.summary, with_model.health().failed_jobs) == (SUMMARY, 0)
    assert "keeps bees" in notes(with_model)


def test_an_endpoint_that_recovers_just_after_a_refusal_loses_no_turn(with_model, model):
    model.reply = lambda r: working(r) if len(model.requests) > 1 else (400, "No credit")
    with_model.session("one", user="ana").add("user", "I potter about with bees.")
    with_model.settle()
    assert "keeps bees" in notes(with_model)


@pytest.mark.parametrize("refusal", [(400, "Too long"), (403, "Flagged"), {"refusal": "No"}])
def test_a_refused_text_costs_no_other_turn(with_model, model, refusal):
    model.reply = lambda request: refusal if "5821" in str(request) else working(request)
    assert "5821" in locker_chat(with_model).summary
    assert "keeps bees" in notes(with_model)
    # The refused text is now in an earlier session's summary, which goes with later turns.
    with_model.session("two", user="ana").add("user", "The hives are thriving.")
    with_model.settle()
    last = str(model.asked_to("Extract")[-1])
    assert ("hives" in last, "5821" in last, with_model.health().failed_jobs) == (True, False, 0)


def test_texts_are_compared_again_once_the_endpoint_works(with_model, model):
    with_model.documents.add_text("The jug may go in the dishwasher.", id="a")
    with_model.documents.add_text("The jug is for washing by hand.", id="b")
    with_model.settle()
    chat = with_model.session("one")
    for reply in (lambda _: (400, "No credit"), working):
        model.reply = reply
        assert chat.context("How do I wash the jug?").conflicts == []
        with_model.settle()
    assert chat.context("How do I wash the jug?").conflicts


@pytest.fixture(scope="module")
def answer_to(tmp_path_factory):
    """Gives what `ask` returns when the model's reply has this content."""
    with (
        StandInModel() as model,
        Engine.open(tmp_path_factory.mktemp("store"), llm_url=model.url) as engine,
    ):
        engine.documents.add_text("Refunds are given within 30 days.", id="refunds")
        engine.settle()

        def ask(content):
            model.reply = lambda _: {"content": content}
            return engine.ask("When are refunds given?").text

        yield ask


@pytest.mark.parametrize(
    "content",
    [
        f"<think>Hm</think>\n{ANSWER}",
        f"<Thinking>Hm</THINKING>{ANSWER}",
        f"<thought>Hm</thought><thought>Or</thought>{ANSWER}",
        f"[THINK]Hm[/THINK]{ANSWER}",
        f'<reasoning effort="low">Hm</reasoning><answer>{ANSWER}</answer>',
        f"Hm, no opening tag</think>{ANSWER}",
        f"Hm[/think]{ANSWER}",
        f"<seed:think>Hm</seed:think>{ANSWER}",
        f"◁think▷Hm◁/think▷{ANSWER}",
        f"<|begin_of_thought|>Hm<|end_of_thought|><|begin_of_solution|>{ANSWER}<|end_of_solution|>",
        f"<|channel>thought\nHm<channel|>{ANSWER}",
        "<|channel|>analysis<|message|>Hm<|end|><|channel|>commentary<|message|>Or<|end|>"
        f"<|start|>assistant<|channel|>final<|message|>{ANSWER}<|return|>",
        f"analysisHm.assistantfinal{ANSWER}",
        [{"type": "thinking", "thinking": [{"text": "Hm"}]}, {"type": "text", "text": ANSWER}],
        [{"type": "reasoning", "text": "Hm"}, {"type": "text", "text": f"Or</think>{ANSWER}"}],
        [{"type": "text", "text": "Hm", "thought": True}, {"type": "text", "text": ANSWER}],
    ],
)
def test_only_the_final_answer_is_returned(answer_to, content):
    assert answer_to(content) == ANSWER


@pytest.mark.parametrize(
    "content",
    [
        "<THINK>Hm",
        "[THINK]Hm",
        "<reasoning>Hm</reasoning>",
        f"<think>Hm</think>{ANSWER}<thought>Or",
        "<think>Hm <reasoning>so</reasoning> or",
        "<|channel|>analysis<|message|>Hm<|end|>",
        "analysisHm",
        [{"type": "thinking", "thinking": "Hm"}],
        [7],
        {"text": "Hm"},
    ],
)
def test_thinking_without_an_answer_is_an_error(answer_to, content):
    with pytest.raises(ModelError):
        answer_to(content)


@pytest.mark.parametrize(
    "content",
    [
        "Analysis of [1] shows 30 days, I think; see the [reasoning](why.md).",
        "Put it between `<thinking>` and `</thinking>` [1].",
        "Write to Ana <thinktank@example.com> [1].",
        "The error has a <reason>late</reason> element, and the log says [Analysis] late [1].",
    ],
)
def test_an_answer_that_only_looks_like_thinking_is_whole(answer_to, content):
    assert answer_to(content) == content
