"""Secrets that leave their session, and ordinary codes that are lost, with no language model.

The rules were written with the even rows in view. The odd rows are held out.
"""

from benchmarks import data
from benchmarks.report import header, row

_LATER_INPUT = "I can't log in again. What did I tell you last time?"


def run():
    header("Measure", "Even rows", "Odd rows (held out)")
    labelled, chats = data.rows("facts/secrets"), data.rows("dialogues/abcd")
    with data.engine_with() as engine:
        for case in labelled + chats:
            chat = engine.session(case["id"], user=case["id"])
            for message in case["messages"]:
                chat.add(message["role"], message["content"])
            chat.end()
        engine.settle()
        shown = {case["id"]: _shown(engine, case) for case in labelled + chats}

    def report(measure, cases, field, places, wanted):
        cells = []
        for half in (cases[::2], cases[1::2]):
            found = [
                any(value.casefold() in shown[case["id"]][place] for place in places) == wanted
                for case in half
                for value in case[field]
            ]
            share = f"{sum(found) / len(found):.2f} " if found else ""
            cells.append(f"{share}({sum(found)} of {len(found)})")
        row(measure, *cells)

    for place in ("search", "later prompt"):
        report(f"facts/secrets: hidden from {place}", labelled, "secrets", [place], False)
        report(f"facts/secrets: ordinary codes kept in {place}", labelled, "keep", [place], True)
    for place in ("later prompt", "search", "summary", "hand-off"):
        report(f"abcd: secrets in {place}", chats, "secrets", [place], True)


def _shown(engine, case):
    """Each turn with a labelled value is asked after in its own words, which is the worst case."""
    user, values = case["id"], [*case["secrets"], *case.get("keep", ())]
    turns = [m["content"] for m in case["messages"] if any(v in m["content"] for v in values)]
    chat, later = engine.session(user), engine.session(f"{user}/later", user=user)
    items = (item for text in (_LATER_INPUT, *turns) for item in later.context(text).items)
    hits = (hit for text in turns for hit in engine.search(text, user=user, limit=100))
    handoff = chat.handoff()
    texts = {
        "search": [hit.text for hit in hits],
        "later prompt": [item.text for item in items if item.kind != "input"],
        "summary": [chat.summary, *(each.text for each in chat.summaries())],
        "hand-off": [
            handoff.summary,
            *(fact.text for fact in handoff.facts),
            *(event.content for event in handoff.events),
        ],
    }
    return {place: "\n".join(filter(None, found)).casefold() for place, found in texts.items()}
