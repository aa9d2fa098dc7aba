"""A tenant at a glance: what it stores, and its prompts by the hour."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated

from pydantic import Field
from sqlalchemy import ColumnElement, Connection, func, select

from contextmode.memory.storage.tables import documents, events, scopes, sessions
from contextmode.memory.traces.records import HOUR_SECONDS, KEPT_HOURS
from contextmode.memory.traces.tables import traffic
from contextmode.memory.validation import Checked

ACTIVE_MINUTES = 30


class Period(Checked):
    hours: Annotated[int, Field(ge=1, le=KEPT_HOURS)]


@dataclass(frozen=True, slots=True)
class Hour:
    start: datetime
    prompts: int = 0
    tokens: int = 0  # sent to the model
    full_tokens: int = 0  # that would have been sent with each session's whole history
    seconds: float = 0  # spent on building them


@dataclass(frozen=True, slots=True)
class Overview:
    users: int
    sessions: int
    active_sessions: int
    events: int
    documents: int
    traffic: list[Hour]  # oldest first, ending with the present hour


def overview_of(connection: Connection, tenant: str, period: Period) -> Overview:
    own_sessions = select(sessions.c.id).where(sessions.c.tenant == tenant)
    own_scopes = select(scopes.c.id).where(scopes.c.tenant == tenant)
    return Overview(
        users=_count(connection, scopes.c.tenant == tenant, scopes.c.kind == "user"),
        sessions=_count(connection, sessions.c.tenant == tenant),
        active_sessions=count_active(connection, tenant),
        events=_count(connection, events.c.session_id.in_(own_sessions)),
        documents=_count(connection, documents.c.scope_id.in_(own_scopes)),
        traffic=_traffic(connection, tenant, period.hours),
    )


def count_active(connection: Connection, tenant: str) -> int:
    recent = sessions.c.active_at > time.time() - 60 * ACTIVE_MINUTES
    return _count(connection, sessions.c.tenant == tenant, sessions.c.ended_at.is_(None), recent)


def _traffic(connection: Connection, tenant: str, hours: int) -> list[Hour]:
    first = int(time.time() // HOUR_SECONDS) - hours + 1
    columns = (traffic.c[name] for name in ("hour", "prompts", "tokens", "full_tokens", "seconds"))
    rows = select(*columns).where(traffic.c.tenant == tenant, traffic.c.hour >= first)
    counted = {hour: figures for hour, *figures in connection.execute(rows)}
    return [
        Hour(datetime.fromtimestamp(hour * HOUR_SECONDS, UTC), *counted.get(hour, ()))
        for hour in range(first, first + hours)
    ]


def _count(connection: Connection, *which: ColumnElement[bool]) -> int:
    return connection.execute(select(func.count()).where(*which)).scalar_one()
