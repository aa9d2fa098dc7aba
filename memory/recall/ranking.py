"""Order a scope's entries for a query, and decide which of them are worth a prompt."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from contextmode.memory.recall.entries import DAY_SECONDS
from contextmode.memory.recall.query import Query
from contextmode.memory.recall.user_index import NO_ROW, UserIndex
from contextmode.retrieval.arrays import Mask, Rows, Scores
from contextmode.retrieval.fusion import Match, chance_relevance, fuse
from contextmode.retrieval.likeness import same_but_for_a_value
from contextmode.retrieval.similarity import VectorMatch

_SHORTLIST_ROWS = 2000
_SPARE_ROWS = 5
_LABEL_TOKENS = 2
RIVAL_ROWS = 8  # how far down a list a newer version of its best statement is looked for
_DOUBTFUL_ROWS = 4


@dataclass(frozen=True)
class Tuning:
    """Weights are in standard deviations of the keyword score; levels are on the cosine's scale."""

    vector: float = 1.5
    # An answer seldom repeats the question, so a turn takes a share of its neighbours' scores.
    previous: float = 0.35
    following: float = 0.15
    two_away: float = 0.12
    opening: float = 0.8  # makes up for a first turn's lack of turns before it
    session: float = 0.25  # of the best score in the same session
    named_speaker: float = 3.5
    own_words: float = 0.7  # for the user's turns, when the query is about the user
    asks: float = -0.7  # a turn that ends in a question rarely holds an answer
    # For each factor e in length: short turns say little, and long ones cost more than they say.
    short: float = -0.3
    long: float = -1.5
    usual_tokens: int = 50
    worst_length: float = -2.0
    summary: float = -2.0  # it holds many terms, but the turn that said them is the better hit
    priority: float = 0.1  # for each point
    freshness: float = 0.4  # all that age can take away: enough for a tie, too little to bury

    gate: float = 0.13  # how far above chance the best entry must be
    # Each step by which the best entry clears the gate lowers the bar for the rest by this many.
    widening: float = 2.5
    floor: float = 0.2
    # A miss costs more than a stray line, so the best doubtful entries get a few tokens.
    doubt: float = 0.07  # how far below the gate they may be, or to the floor if about the user
    doubt_tokens: int = 150
    speaker_relevance: float = 0.1
    own_words_relevance: float = 0.05
    preferences: int = 3  # standing preferences that pass without the gate


TUNING = Tuning()


@dataclass(frozen=True, slots=True)
class Ranking:
    index: UserIndex
    score: Scores
    match: Match
    about_user: bool
    current_facts: Mask


def rank(
    index: UserIndex,
    query: Query,
    vectors: VectorMatch | None,
    current_facts: Mask,
    now: float,
    half_life_days: float,
    tuning: Tuning = TUNING,
) -> Ranking:
    # A speaker's name points at their turns, not at the turns in which others greet them.
    names = query.weights.keys() & index.speakers_by_term.keys()
    if names == query.weights.keys():
        names = set()
    keywords = index.match_terms({t: w for t, w in query.weights.items() if t not in names})
    match = fuse(keywords, vectors, tuning.vector)
    score = match.score + _from_surroundings(index, match.score, tuning)
    score += _prior(index, now, half_life_days, tuning)
    relevance = match.relevance
    for name in names:
        for speaker in index.speakers_by_term[name]:
            spoken = index.speaker.values == speaker
            score[spoken] += tuning.named_speaker / len(names)
            relevance[spoken] += tuning.speaker_relevance / len(names)
    if query.about_user:
        score[index.from_user.values] += tuning.own_words
        relevance[index.from_user.values] += tuning.own_words_relevance
    if query.identifiers:  # an order number settles the matter, however long the input
        quoted = index.match_terms(dict.fromkeys(query.identifiers, 1.0)).coverage > 0
        relevance[quoted] = np.maximum(
            relevance[quoted], chance_relevance(len(index)) + tuning.gate
        )
    return Ranking(index, score, match, query.about_user, current_facts)


