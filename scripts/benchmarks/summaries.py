"""What summaries keep, where topics change, and what a long or idle session costs."""

from statistics import mean

from benchmarks import data
from benchmarks.report import header, milliseconds, p50, row
from contextmode import Policy
from contextmode.retrieval.tokens import DEFAULT_ENCODING, counter_for

IDLE_SESSIONS = 10_000


def run():
    header("Measure", "Result")
    for name in ("sgd", "crosswoz"):
        kept, ratios = _values_kept(data.rows(f"dialogues/{name}"))
        row(f"{name}: the user's values in the summary", kept)
        row(
            f"{name}: its share of the tokens, mean / most",
            f"{mean(ratios):.3f} / {max(ratios):.3f}",
        )
    row("DialSeg711 Pk", _topic_error(data.rows("dialogues/topics")))
    for mode, ratio in _long_against_short():
        row(f"context() at 2,000 messages against 200, {mode}", f"{ratio:.2f}x")
    row(f"Cached bytes: start / {IDLE_SESSIONS:,} sessions / idle", " / ".join(_cached_bytes()))


def _values_kept(dialogues):
    count, kept, ratios = counter_for(DEFAULT_ENCODING).count, [], []
    with data.engine_with() as engine:
        for first in range(0, len(dialogues) - 2, 3):
            messages = [
                m for dialogue in dialogues[first : first + 3] for m in dialogue["messages"]
            ]
            chat = engine.session(str(first))
            chat.extend({"role": m["role"], "content": m["content"]} for m in messages)
            chat.end()
            stated = {v["value"] for m in messages if m["role"] == "user" for v in m["values"]}
            kept += [value in chat.summary for value in stated]
            ratios.append(count(chat.summary) / sum(count(m["content"]) for m in messages))
    return float(mean(kept)), ratios


def _topic_error(dialogues):
    with data.engine_with() as engine:
        for dialogue in dialogues:
            engine.session(dialogue["id"]).extend(
                {"role": ("user", "assistant")[place % 2], "content": text}
                for place, text in enumerate(dialogue["utterances"])
            )
        engine.settle()
        return mean(
            _pk(
                dialogue["segment_lengths"],
                [e.topic for e in engine.session(dialogue["id"]).events()],
            )
            for dialogue in dialogues
        )


def _pk(lengths, found):
    """Beeferman et al., 1999: how often a window of half a mean segment is judged wrongly."""
    true = [topic for topic, length in enumerate(lengths) for _ in range(length)]
    k = max(1, round(len(true) / len(lengths) / 2))
    return float(
        mean((true[i] == true[i + k]) != (found[i] == found[i + k]) for i in range(len(true) - k))
    )


def _long_against_short():
    histories = data.rows("recall/locomo")
    turns = [
        {"role": m["role"], "content": m["content"]} for h in histories for _, m in data.turns(h)
    ]
    questions = [question["text"] for question in histories[0]["questions"]]
    with data.engine_with() as engine:
        for length in (200, 2000):
            engine.session(str(length)).extend(turns[:length])
        for mode in ("adaptive", "summary", "full"):
            chats = [
                engine.session(str(length), policy=Policy(mode=mode)) for length in (200, 2000)
            ]
            engine.settle()
            # In turn, so that both meet the same noise.
            pairs = [milliseconds(lambda chat, q=q: chat.context(q), chats) for q in questions]
            short, long = zip(*pairs, strict=True)
            yield mode, p50(long) / p50(short)


def _cached_bytes():
    with data.engine_with() as engine:
        sizes = [engine.health().cached_bytes]
        for number in range(IDLE_SESSIONS):
            chat = engine.session(str(number), user=str(number))
            chat.add("user", f"My order A-{number} arrived broken.")
            chat.context()
        sizes.append(engine.health().cached_bytes)
        for number in range(IDLE_SESSIONS):  # in place of waiting for half an hour
            engine.session(str(number), policy=Policy(idle_minutes=0.01))
        engine.settle()
        return [f"{size:,}" for size in (*sizes, engine.health().cached_bytes)]
