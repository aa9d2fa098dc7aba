"""What the profile gets right and wrong, with no language model.

The odd rows of each set are held out: their mistakes are never listed.
"""

import os
import unicodedata
from statistics import mean

from benchmarks import data
from benchmarks.report import header, row

KEYS = "name phone email address city order_id membership allergy contact_channel".split()
_LISTS_MISSES = bool(os.environ.get("MISSES"))


def run():
    header("Measure", "Development rows", "Held-out rows")
    for name, measure in (
        ("dialogues/abcd", _values),
        ("facts/support", _values),
        ("facts/remarks", _remarks),
    ):
        cases = data.rows(name)
        seen, unseen = measure(cases[::2], _LISTS_MISSES), measure(cases[1::2], False)
        for label in seen:
            row(f"{name}: {label}", seen[label], unseen[label])


def _fold(value):
    return unicodedata.normalize("NFKC", value).casefold()


def _folded(pairs):
    return {(key, _fold(value)) for key in KEYS for value in pairs.get(key, ())}


def _profiles(engine, cases):
    for case in cases:
        for number, messages in enumerate(case.get("sessions") or [case["messages"]]):
            for message in messages:
                engine.session(f"{case['id']}/{number}", user=case["id"]).add(**message)
            engine.settle()
    return [(case, _folded(engine.profile(case["id"]).values)) for case in cases]


def _values(cases, lists_misses):
    right = found = expected = forbidden = 0
    with data.engine_with() as engine:
        for case, held in _profiles(engine, cases):
            wanted = _folded(case["expect"])
            right += len(held & wanted)
            found, expected = found + len(held), expected + len(wanted)
            forbidden += len(held & _folded(case.get("forbid", {})))
            if lists_misses and held != wanted:
                print(case["id"], "wrong", held - wanted, "missed", wanted - held)
    figures = {"precision / recall": f"{right / found:.3f} / {right / expected:.3f}"}
    return figures | ({"forbidden values": forbidden} if "forbid" in cases[0] else {})


def _remarks(cases, lists_misses):
    """Kept and replaced are right only where the field holds that one value and no other."""
    outcomes = {"allergy kept": [], "kept": [], "replaced": [], "withdrawn": []}
    with data.engine_with() as engine:
        for case in cases:
            engine.facts.add(case["key"], case["held"], user=case["id"])
        for case, profile in _profiles(engine, cases):
            held = {value for key, value in profile if key == case["key"]}
            wanted = {"kept": [case["held"]], "replaced": [case["new"]], "withdrawn": []}
            is_right = held == set(map(_fold, wanted[case["after"]]))
            outcomes[case["after"]].append(is_right)
            if (case["key"], case["after"]) == ("allergy", "kept"):
                outcomes["allergy kept"].append(_fold(case["held"]) in held)
            if lists_misses and not is_right:
                print(case["after"], case["held"], case["messages"], held)
    return {name: f"{mean(each):.2f} of {len(each)}" for name, each in outcomes.items()}
