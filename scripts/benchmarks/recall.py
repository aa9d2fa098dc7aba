"""The share of evidence turns that a new session's prompt holds, whole and under their year."""

import re
from statistics import mean

from benchmarks import data
from benchmarks.report import header, row

_HEADING = re.compile(r"^\[(\d{4})-\d\d-\d\d\]$", re.MULTILINE)


def run():
    header("Measure", "Budget", "Result")
    locomo, memorybank = data.rows("recall/locomo"), data.rows("recall/memorybank-zh")
    with data.engine_with(locomo) as engine:
        for budget in (500, 1000, 2000, 4000):
            row("LoCoMo recall", budget, recall(engine, locomo, budget))
        for kind in sorted({q["kind"] for history in locomo for q in history["questions"]}):
            row(f"LoCoMo recall, {kind}", 1000, recall(engine, _asking(locomo, kind), 1000))
        row("Budget used, XQuAD on LoCoMo", 2000, budget_used(engine, locomo, "en", 2000))
        row("Budget used, Chinese XQuAD on LoCoMo", 2000, budget_used(engine, locomo, "zh", 2000))
    with data.engine_with(memorybank) as engine:
        row("MemoryBank recall", 500, recall(engine, memorybank, 500))
        used = budget_used(engine, memorybank, "zh", 2000)
        row("Budget used, Chinese XQuAD on MemoryBank", 2000, used)
    prefeval = data.rows("recall/prefeval")
    with data.engine_with(prefeval) as engine:
        row("PrefEval recall", 400, recall(engine, prefeval, 400))
        row("Budget used, XQuAD on PrefEval", 2000, budget_used(engine, prefeval, "en", 2000))
    told = {language: _told_in_english(language) for language in ("en", "zh")}
    with data.engine_with(told["en"]) as engine:
        for language, histories in told.items():
            row(
                f"XQuAD as English chats, asked in {language}",
                1000,
                recall(engine, histories, 1000),
            )


def recall(engine, histories, budget):
    shares = []
    for history in histories:
        messages = {message["id"]: message for _, message in data.turns(history)}
        chat = engine.session(f"{history['id']}/new", user=history["id"])
        for question in history["questions"]:
            context = chat.context(question["text"], max_tokens=budget, at=question["at"])
            if context.tokens > budget or context.degraded:
                raise RuntimeError(f"{context.tokens} tokens, degraded: {context.degraded}")
            prompt = "\n".join(message["content"] for message in context.messages)
            shares.append(mean(_shows(prompt, messages[id]) for id in question["evidence"]))
    return float(mean(shares))


def budget_used(engine, histories, language, budget):
    chats = [engine.session(f"{history['id']}/new", user=history["id"]) for history in histories]
    return mean(
        chats[number % len(chats)].context(question["text"], max_tokens=budget).tokens / budget
        for number, question in enumerate(data.rows(f"passages/xquad-{language}.questions"))
    )


def _asking(histories, kind):
    return [h | {"questions": [q for q in h["questions"] if q["kind"] == kind]} for h in histories]


def _told_in_english(language):
    """XQuAD's English paragraphs as one user's turns, five to a session."""
    at, sessions = "2024-01-01", {}
    for number, each in enumerate(data.rows("passages/xquad-en.documents")):
        turn = {"id": each["id"], "role": "user", "content": " ".join(each["text"].split())}
        sessions.setdefault(number // 5, []).append(turn)
    asked = data.rows(f"passages/xquad-{language}.questions")
    history = {
        "id": "reader",
        "sessions": [{"id": id, "at": at, "messages": turns} for id, turns in sessions.items()],
        "questions": [{"text": q["text"], "at": at, "evidence": q["relevant"]} for q in asked],
    }
    return [history]


def _shows(prompt, message):
    before, found, _ = prompt.partition(message["content"])
    return bool(found) and _HEADING.findall(before)[-1:] == [message["at"][:4]]
