"""mem0's hits, best first, each on a dated line, for as long as they fit the budget."""

import tempfile
from itertools import accumulate
from statistics import mean

from benchmarks import data
from benchmarks.peer import Mem0
from benchmarks.report import header, row
from contextmode.retrieval.tokens import DEFAULT_ENCODING, counter_for

BUDGETS = (500, 1000, 2000, 4000, 8000)


def run():
    data.cache_model()
    count = counter_for(DEFAULT_ENCODING).count
    shares = {budget: [] for budget in BUDGETS}
    with tempfile.TemporaryDirectory() as folder:
        peer = Mem0(folder)
        for history in data.rows("recall/locomo"):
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
    header("Measure", "Budget", "Result")
    for budget in BUDGETS:
        row("mem0's LoCoMo recall", budget, float(mean(shares[budget])))
