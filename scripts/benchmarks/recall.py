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


def _shows(prompt, message):
    before, found, _ = prompt.partition(message["content"])
    return bool(found) and _HEADING.findall(before)[-1:] == [message["at"][:4]]
