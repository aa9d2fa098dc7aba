"""Order a scope's entries for a query, and decide which of them are worth a prompt."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np
from numpy.typing import NDArray

from contextmode.memory.recall.entries import DAY_SECONDS
from contextmode.memory.recall.periods import period_named
from contextmode.memory.recall.query import Query
from contextmode.memory.recall.user_index import NO_ROW, UserIndex, step
from contextmode.retrieval.arrays import Mask, Rows, Scores
from contextmode.retrieval.fusion import Match, chance_relevance, fuse
from contextmode.retrieval.keywords import KeywordMatch
from contextmode.retrieval.likeness import same_but_for_a_value
from contextmode.retrieval.similarity import VectorMatch

_SHORTLIST_ROWS = 2000
_SPARE_ROWS = 5
_LABEL_TOKENS = 2
RIVAL_ROWS = 8  # how far down a list a newer version of its best statement is looked for
_DOUBTFUL_ROWS = 4


@dataclass(frozen=True)
class Tuning:
    """Weights add to standard scores; levels, from `gate` on, are on the cosine's scale."""

    keyword: float = 0.4
    vector: float = 1.5
    name_keyword: float = 0.1  # of a keyword's weight, for one that names a speaker
    # An answer seldom repeats the question, so a turn takes a share of its neighbours' scores.
    previous: float = 0.4
    following: float = 0.05
    two_away: float = 0.15
    opening: float = 1.6  # makes up for a first turn's lack of turns before it
    session: float = 0.35  # of the best score in the same session
    # For holding all of the query's terms: itself, within two turns, and within its session.
    own_terms: float = 2.0
    nearby_terms: float = 6.0
    session_terms: float = 3.0
    # The subject is the speaker whom the query names first, or the user if it is about the user.
    named_speaker: float = 2.7
    own_words: float = 1.7
    first_person: float = 1.8  # for the subject's turns about themselves
    period: float = 7.5  # for what was said in the days that the query names
    period_elsewhere: float = 3.5  # or in those days of another zone, if the user's is unknown
    time: float = 4.3  # for a turn that tells a time, if the query asks for one
    name: float = 2.8  # likewise for a name
    echo: float = -4.0  # a turn that only repeats the words before it adds nothing
    asks: float = -1.5  # a turn that ends in a question rarely holds an answer
    # For each factor e in length: short turns say little, and long ones cost more than they say.
    short: float = -0.3
    long: float = -2.0
    usual_tokens: int = 50
    worst_length: float = -4.0
    summary: float = -2.0  # it holds many terms, but the turn that said them is the better hit
    priority: float = 0.1  # for each point
    freshness: float = 0.4  # all that age can take away: enough for a tie, too little to bury

    same_session: float = 7.0  # what a search's hit loses if a better one is from its session
    reply: float = 3.5  # or if it is the reply to that session's best, and so may hold the answer

    gate: float = 0.13  # how far above chance the best entry must be
    # Each step by which the best entry clears the gate lowers the bar for the rest by this many.
    widening: float = 2.5
    floor: float = 0.2
    # A miss costs more than a stray line, so the best doubtful entries get a few tokens.
    doubt: float = 0.07  # how far below the gate they may be, or to the floor if about the user
    doubt_tokens: int = 150
    speaker_relevance: float = 0.1
    own_words_relevance: float = 0.05
    period_relevance: float = 0.15
    preferences: int = 3  # standing preferences that pass without the gate


TUNING = Tuning()


@dataclass(frozen=True, slots=True)
class Ranking:
    index: UserIndex
    score: Scores
    match: Match
    about_user: bool
    current_facts: Mask
    in_period: Mask | None


def rank(
    index: UserIndex,
    query: Query,
    vectors: VectorMatch | None,
    current_facts: Mask,
    now: datetime,
    half_life_days: float,
) -> Ranking:
    period = period_named(query.question, now)
    weights = query.topic(dated=period is not None)
    # A speaker's name points at their turns, not at the turns in which others greet them.
    names = index.speakers_named(query)
    if len(names) == len(weights):
        names = {}
    for term in names:
        weights[term] *= TUNING.name_keyword
    keywords = index.match_terms(weights)
    match = fuse(keywords, vectors, TUNING.vector, TUNING.keyword)
    score = match.score + _from_surroundings(index, match.score, keywords)
    score += index.derived(_form)
    score += _freshness(index, now.timestamp(), half_life_days)
    bonus = _about_subject(index, query, names, match.relevance)
    if query.asks("asks_time"):
        bonus[index.having("holds_time")] += TUNING.time
    if query.asks("asks_name"):
        bonus[index.having("holds_name")] += TUNING.name
    # Being of the right kind lifts no entry that matches worse than most.
    score += bonus * ((match.score + 1) / 2).clip(0, 1)
    relevance, in_period = match.relevance, None
    if period:
        at = index.at.values
        in_period = (at >= period.start) & (at < period.end)
        maybe = (at >= period.earliest) & (at < period.latest)
        score[maybe] += np.where(in_period[maybe], TUNING.period, TUNING.period_elsewhere)
        if query.about_user or names:  # a period that holds every turn singles out none
            relevance[maybe] += TUNING.period_relevance * (1 - in_period.sum() / len(index))
            if query.names_only_days:  # there is nothing else for a turn to resemble
                relevance[maybe] = np.maximum(relevance[maybe], TUNING.floor)
    if query.identifiers:  # an order number settles the matter, however long the input
        quoted = index.match_terms(dict.fromkeys(query.identifiers, 1.0)).coverage > 0
        relevance[quoted] = np.maximum(
            relevance[quoted], chance_relevance(len(index)) + TUNING.gate
        )
    return Ranking(index, score, match, query.about_user, current_facts, in_period)


