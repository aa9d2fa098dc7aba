"""Precision and recall on the examples that were held out of fitting."""

from collections import Counter
from pathlib import Path

from contextmode.memory.language.heads import HEADS, Heads
from contextmode.memory.language.labels import CHANNELS, ENDINGS, LASTING
from contextmode.memory.language.tagger import Tagger
from contextmode.retrieval.encoder.loader import Encoder
from contextmode.settings import load_settings

_BARS = (0.5, 0.7, 0.9)


def score_tagger(examples, folder, list_misses):
    tagger, counts = Tagger(folder), Counter()
    for example in examples:
        turns = example.turns()
        for number, (said, labels) in enumerate(turns):
            right = _findings(said.text, labels)
            found = _findings(said.text, tagger.tag(said, [each for each, _ in turns[:number]]))
            if not said.by_user:
                found = {finding: p for finding, p in found.items() if finding[0] == "secret"}
            _count(counts, right, found)
            sure = {finding for finding, chance in found.items() if chance >= _BARS[1]}
            if list_misses and sure != right.keys():
                print(
                    f"{example.line}\n  wrong {sure - right.keys()}, missed {right.keys() - sure}"
                )
    _report(counts)


def score_heads():
    settings, counts = load_settings(Path(), {}), Counter()
    encoder = Encoder(settings.model, settings.cache_dir, settings.device)
    for name, head in HEADS.items():
        texts, answers = zip(*head.examples(held_out=True), strict=True)
        label = f"head: {name}"
        right = {(label, number) for number, answer in enumerate(answers) if answer}
        chances = enumerate(Heads(encoder).chances(name, texts))
        _count(counts, right, {(label, number): chance for number, chance in chances})
    encoder.close()
    _report(counts)


def _findings(text, labels):
    """A detail must be exact. Of the rest, the kind is enough, as their sentence is kept."""
    found = {("ending", kind): chance for kind, chance in labels.endings.items() if kind in ENDINGS}
    for start, end, kind, stance, chance in labels.spans:
        if stance != "mentioned" and kind != "code":
            exact = kind not in (*LASTING, *CHANNELS, "request")
            name = "lasting" if kind in LASTING else "channel" if kind in CHANNELS else kind
            name = f"denied {name}" if stance == "denied" else name
            found[name, text[start:end] if exact else kind in CHANNELS and kind] = chance
    return found | ({("pasted text", ""): 1.0} if labels.pasted else {})


def _count(counts, right, found):
    counts.update((name, "labelled") for name, _ in right)
    for finding, chance in found.items():
        for bar in (bar for bar in _BARS if chance >= bar):
            counts[finding[0], "found", bar] += 1
            counts[finding[0], "right", bar] += finding in right


def _report(counts):
    print(f"\n{'Precision / recall at':22}{'Labelled':>9}", *(f"{bar:>13}" for bar in _BARS))
    for name in sorted({key[0] for key in counts if key[1] == "labelled"}):
        total = counts[name, "labelled"]
        pairs = ((counts[name, "right", bar], counts[name, "found", bar]) for bar in _BARS)
        cells = (f"{right / max(found, 1):.2f} / {right / total:.2f}" for right, found in pairs)
        print(f"{name:22}{total:9}", *(f"{cell:>13}" for cell in cells))
