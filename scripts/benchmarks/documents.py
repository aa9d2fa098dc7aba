"""Finding the right passage, and the right code."""

import ast
import importlib.util
import math
from pathlib import Path
from statistics import mean

from benchmarks import data
from benchmarks.report import header, row
from contextmode import Policy

SETS = ("xquad-en", "xquad-zh", "cmrc", "scifact")
PACKAGE = "requests"


def run():
    header("Measure", "Result")
    with data.engine_with() as engine:
        for name in SETS:
            for each in data.rows(f"passages/{name}.documents"):
                engine.documents.add_text(
                    each["text"], id=each["id"], title=each["title"], collection=name
                )
        engine.settle()
        measure_passages(engine)
        target, used = measure_code(engine, PACKAGE)
        row(f"Code ({PACKAGE}): the target in 2,000 tokens", target)
        row(f"Code ({PACKAGE}): and a definition from another file", used)


def measure_passages(engine):
    for name in SETS[:3]:
        row(f"{name}: right document first", _mean(engine, name, name, _within(1)))
    row("Chinese questions on xquad-en: top 5", _mean(engine, "xquad-zh", "xquad-en", _within(5)))
    row("scifact: nDCG@10", _mean(engine, "scifact", "scifact", _ndcg))
    chat = engine.session("reader", policy=Policy(collections=["xquad-en"]))
    answered = (
        any(
            answer in item.text
            for item in context.items
            if item.citation
            for answer in question["answers"]
        )
        for question in data.rows("passages/xquad-en.questions")
        for context in [chat.context(question["text"], max_tokens=600)]
    )
    row("xquad-en: the answer is in a 600-token prompt", float(mean(answered)))
    unrelated = [q["text"] for history in data.rows("recall/locomo") for q in history["questions"]]
    silent = (not any(item.citation for item in chat.context(text).items) for text in unrelated)
    row("LoCoMo questions on xquad-en: no passage shown", float(mean(silent)))


def _mean(engine, questions, collection, score):
    return float(
        mean(
            score(list(dict.fromkeys(hit.document for hit in hits)), question["relevant"])
            for question in data.rows(f"passages/{questions}.questions")
            for hits in [engine.search(question["text"], collection=collection, limit=30)]
        )
    )


def _within(top):
    return lambda found, relevant: any(id in relevant for id in found[:top])


def _ndcg(found, relevant):
    gains = [1 / math.log2(rank + 2) for rank in range(10)]
    reached = sum(gain for gain, id in zip(gains, found, strict=False) if id in relevant)
    return reached / sum(gains[: len(relevant)])


def measure_code(engine, package):
    """Asks about every function and method; Python's own parser says what each should bring."""
    root = Path(importlib.util.find_spec(package).origin).parent
    engine.documents.add_folder(root, collection=package)
    engine.settle()
    chat = engine.session(package, policy=Policy(collections=[package]))
    trees = {file: ast.parse(file.read_text("utf-8")) for file in root.rglob("*.py")}
    homes = {(file.stem, node.name) for file, tree in trees.items() for node in _definitions(tree)}
    targets, uses = [], []
    for file, tree in trees.items():
        imported = {
            alias.asname or alias.name: alias.name
            for node in ast.walk(tree)
            if isinstance(node, ast.ImportFrom) and node.module
            for alias in node.names
            if (node.module.rpartition(".")[2], alias.name) in homes
            and (node.level or node.module.startswith(package))
        }
        for name, function in _functions(tree):
            items = chat.context(f"What does `{name}` in {file.name} do?", max_tokens=2000).items
            own = "\n".join(item.text for item in items if item.document == file.as_posix())
            foreign = "\n".join(
                item.text for item in items if item.document not in (None, file.as_posix())
            )
            last_line = file.read_text("utf-8").splitlines()[function.end_lineno - 1].strip()
            targets.append(f"def {function.name}(" in own and last_line in own)
            if used := {
                imported[n.id]
                for n in ast.walk(function)
                if isinstance(n, ast.Name) and n.id in imported
            }:
                uses.append(
                    any(f"def {each}(" in foreign or f"class {each}" in foreign for each in used)
                )
    return float(mean(targets)), float(mean(uses))


def _definitions(parent):
    kinds = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
    return [node for node in parent.body if isinstance(node, kinds)]


def _functions(parent, prefix=""):
    for node in _definitions(parent):
        if isinstance(node, ast.ClassDef):
            yield from _functions(node, f"{prefix}{node.name}.")
        else:
            yield prefix + node.name, node
