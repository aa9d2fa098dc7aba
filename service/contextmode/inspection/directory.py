"""Users and sessions, found by a part of their ids."""

from dataclasses import dataclass
from datetime import UTC, datetime

from sqlalchemy import Connection, func, select

from contextmode.inspection.listing import NamePage, paged
from contextmode.memory.sessions.records import SessionKey, get_session
from contextmode.memory.storage.tables import claims, scopes, sessions
from contextmode.memory.validation import Id


class SessionSearch(NamePage):
    user: Id | None


@dataclass(frozen=True, slots=True)
class UserLine:
    id: str
    sessions: int
    claims: int
    active_at: datetime | None


@dataclass(frozen=True, slots=True)
class UserLines:
    users: list[UserLine]
    next: str | None


@dataclass(frozen=True, slots=True)
class SessionLine:
    id: str
    user: str | None
    length: int  # the position of its newest event
    topics: int
    active_at: datetime
    ended: bool


@dataclass(frozen=True, slots=True)
class SessionLines:
    sessions: list[SessionLine]
    next: str | None


def list_users(connection: Connection, tenant: str, page: NamePage) -> UserLines:
    theirs = sessions.c.scope_id == scopes.c.id
    found = select(
        scopes.c.name,
        select(func.count()).where(theirs).correlate(scopes).scalar_subquery(),
        select(func.count()).where(claims.c.scope_id == scopes.c.id).scalar_subquery(),
        select(func.max(sessions.c.active_at)).where(theirs).scalar_subquery(),
    ).where(scopes.c.tenant == tenant, scopes.c.kind == "user", page.matches(scopes.c.name))
    found = found.where(scopes.c.name > (page.after or "")).order_by(scopes.c.name)
    users = [
        UserLine(name, opened, said, active_at and datetime.fromtimestamp(active_at, UTC))
        for name, opened, said, active_at in connection.execute(found.limit(page.limit + 1))
    ]
    return UserLines(*paged(users, page.limit, lambda user: user.id))


def search_sessions(connection: Connection, tenant: str, page: SessionSearch) -> SessionLines:
    own = sessions.c
    found = select(sessions).where(own.tenant == tenant, page.matches(own.name))
    if page.user is not None:
        scope = select(scopes.c.id).filter_by(tenant=tenant, kind="user", name=page.user)
        found = found.where(own.scope_id == scope.scalar_subquery())
    if page.after is not None:
        found = found.where(own.id < get_session(connection, SessionKey(tenant, page.after)).id)
    lines = [
        SessionLine(
            row.name, row.user, row.length, row.topic + bool(row.length),
            datetime.fromtimestamp(row.active_at, UTC), row.ended_at is not None,
        )
        for row in connection.execute(found.order_by(own.id.desc()).limit(page.limit + 1))
    ]  # fmt: skip
    return SessionLines(*paged(lines, page.limit, lambda line: line.id))
