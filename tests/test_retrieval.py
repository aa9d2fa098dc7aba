"""The formulas, against answers worked out independently."""

import math
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import count

from contextmode.retrieval.encoder.spec import QueryVector, normalised
from contextmode.retrieval.keywords import K1, B, KeywordIndex
from contextmode.retrieval.similarity import VectorTable
from contextmode.retrieval.terms import split_terms
from contextmode.retrieval.tokens import ENCODINGS, counter_for


def test_bm25_is_the_same_however_the_rows_were_added():
    rng = random.Random(1)
    rows = [[rng.randrange(30) for _ in range(rng.randint(1, 12))] for _ in range(200)]
    index, start = KeywordIndex(), 0
    while start < len(rows):
        end = start + rng.choice([1, 1, 2, 40])
        index.add([np.array(row, np.uint32) for row in rows[start:end]])
        start = end
    query = {3: 1.0, 17: 0.5, 999: 1.0}
    average = sum(map(len, rows)) / len(rows)

    def bm25(row, term):
        holders = sum(term in other for other in rows)
        idf = math.log(1 + (len(rows) - holders + 0.5) / (holders + 0.5))
        times = row.count(term)
        return idf * times * (K1 + 1) / (times + K1 * (1 - B + B * len(row) / average))

    expected = [sum(weight * bm25(row, term) for term, weight in query.items()) for row in rows]
    assert index.match(query).bm25 == pytest.approx(expected, rel=1e-4)


@settings(max_examples=500)
@given(
    st.sampled_from(ENCODINGS),
    st.lists(st.text("a字1 \t\n\r/.'s[\x85\u3000", max_size=6), max_size=5),
)
def test_counting_by_lines_equals_counting_the_whole(name, pieces):
    lines = [
        (text + ending, count(text + ending, name)) for text in pieces for ending in ("\n", "")
    ]
    assert counter_for(name).count_joined(lines) == count("".join(text for text, _ in lines), name)


def test_a_row_is_as_close_as_its_closest_piece():
    vectors = normalised(np.random.default_rng(1).normal(size=(5, 16)).astype(np.float32))
    table = VectorTable()
    table.add(np.array([0, 0, 2, 2]), vectors[:4])
    match = table.match(QueryVector(vectors[4], baseline=0), size=3)
    cosines = vectors[:4] @ vectors[4]
    assert match.known.tolist() == [True, False, True]
    assert match.cosine == pytest.approx([max(cosines[:2]), 0, max(cosines[2:])], abs=1e-6)


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("The kettles weren't RUNNING", "kettl run"),
        ("Ｂ－１０４２", "b 1042 b1042"),
        ("买水壶", "买 水 壶 买水 水壶"),
        ("用iPhone15", "iphone15 用"),
    ],
)
def test_terms(text, terms):
    assert split_terms(text) == terms.split()


def indexed(*batches):
    index = KeywordIndex()
    for batch in batches:
        index.add([np.array(row, np.uint32) for row in batch])
    return index


def test_a_term_counts_once_in_a_pool_of_rows():
    match = indexed([[1], [1], [2], [2], [3]]).match({1: 1.0, 2: 1.0})
    pool_of_row = np.array([0, 0, 1, -1, 2])
    assert match.pooled_coverage(pool_of_row[match.rows], 3).tolist() == [0.5, 0.5, 0]
    pools_of_row = np.array([pool_of_row, [1, -1, 1, 1, 0]])
    assert match.pooled_coverage(pools_of_row[:, match.rows], 3).tolist() == [0.5, 1, 0]


def test_repeated_terms_are_found_in_rows_added_earlier():
    index = indexed([range(40), [50, 51]], [[1, 1, 50, 60, 61], [60], []])
    others = np.array([[1, 2, 3], [0, -1, -1]])
    assert index.repeated_shares(others).tolist() == [0.5, 1, 0]
    assert index.repeated_shares(others[1:]).tolist() == [0.25, 0, 0]
