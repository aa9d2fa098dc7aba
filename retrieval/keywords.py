"""BM25 (Robertson and Zaragoza, 2009, with Lucene's positive idf) over postings in NumPy."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from contextmode.retrieval.arrays import Growing, Rows, Scores
from contextmode.retrieval.terms import TermIds

K1 = 0.9
B = 0.75
_ROW_BITS = np.uint64(32)
_ROW_MASK = np.uint64(0xFFFFFFFF)


@dataclass(frozen=True, slots=True)
class KeywordMatch:
    bm25: Scores
    # The share of the query's information (weight times idf) that each row holds, from 0 to 1.
    coverage: Scores
    # One posting for each term that a row holds: the row, and the term's place in `shares`.
    rows: Rows
    terms: Rows
    shares: NDArray[np.float64]

    def pooled_coverage(self, pools: Rows, size: int) -> Scores:
        """The coverage of `size` pools of rows, in which a term counts once however many hold it.

        `pools` names each posting's pool, or several in a column; -1 is none.
        """
        keys = (pools + (self.terms * (size + 1) + 1)).ravel()
        keys.sort()
        terms, pools = np.divmod(keys, size + 1)
        shares = self.shares[terms]
        shares[1:] *= keys[1:] != keys[:-1]
        return np.bincount(pools, shares, size + 1)[1:].astype(np.float32)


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
            bm25, coverage = np.zeros((2, size), np.float32)
            return KeywordMatch(bm25, coverage, rows, terms, np.zeros(len(weights)))
        frequencies = np.bincount(terms, minlength=len(weights))
        idf = math.log(size + 1) - np.log(frequencies + 0.5)
        information = idf * list(weights.values())
        shares = information / information.sum()
        damping = self._lengths.values[rows] * (K1 * B * size / self._total_length) + K1 * (1 - B)
        saturation = counts * (K1 + 1) / (counts + damping)
        return KeywordMatch(
            np.bincount(rows, information[terms] * saturation, size).astype(np.float32),
            np.bincount(rows, shares[terms], size).astype(np.float32),
            rows,
            terms,
            shares,
        )

    def repeated_shares(self, others: Rows) -> Scores:
        """For each of the rows last added, the share of its terms that other rows hold too.

        `others` has a column of rows for each of them; -1 is none.
        """
        count, newest = others.shape[1], self._segments[-1].keys
        places = (newest & _ROW_MASK).astype(np.intp) - (len(self._lengths) - count)
        terms, places = newest[places >= 0] & ~_ROW_MASK, places[places >= 0]
        repeated = np.zeros(len(terms), np.bool_)
        for rows in others.astype(np.uint32):  # -1 becomes a row that no index reaches
            sought = terms | rows[places]
            for keys in (segment.keys for segment in self._segments if len(segment.keys)):
                repeated |= keys.take(keys.searchsorted(sought), mode="clip") == sought
        distinct = np.maximum(np.bincount(places, minlength=count), 1)
        return (np.bincount(places, repeated, count) / distinct).astype(np.float32)

    def _postings(self, terms: list[int]) -> tuple[Rows, Rows, Scores]:
        """For each posting of the terms: the term's place in the query, the row and the count."""
        lowest = np.array(terms, np.uint64) << _ROW_BITS
        highest, numbers = lowest | _ROW_MASK, np.arange(len(terms))
        places, keys, counts = [], [], []
        for segment in self._segments:
            ends = segment.keys.searchsorted(highest)
            sizes = ends - segment.keys.searchsorted(lowest)
            place = numbers.repeat(sizes)
            found = np.arange(len(place)) + (ends - sizes.cumsum())[place]
            places.append(place)
            keys.append(segment.keys[found])
            counts.append(segment.counts[found])
        rows = (np.concatenate(keys) & _ROW_MASK).astype(np.intp)
        return np.concatenate(places), rows, np.concatenate(counts)
