"""contextmode's whole prompt against mem0's bare search, one after the other in one run."""

import json
import subprocess
import sys
import tempfile
import time

from benchmarks import crowd, data
from benchmarks.contender import ANSWER, FLOOR, OTHERS_EVENTS
from benchmarks.report import header, p50, row

STARTS = 5
CROWDED = "answer p50 among 100,000 events (ms)"


def run():
    data.cache_model()
    ours, theirs = _figures("contextmode"), _figures("mem0")
    floor = ours.pop(FLOOR)
    with crowd.store(OTHERS_EVENTS // crowd.EVENTS_A_USER) as folder:
        ours[CROWDED] = _contend("contextmode", str(folder), "--crowded")
    with tempfile.TemporaryDirectory() as folder:
        theirs[CROWDED] = _contend("mem0", folder, "--crowded")
    header("Measure", "contextmode", "mem0", "Ratio")
    for measure, figure in ours.items():
        ratio = theirs[measure] / figure
        row(measure, f"{figure:.2f}", f"{theirs[measure]:.2f}", f"{ratio:.2f}x")
    row(FLOOR, f"{floor:.2f}", "", f"the answer takes {ours[ANSWER] / floor:.2f}x")


def _figures(name):
    history = data.rows("recall/locomo")[0]
    with tempfile.TemporaryDirectory() as folder:
        figures = _contend(name, folder)
        starts = []
        for question in history["questions"][:STARTS]:
            launched = time.time()
            starts.append(_contend(name, folder, history["id"], question["text"]) - launched)
    return figures | {"process start to first answer (s)": p50(starts)}


def _contend(name, folder, *task):
    command = [sys.executable, "-m", "benchmarks.contender", name, folder, str(data.folder)]
    finished = subprocess.run([*command, *task], stdout=subprocess.PIPE, check=True)
    return json.loads(finished.stdout.splitlines()[-1])
