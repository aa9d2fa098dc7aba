"""Sessions in SQL: who owns them, and which policy they keep."""

from datetime import UTC, datetime
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, insert, select, update

from contextmode.memory.errors import ConflictError, NotFoundError
from contextmode.memory.recall.entries import SCOPE_COLUMNS, Scope, ensure_scope, merge_scope
from contextmode.memory.storage.tables import scopes, sessions


class SessionState(NamedTuple):
    """A session and its scope, read together."""

    id: int
    name: str
    user: str | None
    policy: str | None
    length: int
    ended_at: datetime | None
    scope: Scope


class SessionKey(NamedTuple):
    """What a caller says of a session. A value left as None keeps the stored one."""

    tenant: str
    name: str
    user: str | None = None
    policy: str | None = None


_OWN_FIELDS = SessionState._fields[:-1]
_BY_NAME = (
    select(*(sessions.c[name] for name in _OWN_FIELDS), *SCOPE_COLUMNS)
    .join_from(sessions, scopes)
    .where(sessions.c.tenant == bindparam("tenant"), sessions.c.name == bindparam("name"))
)


def find_session(connection: Connection, key: SessionKey) -> SessionState | None:
    row = connection.execute(_BY_NAME, {"tenant": key.tenant, "name": key.name}).first()
    if row is None:
        return None
    state = SessionState._make((*row[: len(_OWN_FIELDS)], Scope(*row[len(_OWN_FIELDS) :])))
    if key.user is not None and state.user not in (None, key.user):
        raise ConflictError(f"user: session {key.name!r} belongs to another user")
    return state


def get_session(connection: Connection, key: SessionKey) -> SessionState:
    if state := find_session(connection, key):
        return state
    raise NotFoundError(f"session: there is no session {key.name!r}")


def is_as_asked(state: SessionState, key: SessionKey) -> bool:
    return key.user in (None, state.user) and key.policy in (None, state.policy)


def open_session(connection: Connection, key: SessionKey) -> SessionState:
    """Create the session, or give it the user and policy of the key."""
    state = find_session(connection, key)
    if state is None:
        _create(connection, key)
    elif is_as_asked(state, key):
        return state
    else:
        this = update(sessions).where(sessions.c.id == state.id)
        connection.execute(this.values(policy=key.policy or state.policy))
        if key.user is not None and state.user is None:
            scope = ensure_scope(connection, key.tenant, "user", key.user)
            connection.execute(this.values(user=key.user, scope_id=scope.id))
            merge_scope(connection, state.scope, scope)
    return get_session(connection, key)


def end_session(connection: Connection, state: SessionState) -> None:
    still_open = update(sessions).where(sessions.c.id == state.id, sessions.c.ended_at.is_(None))
    connection.execute(still_open.values(ended_at=datetime.now(UTC)))


def _create(connection: Connection, key: SessionKey) -> None:
    if key.user is None:
        scope = ensure_scope(connection, key.tenant, "session", key.name)
    else:
        scope = ensure_scope(connection, key.tenant, "user", key.user)
    row = key._asdict() | {"scope_id": scope.id, "created_at": datetime.now(UTC)}
    connection.execute(insert(sessions), row)