def relevant(ranking: Ranking, in_view: Mask) -> Mask:
    """The gate. Turns `in_view` do not open it: an input always resembles its own conversation."""
    index, relevance = ranking.index, ranking.match.relevance
    gate = chance_relevance(len(index)) + TUNING.gate
    anchors = (relevance >= np.float32(gate)) & ~in_view
    bar = gate
    if anchors.any():
        margin = float(relevance[anchors].max()) - gate
        bar = max(min(TUNING.floor, gate), gate - TUNING.widening * margin)
    passed = np.append(relevance >= np.float32(bar), False)  # NO_ROW points at the spare place
    doubt = min(TUNING.floor, gate - TUNING.doubt) if ranking.about_user else gate - TUNING.doubt
    if doubt < bar:
        rows = best_rows(ranking.score, (relevance >= doubt) & ~in_view, _DOUBTFUL_ROWS)
        passed[rows[index.tokens.values[rows].cumsum() <= TUNING.doubt_tokens]] = True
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


def preferences(ranking: Ranking, among: Mask) -> Rows:
    """The standing preferences closest to the query, which a request seldom names."""
    return best_rows(
        ranking.match.relevance, among & ranking.index.standing.values, TUNING.preferences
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
        and (ranking.in_period is None or ranking.in_period[row] == ranking.in_period[rows[0]])
        and same_but_for_a_value(entries[row].text, best.text)
    ]
    rows = rows.copy()
    rows[places] = sorted(rows[places], key=lambda row: (-entries[row].at, -row))
    return rows


def across_sessions(ranking: Ranking, rows: Rows) -> Rows:
    """Reorder rows so that one long exchange does not crowd out every other session."""
    scores = np.sort(ranking.score[rows])[::-1].tolist()  # by place, which `newest_first` changed
    best_of: dict[str | None, int] = {}
    for place, row in enumerate(rows.tolist()):
        session = ranking.index.entries[row].session
        if session is not None and (best := best_of.setdefault(session, row)) != row:
            replies = ranking.index.previous.values[row] == best
            scores[place] -= TUNING.reply if replies else TUNING.same_session
    return rows[np.argsort(-np.array(scores), kind="stable")]


def best_rows(score: NDArray[np.floating], among: Mask, limit: int) -> Rows:
    """Highest first; of equals, the newest."""
    rows = among.nonzero()[0][::-1]
    if len(rows) > 4 * limit:
        rows = rows[score[rows] >= np.partition(score[rows], -limit)[-limit]]
    return rows[(-score[rows]).argsort(kind="stable")[:limit]]


def _from_surroundings(index: UserIndex, score: Scores, keywords: KeywordMatch) -> Scores:
    nearby, session = index.derived(_nearby), index.session.values
    lent = np.zeros(len(score) + 1, np.float32)  # NO_ROW reads the zero at the end
    np.maximum(score, 0, out=lent[:-1])
    two_before, before, after, two_after = (lent.take(rows) for rows in nearby[1:])
    of_session = np.zeros(len(index.sessions), np.float32)
    np.maximum.at(of_session, session, TUNING.session * score)
    of_session += TUNING.session_terms * keywords.pooled_coverage(
        session[keywords.rows], len(of_session)
    )
    shares: Scores = (
        TUNING.previous * before
        + TUNING.following * after
        + TUNING.two_away * (two_before + two_after)
        + TUNING.nearby_terms * keywords.pooled_coverage(nearby.take(keywords.rows, 1), len(score))
        + TUNING.own_terms * keywords.coverage
        + of_session[session]
    )
    return shares


def _nearby(index: UserIndex) -> Rows:
    """A column for each row: itself, the two turns before it and the two after."""
    previous, following = index.previous.values, index.following.values
    around = [step(previous, previous), previous, following, step(following, following)]
    return np.array([np.arange(len(index)), *around])


def _about_subject(
    index: UserIndex, query: Query, names: dict[str, list[int]], relevance: Scores
) -> Scores:
    """The score of turns by whomever the query is about. It adds to their `relevance` too."""
    score = np.zeros(len(index), np.float32)
    if query.about_user:
        relevance[index.from_user.values] += TUNING.own_words_relevance
        if not query.asks("about_assistant"):
            score[index.from_user.values] = TUNING.own_words
    for place, speakers in enumerate(names.values()):
        for speaker in speakers:
            spoken = index.speaker.values == speaker
            relevance[spoken] += TUNING.speaker_relevance / len(names)
            if place == 0:
                score[spoken] = TUNING.named_speaker
    if query.about_user or names:
        score[(score > 0) & index.having("about_user")] += TUNING.first_person
    return score


def _form(index: UserIndex) -> Scores:
    """What an entry is worth whatever the query."""
    length = np.log(np.maximum(index.tokens.values, 1) / TUNING.usual_tokens)
    form: Scores = (
        np.minimum(TUNING.long * length, -TUNING.short * length).clip(min=TUNING.worst_length)
        + TUNING.priority * index.priority.values
        + TUNING.echo * index.echo.values
    )
    form[index.in_dialogue.values & (index.previous.values == NO_ROW)] += TUNING.opening
    form[index.asks.values] += TUNING.asks
    form[index.is_summary.values] += TUNING.summary
    return form


def _freshness(index: UserIndex, now: float, half_life_days: float) -> Scores:
    half_lives = np.minimum(index.at.values - now, 0) / (half_life_days * DAY_SECONDS)
    if index.pinned:
        half_lives[index.pinned] = 0
    freshness: Scores = np.exp2(half_lives, dtype=np.float32) * np.float32(TUNING.freshness)
    return freshness
