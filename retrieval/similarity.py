"""Score rows by their vectors, in process. A row is as close as its closest piece."""

import math
from dataclasses import dataclass

import numpy as np

from contextmode.retrieval.arrays import Growing, Mask, Rows, Scores
from contextmode.retrieval.encoder.spec import QueryVector, Vectors

# A few vectors have no usable mean, so it is shrunk as if this many more lay at the origin.
_PRIOR_VECTORS = 20
# Likewise their spread: without a floor, two near-equal rows would come out far apart.
_MIN_SPREAD = 0.08


@dataclass(frozen=True, slots=True)
class VectorMatch:
    known: Mask  # the rows that have a vector
    cosine: Scores  # rescaled so that unrelated text is near 0 with any model
    z: Scores  # standard score of the cosine, taken about the scope's mean vector


class VectorTable:
    """All of a small scope's vectors, or a sample of a large one's."""

    def __init__(self) -> None:
        self._vectors = Growing(np.float32)
        self._rows = Growing(np.intp)
        self._centring: tuple[Vectors, Scores, Scores] | None = None

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def nbytes(self) -> int:
        return self._vectors.nbytes

    def add(self, rows: Rows, vectors: Vectors) -> None:
        self._vectors.extend(vectors)
        self._rows.extend(rows)
        self._centring = None

    def match(
        self, query: QueryVector, size: int, nearest: tuple[Rows, Vectors] | None = None
    ) -> VectorMatch:
        """Score `size` rows. `nearest` adds candidates that the sample gives a scale to."""
        if self._centring is None:
            vectors = self._vectors.values
            mean = vectors.sum(axis=0) / np.float32(len(vectors) + _PRIOR_VECTORS)
            self._centring = (mean, *_offsets(vectors, mean))
        mean, along_mean, distance = self._centring
        rows, cosine = self._rows.values, _dot(self._vectors.values, query.vector)
        if nearest is not None:
            near_along, near_distance = _offsets(nearest[1], mean)
            rows = np.concatenate([rows, nearest[0]])
            cosine = np.concatenate([cosine, _dot(nearest[1], query.vector)])
            along_mean = np.concatenate([along_mean, near_along])
            distance = np.concatenate([distance, near_distance])
        # (v - mean) . (q - mean), expanded so that the vectors are read only once.
        offset = query.vector - mean
        centred = (cosine - along_mean - mean @ offset) / (distance * np.sqrt(offset @ offset))
        z = standard_scores(centred, centred[: len(self)], _MIN_SPREAD)
        known = np.zeros(size, np.bool_)
        known[rows] = True
        rescaled = (cosine - query.baseline) / (1 - query.baseline)
        return VectorMatch(known, _best(rows, rescaled, size), _best(rows, z, size))


def standard_scores(values: Scores, sample: Scores, min_spread: float) -> Scores:
    """On short arrays NumPy's `mean` and `std` take several times as long as this."""
    mean = float(sample.sum()) / len(sample)
    offsets = sample - mean
    spread = math.sqrt(float((offsets * offsets).sum()) / len(sample))
    scores: Scores = (values - mean) / np.float32(max(spread, min_spread))
    return scores


def _dot(vectors: Vectors, vector: Vectors) -> Scores:
    # Not `@`: BLAS would wake a pool of threads that then spin against the encoder.
    products: Scores = np.vecdot(vectors, vector)
    return products


def _offsets(vectors: Vectors, mean: Vectors) -> tuple[Scores, Scores]:
    """Each unit vector's product with the mean, and its distance from it."""
    along_mean = _dot(vectors, mean)
    return along_mean, np.sqrt(np.maximum(1 - 2 * along_mean + mean @ mean, 1e-6))


def _best(rows: Rows, values: Scores, size: int) -> Scores:
    best = np.zeros(size, np.float32)
    best[rows] = values
    np.maximum.at(best, rows, values)
    return best
