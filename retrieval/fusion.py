"""Join keyword and vector evidence into an order, and into a judgement of relevance.

The two are kept apart because standard scores only order: something always scores high.
"""

import math
from dataclasses import dataclass

import numpy as np

from contextmode.retrieval.arrays import Mask, Scores
from contextmode.retrieval.keywords import KeywordMatch
from contextmode.retrieval.similarity import VectorMatch, standard_scores

# Keeps one common word from standing out where nothing else matches.
_MIN_BM25_SPREAD = 0.3
# Cosines of unrelated texts scatter about this much.
_CHANCE_SPREAD = 0.095
# A row with all of the query's terms is as relevant as one with this cosine.
_COVERAGE_WEIGHT = 0.5


@dataclass(frozen=True, slots=True)
class Match:
    score: Scores  # for ordering, in standard deviations
    relevance: Scores  # on the cosine's scale, comparable between queries and scopes
    cosine: Scores
    has_vector: Mask
    coverage: Scores


def fuse(
    keywords: KeywordMatch,
    vectors: VectorMatch | None,
    vector_weight: float,
    keyword_weight: float = 1,
) -> Match:
    """Scores are fused, not ranks: a rank hides that one side found nothing."""
    keyword_z = standard_scores(keywords.bm25, keywords.bm25, _MIN_BM25_SPREAD)
    if vectors is not None and vectors.known.all():
        vector_z, cosine = vectors.z, vectors.cosine
    else:  # a row whose vector is yet to come is taken to be as close as its words suggest
        vector_z = np.minimum(keyword_z, 4)
        cosine = np.sqrt(keywords.coverage) * np.float32(0.6)
        if vectors is not None:
            vector_z = np.where(vectors.known, vectors.z, vector_z)
            cosine = np.where(vectors.known, vectors.cosine, cosine)
    return Match(
        score=keyword_weight * keyword_z + vector_weight * vector_z,
        relevance=cosine + _COVERAGE_WEIGHT * keywords.coverage,
        cosine=cosine,
        has_vector=np.zeros(len(cosine), np.bool_) if vectors is None else vectors.known,
        coverage=keywords.coverage,
    )


def chance_relevance(size: int) -> float:
    """What the best of `size` unrelated rows reaches: the expected maximum of normal draws."""
    return _CHANCE_SPREAD * math.sqrt(2 * math.log(size + 1))
