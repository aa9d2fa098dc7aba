"""Small heads that tell a sentence's kind from the encoder's vector, in any language that it knows.

A head is fitted from the examples when first needed, so it suits whichever model the store has.
"""

import hashlib
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from contextmode.memory.language.labels import LASTING, Example, examples
from contextmode.memory.language.shapes import overlaps, sentences
from contextmode.retrieval.encoder.loader import Encoder
from contextmode.retrieval.encoder.spec import Vectors

_PENALTY = 100.0  # on the squared weights of standardised vectors
_NEWTON_STEPS = 8
_LOAD_WAIT_SECONDS = 15  # time for a cached encoder to load, but not for a download


class Head(NamedTuple):
    """One question about a sentence, and how an example answers it."""

    topics: tuple[str, ...]  # of the example files
    answers: Callable[[Example], Iterable[tuple[str, bool]]]

    def examples(self, held_out: bool) -> list[tuple[str, bool]]:
        chosen = (e for e in examples() if e.topic in self.topics and e.held_out == held_out)
        return [answer for example in chosen for answer in self.answers(example)]


def _lasting(example: Example) -> Iterator[tuple[str, bool]]:
    for (by_user, text), labels in example.turns():
        told = [
            span[:2]
            for span in labels.spans
            if span.kind in (*LASTING, "allergy") and span.stance == "stated"
        ]
        for start, end in sentences(text) if by_user else ():
            yield text[start : end + 1].strip(), any(overlaps((start, end), one) for one in told)


HEADS = {"lasting": Head(("lasting", "personal"), _lasting)}


class Heads:
    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._weights: dict[str, Vectors] = {}
        self._fitting = threading.Lock()

    def chances(self, name: str, texts: Sequence[str]) -> list[float]:
        """For each text, the probability that the head's answer is yes."""
        if not texts:
            return []
        with self._fitting:
            if name not in self._weights:
                self._weights[name] = self._fitted(HEADS[name])
        chances: list[float] = _chances(self._features(texts), self._weights[name]).tolist()
        return chances

    def _features(self, texts: Sequence[str]) -> Vectors:
        self._encoder.wait(_LOAD_WAIT_SECONDS)
        vectors = np.array([pieces[0] for pieces in self._encoder.embed_texts(texts)])
        return np.column_stack([vectors, np.ones(len(texts), np.float32)])

    def _fitted(self, head: Head) -> Vectors:
        """Cached beside the exported encoder, since embedding the examples takes some seconds."""
        texts, answers = zip(*head.examples(held_out=False), strict=True)
        digest = hashlib.sha256(repr((texts, answers, _PENALTY)).encode()).hexdigest()[:16]
        file = self._encoder.cache_file(f"head-{digest}.npy")
        with suppress(OSError, ValueError, EOFError):  # not there yet, or half written
            cached: Vectors = np.load(file)
            return cached
        weights = _logistic_regression(self._features(texts), np.array(answers))
        with suppress(OSError):  # a read-only cache only costs the next start these seconds
            np.save(file, weights)
        return weights


def _chances(features: Vectors, weights: Vectors) -> Vectors:
    chances: Vectors = (1 + np.tanh(features @ weights / 2)) / 2
    return chances


def _logistic_regression(features: Vectors, answers: Vectors) -> Vectors:
    """By Newton's method. The penalty follows each feature's spread, and so spares the bias."""
    penalty = np.diag(_PENALTY * features.var(axis=0, dtype=np.float64))
    weights = np.zeros(features.shape[1], np.float32)
    for _ in range(_NEWTON_STEPS):
        chances = _chances(features, weights).astype(np.float64)
        slope = features.T @ (chances - answers) + penalty @ weights
        curvature = (features.T * (chances * (1 - chances))) @ features + penalty
        weights -= np.linalg.solve(curvature, slope)
    return weights
