"""A session's upkeep: take its facts, number its topics, summarise it, and close it when idle."""

import time
from collections.abc import Callable

from sqlalchemy import update

from contextmode.memory import jobs
from contextmode.memory.facts.extractor import Extractor
from contextmode.memory.sessions.records import (
    DIGEST_JOB,
    SessionState,
    end_session,
    session_by_id,
    still_valid,
)
from contextmode.memory.storage.database import Database
from contextmode.memory.storage.tables import sessions
from contextmode.memory.summaries import records, topics
from contextmode.memory.summaries.clauses import Turn, clauses_of
from contextmode.memory.summaries.extractive import choose, summarise
from contextmode.memory.summaries.plan import RulesOf, SummaryRules, segments_of, summarise_through
from contextmode.retrieval.encoder.loader import Encoder

REWRITE_JOB = "rewrite"

_STEP_EVENTS = 400
# Clauses kept beyond those shown, so that the summary can be made again as their worth changes.
_POOL_FACTOR = 2


class Digester:
    def __init__(
        self,
        database: Database,
        encoder: Encoder,
        extractor: Extractor,
        rules_of: RulesOf,
        has_model: bool,
        evict: Callable[[SessionState, float], None],
        count_summary: Callable[[str, int], None],
    ) -> None:
        self._database = database
        self._encoder = encoder
        self._extractor = extractor
        self._rules_of = rules_of
        self._has_model = has_model
        self._evict = evict
        self._count_summary = count_summary

    def step(self, session_id: int) -> float | None:
        """The job. It comes back when the session would be idle."""
        state = self._state(session_id)
        if state is None:
            return None
        rules = self._rules_of(state)
        more_to_extract = self._extractor.step(state)
        if self._number_topics(state, rules) or more_to_extract:
            return time.time()
        idle_at = state.active_at + rules.idle_seconds
        if state.ended_at is not None or time.time() >= idle_at:
            self.end(state._replace(extracted=(self._state(state.id) or state).extracted))
            return None
        if rules.rolling:
            with self._database.reading() as connection:
                through = summarise_through(records.pending_shapes(connection, state), rules)
            if through is not None:
                self._summarise(state.id, through, rules, complete=False)
        return idle_at

    def end(self, state: SessionState) -> None:
        """Summarise all that the state holds, close the session, and free its memory."""
        rules = self._rules_of(state)
        self.extract(state)
        self._summarise(state.id, state.length, rules, complete=True)
        if state.ended_at is None:
            with self._database.writing(state.scope.id) as connection:
                end_session(connection, state)
        self._evict(state, rules.idle_seconds)

    def extract(self, state: SessionState) -> SessionState:
        """Take the facts of all that the state holds, now rather than in the background."""
        length = state.length
        while state.extracted < length:
            self._extractor.step(state)
            state = self._state(state.id) or state._replace(extracted=length)
        return state

    def preview(self, state: SessionState) -> str | None:
        """The summary as `end` would make it, with nothing stored."""
        rules = self._rules_of(state)
        with self._database.reading() as connection:
            turns = records.turns_between(connection, state.id, state.summarised + 1, state.length)
            before = records.load_digest(connection, state)
            _, digest = _digest(before, [turn for turn, _ in turns], [], state, rules)
            return records.rolling_text(connection, state, digest, rules)

    def regenerate(self, state: SessionState) -> None:
        with self._database.writing(state.scope.id) as connection:
            if current := session_by_id(connection, state.id):
                records.discard_summaries(connection, current)
                jobs.request(connection, state.scope.tenant, DIGEST_JOB, state.id)
        self._summarise(state.id, state.summarised, self._rules_of(state), complete=True)

    def _state(self, session_id: int) -> SessionState | None:
        with self._database.reading() as connection:
            return session_by_id(connection, session_id)

    def _number_topics(self, state: SessionState, rules: SummaryRules) -> bool:
        """Whether it got further, yet not to the end."""
        if state.numbered == state.length:
            return False
        with self._database.reading() as connection:
            numbering = topics.find_topics(
                connection, state, state.numbered, rules.topic_threshold, self._encoder
            )
        if numbering.through <= state.numbered:
            return False
        with self._database.writing(state.scope.id) as connection:
            topics.store_topics(connection, state, numbering)
            reached = {"numbered": numbering.through, "topic": state.topic + len(numbering.changes)}
            connection.execute(update(sessions).where(sessions.c.id == state.id).values(reached))
        return numbering.through < state.length

    def _summarise(
        self, session_id: int, through: int, rules: SummaryRules, complete: bool
    ) -> None:
        while (state := self._state(session_id)) and self._advance(state, through, rules, complete):
            pass

    def _advance(
        self, state: SessionState, through: int, rules: SummaryRules, complete: bool
    ) -> bool:
        """Take one bounded step towards `through`; False if there was none to take."""
        reach = max(min(through, state.summarised + _STEP_EVENTS), state.summarised)
        complete = complete and reach >= through
        with self._database.reading() as connection:
            before = records.load_digest(connection, state)
            if reach == state.summarised and not (complete and before.segmented < reach):
                return False
            turns = records.turns_between(connection, state.id, before.segmented + 1, reach)
            segments = segments_of(turns, complete)
            if reach < through and len(segments) > 1:
                segments.pop()  # the step may end inside it
            made, digest = _digest(before, [turn for turn, _ in turns], segments, state, rules)
            digest = digest._replace(segmented=reach) if complete else digest
            rolling = records.rolling_text(connection, state, digest, rules)
        with self._database.writing(state.scope.id) as connection:
            now = still_valid(connection, state)
            if now is None or (now.summarised, now.summary) != (state.summarised, state.summary):
                return True  # another thread got there first: look again
            if records.load_digest(connection, now).segmented != before.segmented:
                return True
            records.add_segments(connection, now, made, rules.counter)
            records.save_digest(connection, now, digest, rolling)
            connection.execute(
                update(sessions).where(sessions.c.id == now.id).values(summarised=reach)
            )
            needed = (
                complete or digest.source_tokens + rules.trigger_tokens / 2 > rules.verbatim_tokens
            )
            if self._has_model and needed:
                jobs.request(connection, now.scope.tenant, REWRITE_JOB, now.id)
        if rolling and reach > state.summarised:
            self._count_summary(state.scope.tenant, rules.counter.count(rolling))
        return True


def _digest(
    before: records.Digest,
    turns: list[Turn],
    segments: list[list[Turn]],
    state: SessionState,
    rules: SummaryRules,
) -> tuple[list[tuple[int, int, str]], records.Digest]:
    """The segments' summaries, and the digest with the turns that are new to it."""
    count = rules.counter.count
    clauses = list(clauses_of(turns))
    made, last = [], before.segmented
    for segment in segments:
        first, last = segment[0].position, segment[-1].position
        own = [clause for clause in clauses if first <= clause.position <= last]
        if text := summarise(own, rules.size(sum(turn.tokens for turn in segment)), count):
            made.append((first, last, text))
    new_tokens = sum(turn.tokens for turn in turns if turn.position > state.summarised)
    pool = [*before.pool, *(clause for clause in clauses if clause.position > state.summarised)]
    pool = choose(pool, _POOL_FACTOR * rules.summary_tokens, count)
    return made, records.Digest(last, before.source_tokens + new_tokens, pool)
