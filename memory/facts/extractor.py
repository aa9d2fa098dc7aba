"""Take the facts from a session's new turns, and hide the secrets that turn up."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

from sqlalchemy import update

from contextmode.memory import jobs
from contextmode.memory.facts.claims import Fact, add_claims, claims_of
from contextmode.memory.facts.standing import Judge
from contextmode.memory.facts.turn_reader import TurnReader
from contextmode.memory.facts.utterances import utterances
from contextmode.memory.language.heads import Heads
from contextmode.memory.language.masking import Masker
from contextmode.memory.language.tagger import tag_turn
from contextmode.memory.sessions.records import SessionState, still_valid
from contextmode.memory.sessions.secrets import hide_secrets
from contextmode.memory.storage.database import Database
from contextmode.memory.storage.tables import sessions
from contextmode.retrieval.errors import UnavailableError

READ_JOB = "read"

_STEP_EVENTS = 200
_BACKLOG_TURNS = 12
_EARLIER_EVENTS = 12  # enough to hold the turns that the first new one answers


class Extractor:
    def __init__(
        self,
        database: Database,
        judge_of: Callable[[str], Judge],
        heads: Heads,
        masker: Masker,
        has_model: bool,
        is_idle: Callable[[], bool],
    ) -> None:
        self._has_model = has_model
        self._database = database
        self._judge_of = judge_of
        self._heads = heads
        self._is_idle = is_idle
        self._masker = masker

    def step(self, state: SessionState) -> bool:
        """Whether more turns remain. Each is read once, whichever threads get here."""
        if state.extracted >= state.length:
            return False

        def stored(key: str) -> list[Fact]:
            with self._database.reading() as connection:
                return claims_of(connection, state.scope, "", [key])

        judge = self._judge_of(state.scope.tenant)
        last = min(state.length, state.extracted + _STEP_EVENTS)
        with self._database.reading() as connection:
            said = utterances(connection, state, state.extracted - _EARLIER_EVENTS, last)
        reader = TurnReader(judge, self._is_lasting, stored, cache(tag_turn))
        new = [number for number, turn in enumerate(said) if turn.position > state.extracted]
        # Tagging is most of the work, and may take a second core while no prompt wants it.
        if len(new) >= _BACKLOG_TURNS and self._is_idle():
            with ThreadPoolExecutor(2, "tag") as pool:
                list(pool.map(partial(reader.tag_ahead, said), new))
        for number in new:
            reader.read(state.name, said, number)
        with self._database.writing(state.scope.id) as connection:
            if (now := still_valid(connection, state)) is None:
                return True
            if now.extracted == state.extracted:
                add_claims(connection, now.scope, reader.claims, judge.fields)
                hide_secrets(connection, now, reader.secrets.get(now.name, ()), self._masker)
                connection.execute(
                    update(sessions).where(sessions.c.id == now.id).values(extracted=last)
                )
                if self._has_model:  # after a pause, so that one call reads a turn and its reply
                    jobs.request(
                        connection, now.scope.tenant, READ_JOB, now.id, jobs.GATHERING_SECONDS
                    )
        return last < state.length

    def _is_lasting(self, texts: Sequence[str]) -> list[float]:
        try:
            return self._heads.chances("lasting", texts)
        except UnavailableError:  # the turn is still recalled, and other sessions must not wait
            return [0.0] * len(texts)