def relevant(ranking: Ranking, in_view: Mask, tuning: Tuning = TUNING) -> Mask:
    """The gate. Turns `in_view` do not open it: an input always resembles its own conversation."""
    index, relevance = ranking.index, ranking.match.relevance
    gate = chance_relevance(len(index)) + tuning.gate
    anchors = (relevance >= np.float32(gate)) & ~in_view
    bar = gate
    if anchors.any():
        margin = float(relevance[anchors].max()) - gate
        bar = max(min(tuning.floor, gate), gate - tuning.widening * margin)
    passed = np.append(relevance >= np.float32(bar), False)  # NO_ROW points at the spare place
    doubt = min(tuning.floor, gate - tuning.doubt) if ranking.about_user else gate - tuning.doubt
    if doubt < bar:
        rows = best_rows(ranking.score, (relevance >= doubt) & ~in_view, _DOUBTFUL_ROWS)
        passed[rows[index.tokens.values[rows].cumsum() <= tuning.doubt_tokens]] = True
    # A turn brings its reply, and what it replies to. A user's turn replies only to a question.
    previous = index.previous.values[anchors]
    passed[previous[index.asks.values[previous] | ~index.from_user.values[anchors]]] = True
    passed[index.following.values[anchors]] = True
    return passed[:-1]


def shortlist(ranking: Ranking, among: Mask, tokens: int) -> Rows:
    """The best rows without repeats: enough to fill `tokens`, and some for the gaps at the end."""
    rows = best_rows(ranking.score, among, max(_SHORTLIST_ROWS, tokens // 4))
    _, first = np.unique(ranking.index.first_alike.values[rows], return_index=True)
    rows = rows[np.sort(first)]
    # A long entry may be cut or passed over, so it does not close the list.
    filled = np.minimum(ranking.index.tokens.values[rows] + _LABEL_TOKENS, tokens / 8).cumsum()
    return rows[: filled.searchsorted(tokens) + _SPARE_ROWS]


def preferences(ranking: Ranking, among: Mask, tuning: Tuning = TUNING) -> Rows:
    """The standing preferences closest to the query, which a request seldom names."""
    return best_rows(
        ranking.match.relevance, among & ranking.index.standing.values, tuning.preferences
    )


def newest_first(ranking: Ranking, rows: Rows) -> Rows:
    """Of statements that differ from the best one only in what was not asked, the newest leads."""
    if len(rows) < 2:
        return rows
    entries, coverage = ranking.index.entries, ranking.match.coverage
    best = entries[rows[0]]
    places = [
        place
        for place, row in enumerate(rows[:RIVAL_ROWS])
        if coverage[row] >= coverage[rows[0]] > 0
        and (entries[row].kind, entries[row].role, entries[row].speaker)
        == (best.kind, best.role, best.speaker)
        and (entries[row].pinned, entries[row].priority) == (best.pinned, best.priority)
        and same_but_for_a_value(entries[row].text, best.text)
    ]
    rows = rows.copy()
    rows[places] = sorted(rows[places], key=lambda row: (-entries[row].at, -row))
    return rows


def best_rows(score: NDArray[np.floating], among: Mask, limit: int) -> Rows:
    """Highest first; of equals, the newest."""
    rows = among.nonzero()[0][::-1]
    if len(rows) > 4 * limit:
        rows = rows[score[rows] >= np.partition(score[rows], -limit)[-limit]]
    return rows[(-score[rows]).argsort(kind="stable")[:limit]]


def _from_surroundings(index: UserIndex, score: Scores, tuning: Tuning) -> Scores:
    previous, following = index.previous.values, index.following.values
    padded = np.zeros((3, len(score) + 1), np.float32)  # NO_ROW reads the zero at the end
    own, before, after = padded
    np.maximum(score, 0, out=own[:-1])
    before[:-1], after[:-1] = own[previous], own[following]
    session_best = np.zeros(len(index.sessions), np.float32)
    np.maximum.at(session_best, index.session.values, score)
    shares: Scores = (
        tuning.previous * before[:-1]
        + tuning.following * after[:-1]
        + tuning.two_away * (before[previous] + after[following])
        + tuning.session * session_best[index.session.values]
    )
    shares[previous == NO_ROW] += tuning.opening
    return shares


def _prior(index: UserIndex, now: float, half_life_days: float, tuning: Tuning) -> Scores:
    length = np.log(np.maximum(index.tokens.values, 1) / tuning.usual_tokens)
    half_lives = np.maximum(now - index.at.values, 0) / (half_life_days * DAY_SECONDS)
    half_lives[index.pinned] = 0
    prior: Scores = (
        np.minimum(tuning.long * length, -tuning.short * length).clip(min=tuning.worst_length)
        + tuning.priority * index.priority.values
        + tuning.freshness * np.exp2(-half_lives).astype(np.float32)
    )
    prior[index.asks.values] += tuning.asks
    prior[index.is_summary.values] += tuning.summary
    return prior
