"""Fine-tune the tagger on the CPU."""

import random
import time
from typing import NamedTuple

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoTokenizer

from contextmode.memory.language.labels import ENDINGS, KINDS, STANCES
from contextmode.memory.language.tagger_input import PAD, SPECIAL_PIECES, windows
from fitting.network import BASE, Network, exported
from fitting.variations import Variations
from fitting.vocabulary import pruned

_BATCH_TOKENS = 1800
_LEARNING_RATE = 5e-4
_HEADS_RATE = 2e-3
_WARM_UP = 0.05
_PLAIN_REPLIES = 0.04  # the share that is read of the assistant's turns with nothing labelled
_HIDDEN_TOKENS = 0.03  # the share that is blanked out, so that no one word decides
_IGNORED = -100


class Row(NamedTuple):
    ids: list
    in_turn: list
    kind: list
    stance: list
    flags: list
    whole: list


def fit_tagger(examples, epochs, folder):
    shuffler = random.Random(0)
    torch.manual_seed(0)
    texts = [said.text for example in examples for said, _ in example.turns()]
    pieces, base_ids = pruned(AutoTokenizer.from_pretrained(BASE).backend_tokenizer, texts)
    network, variations = Network(base_ids).train(), Variations(examples, shuffler)
    heads = [p for name, p in network.named_parameters() if not name.startswith("layers")]
    rates = {_LEARNING_RATE: network.layers.parameters(), _HEADS_RATE: heads}
    optimiser = torch.optim.AdamW([{"params": each} for each in rates.values()], fused=True)
    for epoch in range(epochs):
        began, losses = time.monotonic(), []
        rows = [row for each in examples for row in _rows(pieces, *variations.of(each), shuffler)]
        batches = _batches(rows, shuffler)
        for number, batch in enumerate(batches):
            done = (epoch + number / len(batches)) / epochs
            for group, rate in zip(optimiser.param_groups, rates, strict=True):
                group["lr"] = rate * min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
            loss = _loss(network, batch)
            optimiser.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimiser.step()
            losses.append(loss.item())
        loss, seconds = sum(losses) / len(losses), time.monotonic() - began
        print(f"epoch {epoch + 1}: {len(rows)} turns, loss {loss:.3f}, {seconds:.0f} s", flush=True)
    (folder / "tagger.onnx.gz").write_bytes(exported(network))
    (folder / "tagger.pieces").write_bytes(pieces.serialized_model_proto())


def _rows(pieces, example, context_turns, shuffler):
    turns = example.turns()
    for number, (said, labels) in list(enumerate(turns))[context_turns:]:
        if said.by_user or labels.spans or shuffler.random() < _PLAIN_REPLIES:
            for window in windows(pieces, said, [earlier for earlier, _ in turns[:number]]):
                yield _row(window, labels)


def _row(window, labels):
    size = len(window.ids)
    whole = [*(labels.endings.get(kind, 0.0) for kind in ENDINGS), float(labels.foreign)]
    row = Row(
        window.ids, [0.0] * size, [_IGNORED] * size, [_IGNORED] * size, [(0.0, 0.0)] * size, whole
    )
    before = None
    for at, (start, end) in enumerate(window.places, window.first):
        span = next((s for s in labels.spans if s.start < end and start < s.end), None)
        pasted = any(first < end and start < last for first, last in labels.pasted)
        row.in_turn[at] = 1.0
        row.kind[at] = 1 + KINDS.index(span.kind) if span else 0
        row.stance[at] = STANCES.index(span.stance) if span else _IGNORED
        row.flags[at] = float(span is not None and span is not before), float(pasted)
        before = span
    return row


def _batches(rows, shuffler):
    """Rows of about the same length, which need little padding."""
    batches = [[]]
    for row in sorted(rows, key=lambda row: len(row.ids) * shuffler.uniform(0.88, 1.12)):
        if len(batches[-1]) * len(row.ids) > _BATCH_TOKENS:
            batches.append([])
        batches[-1].append(row)
    shuffler.shuffle(batches)
    return batches


def _loss(network, batch):
    def padded(name, value):
        return pad_sequence([torch.tensor(getattr(row, name)) for row in batch], True, value)

    ids, in_turn = padded("ids", PAD), padded("in_turn", 0)
    is_hidden = (torch.rand(ids.shape) < _HIDDEN_TOKENS) & (ids >= len(SPECIAL_PIECES))
    ids = ids.masked_fill(is_hidden, SPECIAL_PIECES.index("<unk>"))
    # On short texts and a CPU, plain attention is several times faster than the fused kind.
    with torch.autocast("cpu", torch.bfloat16), sdpa_kernel(SDPBackend.MATH):
        outputs = network(ids, in_turn, (ids != PAD)[:, None, None])
    kind, stance, flags, whole = (each.float() for each in outputs)
    kinds, stances = padded("kind", _IGNORED), padded("stance", _IGNORED)
    of_flags = binary_cross_entropy_with_logits(flags, padded("flags", 0), reduction="none")
    # A long value must not count for more than a short one.
    of_stances = cross_entropy(stance.mT, stances, reduction="none", label_smoothing=0.02)
    values = (padded("flags", 0)[..., 0].cumsum(1) * (stances != _IGNORED)).long()
    lengths = torch.zeros_like(ids).scatter_add(1, values, torch.ones_like(ids)).gather(1, values)
    of_tokens = (
        cross_entropy(kind.mT, kinds, reduction="sum") + (of_flags.sum(-1) * in_turn).sum() / 2
    )
    of_whole = binary_cross_entropy_with_logits(whole, padded("whole", 0), reduction="sum")
    return (of_tokens / 4 + (of_stances / lengths).sum() + of_whole) / 32
