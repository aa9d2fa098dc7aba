import argparse
import compileall
import importlib
from pathlib import Path

import contextmode
from benchmarks import data

BENCHMARKS = {
    "recall": "evidence found in prompts, and restraint on unrelated questions",
    "speed": "context(), add() and start-up beside mem0",
    "summaries": "values kept, topic boundaries, and the cost of long and idle sessions",
    "profiles": "what extraction gets right and wrong; MISSES=1 lists development rows' faults",
    "secrets": "secrets that leave their session, and ordinary codes that are lost",
    "facts": "credibility, updates and conflicts",
    "documents": "finding the right passage, and the right code",
    "proxy": "what the proxy adds before the first byte, alone and among 200 open streams",
    "peer_recall": "mem0's recall on the same conversations and budgets",
    "features": "each feature and interface, on a usual and on a ten times larger store",
    "inputs": "messages, budgets, files and imports of a usual size, and ten times larger",
    "scale": "100,000 passages against 1,000, and where ingesting spends its time",
    "longmemeval": "evidence sessions in the first five of a search",
    "inspector": "what tracing costs, and the inspector's pages with 100,000 events",
    "load": "64 clients for five minutes, and two workers against one",
    "large_store": "one user among a million events, and erasure among 100,000",
}

parser = argparse.ArgumentParser(
    prog="scripts/bench",
    epilog="\n".join(f"{name:12} {purpose}" for name, purpose in BENCHMARKS.items()),
    formatter_class=argparse.RawDescriptionHelpFormatter,
)
parser.add_argument("names", nargs="*", metavar="NAME", help="default: recall and speed")
parser.add_argument("--data", type=Path, default=data.folder, help="the evaluation data")
parser.add_argument("--keep", type=Path, help="a folder to keep large stores in between runs")
arguments = parser.parse_args()
if unknown := set(arguments.names) - set(BENCHMARKS):
    parser.error(f"unknown benchmark: {', '.join(sorted(unknown))}")
if not arguments.data.is_dir():
    parser.error(f"no evaluation data in {arguments.data}; name its folder with --data")
data.folder, data.kept = arguments.data, arguments.keep
# Installing does this, for mem0 too. In a checkout, each start might otherwise compile the source.
for part in ("", "memory", "retrieval"):  # it follows no links
    compileall.compile_dir(Path(contextmode.__file__).parent / part, quiet=1)
for name in arguments.names or ["recall", "speed"]:
    print(f"\n## {name}\n", flush=True)
    importlib.import_module(f"benchmarks.{name}").run()
