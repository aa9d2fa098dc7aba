"""BM25 (Robertson and Zaragoza, 2009, with Lucene's positive idf) over postings in NumPy."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from contextmode.retrieval.arrays import Growing, Scores
from contextmode.retrieval.terms import TermIds

K1 = 0.9
B = 0.75
_ROW_BITS = np.uint64(32)


@dataclass(frozen=True, slots=True)
class KeywordMatch:
    bm25: Scores
    # The share of the query's information (weight times idf) that each row holds, from 0 to 1.
    coverage: Scores


@dataclass(frozen=True, slots=True)
class _Segment:
    """Postings sorted by key: the term in the high bits, the row in the low ones."""

    keys: NDArray[np.uint64]
    counts: NDArray[np.float32]

    def merged(self, other: "_Segment") -> "_Segment":
        keys = np.concatenate([self.keys, other.keys])
        order = keys.argsort(kind="stable")  # near linear on two sorted runs
        return _Segment(keys[order], np.concatenate([self.counts, other.counts])[order])


class KeywordIndex:
    """Rows are numbered as they are added. Segments merge by size, so adding stays cheap."""

    def __init__(self) -> None:
        self._segments: list[_Segment] = []
        self._lengths = Growing(np.float32)
        self._total_length = 0

    @property
    def nbytes(self) -> int:
        return sum(segment.keys.nbytes + segment.counts.nbytes for segment in self._segments)

    def add(self, texts: Sequence[TermIds]) -> None:
        lengths = [len(terms) for terms in texts]
        first = len(self._lengths)
        rows = np.repeat(np.arange(first, first + len(texts), dtype=np.uint64), lengths)
        keys = np.concatenate(texts).astype(np.uint64) << _ROW_BITS | rows
        unique, counts = np.unique(keys, return_counts=True)
        segment = _Segment(unique, counts.astype(np.float32))
        while self._segments and len(self._segments[-1].keys) <= 4 * len(segment.keys):
            segment = self._segments.pop().merged(segment)
        self._segments.append(segment)
        self._lengths.extend(lengths)
        self._total_length += sum(lengths)

    def match(self, weights: Mapping[int, float]) -> KeywordMatch:
        """Score every row against weighted query terms."""
        size = len(self._lengths)
        terms, rows, counts = self._postings(list(weights))
        if not len(rows):
            return KeywordMatch(np.zeros(size, np.float32), np.zeros(size, np.float32))
        frequencies = np.bincount(terms, minlength=len(weights))
        idf = math.log(size + 1) - np.log(frequencies + 0.5)
        information = idf * list(weights.values())
        held = information[terms]
        relative_length = self._lengths.values[rows] * (size / self._total_length)
        saturation = counts * (K1 + 1) / (counts + K1 * (1 - B + B * relative_length))
        return KeywordMatch(
            np.bincount(rows, held * saturation, size).astype(np.float32),
            np.bincount(rows, held / information.sum(), size).astype(np.float32),
        )

    def _postings(self, terms: list[int]) -> tuple[NDArray[np.intp], NDArray[np.intp], Scores]:
        """For each posting of the terms: the term's place in the query, the row and the count."""
        lowest = np.array(terms, np.uint64) << _ROW_BITS
        row_mask = np.uint64(0xFFFFFFFF)
        places, rows, counts = [], [], []
        for segment in self._segments:
            starts = segment.keys.searchsorted(lowest)
            sizes = segment.keys.searchsorted(lowest | row_mask) - starts
            found = np.arange(sizes.sum()) + (starts + sizes - sizes.cumsum()).repeat(sizes)
            places.append(np.arange(len(terms)).repeat(sizes))
            rows.append((segment.keys[found] & row_mask).astype(np.intp))
            counts.append(segment.counts[found])
        return np.concatenate(places), np.concatenate(rows), np.concatenate(counts)
