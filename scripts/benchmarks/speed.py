"""contextmode's whole prompt against mem0's bare search, one after the other in one run."""

import json
import subprocess
import sys
import tempfile
import time

from benchmarks import data
from benchmarks.report import header, p50, row

STARTS = 3


def run():
    data.cache_model()
    ours, theirs = _figures("contextmode"), _figures("mem0")
    header("Measure", "contextmode", "mem0", "Ratio")
    for measure, figure in ours.items():
        ratio = theirs[measure] / figure
        row(measure, f"{figure:.2f}", f"{theirs[measure]:.2f}", f"{ratio:.1f}x")


def _figures(name):
    history = data.rows("recall/locomo")[0]
    with tempfile.TemporaryDirectory() as folder:
        figures = _contend(name, folder)
        starts = []
        for question in history["questions"][:STARTS]:
            launched = time.time()
            starts.append(_contend(name, folder, history["id"], question["text"]) - launched)
    return figures | {"process start to first answer (s)": p50(starts)}


def _contend(name, folder, *first_question):
    command = [sys.executable, "-m", "benchmarks.contender", name, folder, str(data.folder)]
    finished = subprocess.run([*command, *first_question], stdout=subprocess.PIPE, check=True)
    return json.loads(finished.stdout.splitlines()[-1])
