"""Erase events once they are older than the store keeps them."""

import time
from datetime import UTC, datetime, timedelta

from sqlalchemy import Connection, exists, or_, select

from contextmode.memory.agents.ownership import belonging
from contextmode.memory.erasure.erasure import Erasure
from contextmode.memory.sessions.records import SessionState, session_by_id
from contextmode.memory.storage.database import Database
from contextmode.memory.storage.tables import claims, events, group_entries, sessions

EXPIRE_JOB = "expire"

_EVERY_SECONDS = 6 * 3600  # each round that finds anything ends in a purge
_STEP_SESSIONS = 200


class Retention:
    def __init__(self, database: Database, erasure: Erasure, days: float) -> None:
        self._database = database
        self._erasure = erasure
        self._age = timedelta(days=days)
        self._after = 0  # the last session looked at in this round

    def step(self, _: int) -> float | None:
        """The job. A transaction for each session, so that other writers get their turns."""
        cutoff = datetime.now(UTC) - self._age
        own = events.c.session_id == sessions.c.id
        unused = (sessions.c.active_at < cutoff.timestamp()) & ~exists().where(own)
        expired = select(sessions.c.id, sessions.c.tenant).where(
            sessions.c.id > self._after, unused | exists().where(own, events.c.at < cutoff)
        )
        with self._database.reading() as connection:
            found = connection.execute(expired.order_by(sessions.c.id).limit(_STEP_SESSIONS)).all()
        for session_id, tenant in found:
            with self._erasure.erasing(tenant) as eraser:
                if state := session_by_id(eraser.connection, session_id):
                    eraser.events(state, events.c.at < cutoff)
                    if not _is_needed(eraser.connection, state, cutoff):
                        eraser.session(state)
        more = len(found) == _STEP_SESSIONS
        self._after = found[-1].id if more else 0
        return time.time() + _EVERY_SECONDS * (not more)


def _is_needed(connection: Connection, state: SessionState, cutoff: datetime) -> bool:
    """Whether erasing the session would take along something that has not expired."""
    tenant = state.scope.tenant
    entries = belonging(tenant, sessions.c.id == state.id, None).value
    kept = (
        exists().where(events.c.session_id == state.id),
        exists().where(claims.c.tenant == tenant, claims.c.session == state.name),
        exists().where(entries, group_entries.c.at >= cutoff),
    )
    return bool(connection.scalar(select(or_(*kept))))
