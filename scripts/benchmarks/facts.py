"""Credibility, updates and conflicts, with no language model."""

from statistics import mean

from benchmarks import data
from benchmarks.report import header, milliseconds, p50, row
from contextmode import Policy

CLAIMS = 100_000


def run():
    header("Measure", "Result")
    row(
        "claims-weather, every tenth resolved", _claims(data.rows("facts/claims-weather"), every=10)
    )
    (updates,) = data.rows("facts/updates")
    for as_notes in (True, False):
        for times in (1, 5):
            kind = "notes" if as_notes else "turns"
            row(f"updates as {kind}, {times}x the statements", _updates(updates, as_notes, times))
    row(
        "conflicts: noticed / false notices",
        "{:.3f} / {:.3f}".format(*_conflicts(data.rows("facts/conflicts"))),
    )
    row(f"facts.get with {CLAIMS:,} claims, against context()", _get_against_context())


def _claims(items, every):
    """Scored on the items that were not resolved."""

    def number_or_text(value):
        try:
            return float(value)
        except ValueError:
            return value.casefold()

    with data.engine_with() as engine:
        for item in items:
            for claim in item["claims"]:
                engine.facts.add(
                    item["key"], claim["value"], subject=item["subject"], source=claim["source"]
                )
        for item in items[::every]:
            engine.facts.resolve(item["key"], item["truth"], subject=item["subject"])
        return float(
            mean(
                number_or_text(engine.facts.get(item["key"], subject=item["subject"]).value)
                == number_or_text(item["truth"])
                for place, item in enumerate(items)
                if place % every
            )
        )


def _updates(history, as_notes, times):
    """The extra statements are sentences of XQuAD and SciFact, spread among the real ones."""
    padding = (
        sentence
        for name in ("xquad-en", "scifact")
        for document in data.rows(f"passages/{name}.documents")
        for sentence in document["text"].split(". ")
        if 20 < len(sentence) < 200
    )
    with data.engine_with() as engine:
        chat = engine.session("statements", user="reader")
        for statement in history["statements"]:
            for text in (statement, *(next(padding) for _ in range(times - 1))):
                engine.facts.note(text, user="reader") if as_notes else chat.add("user", text)
        engine.settle()
        return float(
            mean(
                any(
                    answer in engine.search(question["text"], user="reader")[0].text
                    for answer in question["answers"]
                )
                for question in history["questions"]
            )
        )


def _conflicts(cases):
    noticed = {True: [], False: []}
    with data.engine_with() as engine:
        for case in cases:
            id, source = case["id"], case["other_source"]
            engine.documents.add_text(case["document"], id="document", collection=id)
            if source == "user":
                engine.session(f"{id}/earlier", user=id).add("user", case["other"])
            else:
                engine.documents.add_text(case["other"], id="other", collection=id, source=source)
            engine.settle()
            chat = engine.session(id, user=id, policy=Policy(collections=[id]))
            noticed[case["conflict"]].append(bool(chat.context(case["query"]).conflicts))
    return mean(noticed[True]), mean(noticed[False])


def _get_against_context():
    history = data.rows("recall/locomo")[0]
    with data.engine_with([history]) as engine:
        for number in range(CLAIMS):
            about = {"subject": f"item-{number // 20}", "source": f"source-{number % 5}"}
            engine.facts.add(f"key-{number // 5 % 4}", number % 3, **about)
        engine.settle()
        chat = engine.session("new", user=history["id"])
        contexts = milliseconds(
            chat.context, [question["text"] for question in history["questions"]]
        )
        gets = milliseconds(
            lambda n: engine.facts.get("key-1", subject=f"item-{n}"), range(0, 5000, 10)
        )
    return f"{p50(gets):.2f} ms / {p50(contexts):.2f} ms = {p50(gets) / p50(contexts):.2f}"
