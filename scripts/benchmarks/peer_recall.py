"""Our recall and mem0's against the budget, as a table and as docs/recall.svg."""

import tempfile
from itertools import accumulate
from pathlib import Path
from statistics import mean

from benchmarks import data
from benchmarks.peer import Mem0
from benchmarks.recall import recall
from benchmarks.report import header, row
from contextmode.retrieval.tokens import DEFAULT_ENCODING, counter_for

BUDGETS = (500, 1000, 2000, 4000, 8000)
PLOT = Path(__file__).resolve().parents[2] / "docs" / "recall.svg"
# Mid tones on no background, which show on a light page and on a dark one.
_INK, _COLOURS = "#808890", ("#2f81f7", "#d9730d")


def run():
    histories = data.rows("recall/locomo")
    with data.engine_with(histories) as engine:
        ours = [recall(engine, histories, budget) for budget in BUDGETS]
    curves = {"contextmode": ours, "mem0": _peer_recall(histories)}
    header("LoCoMo recall, by budget", *BUDGETS)
    for name, shares in curves.items():
        row(name, *shares)
    plot(curves, PLOT)


def plot(curves, path):
    import matplotlib
    from matplotlib.figure import Figure

    inked = ("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color")
    style = dict.fromkeys(inked, _INK) | {"svg.fonttype": "none", "svg.hashsalt": "recall"}
    with matplotlib.rc_context(style):
        figure = Figure(figsize=(5.5, 3.2), layout="constrained")
        axes = figure.subplots()
        for (name, shares), colour, marker in zip(curves.items(), _COLOURS, "os", strict=True):
            axes.plot(BUDGETS, shares, color=colour, marker=marker, label=name)
        axes.set(xscale="log", xlabel="Tokens in the prompt", ylabel="LoCoMo evidence recalled")
        axes.set_xticks(BUDGETS, [f"{budget:,}" for budget in BUDGETS])
        axes.set_ylim(top=1)
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color=_INK, alpha=0.25)
        axes.legend(loc="lower right", frameon=False)
        figure.savefig(path, transparent=True, metadata={"Date": None})


def _peer_recall(histories):
    """mem0's hits, best first, each on a dated line, for as long as they fit the budget."""
    count = counter_for(DEFAULT_ENCODING).count
    shares = {budget: [] for budget in BUDGETS}
    with tempfile.TemporaryDirectory() as folder:
        peer = Mem0(folder)
        for history in histories:
            for _, message in data.turns(history):
                peer.add(history["id"], message)
            for question in history["questions"]:
                hits = peer.search(history["id"], question["text"], top_k=250)
                lines = (f"{hit['metadata']['day']} {hit['memory']}\n" for hit in hits)
                ends = accumulate(map(count, lines))
                needs = {hit["metadata"]["turn"]: end for hit, end in zip(hits, ends, strict=True)}
                for budget in BUDGETS:
                    room = budget - count(question["text"])
                    found = (needs.get(id, room + 1) <= room for id in question["evidence"])
                    shares[budget].append(mean(found))
    return [float(mean(shares[budget])) for budget in BUDGETS]
