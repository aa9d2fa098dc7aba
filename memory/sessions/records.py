"""Sessions in SQL: who owns them, and which policy they keep."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

from sqlalchemy import (
    Connection,
    String,
    bindparam,
    case,
    cast,
    func,
    insert,
    literal_column,
    select,
    update,
)

from contextmode.memory import jobs
from contextmode.memory.errors import ConflictError, NotFoundError
from contextmode.memory.recall.entries import SCOPE_COLUMNS, Scope, ensure_scope, merge_scope
from contextmode.memory.storage.lookup import Lookup
from contextmode.memory.storage.tables import digests, events, scopes, sessions, settings
from contextmode.memory.validation import Checked, Id, PageSize, Time

DIGEST_JOB = "digest"
SECRETS_KEY = "secrets:"  # and a session's id: the setting that holds the hashes of its secrets
SECRETS_KEY_OF_SESSION = literal_column(f"'{SECRETS_KEY}'", String) + cast(sessions.c.id, String)
SECRETS = select(settings.c.value).where(settings.c.key == SECRETS_KEY_OF_SESSION).scalar_subquery()


class SessionState(NamedTuple):
    """A session with its rolling summary and its scope, read together. See `SessionRow`."""

    id: int
    name: str
    user: str | None
    policy: str | None
    group: str | None
    length: int
    topic: int
    numbered: int
    summarised: int
    extracted: int
    read_by_model: int
    task: str | None
    has_runs: bool
    resends: bool
    revision: int
    active_at: float
    ended_at: datetime | None
    summary: str | None
    secrets: str | None  # their hashes; None until the session holds a secret or asks for one
    scope: Scope


class SessionKey(NamedTuple):
    """What a caller says of a session. A value left as None keeps the stored one."""

    tenant: str
    name: str
    user: str | None = None
    policy: str | None = None
    group: str | None = None


class SessionFilter(Checked):
    user: Id | None = None
    group: Id | None = None
    ended: bool | None = None
    active_since: Time | None = None
    after: Id | None = None  # the last id of the page before
    limit: PageSize = 100


@dataclass(frozen=True, slots=True)
class SessionInfo:
    id: str
    user: str | None
    group: str | None
    events: int
    created_at: datetime
    active_at: datetime
    ended_at: datetime | None
    summary: str | None


_OWN_FIELDS = SessionState._fields[:-3]
_STATE = select(
    *(sessions.c[name] for name in _OWN_FIELDS), digests.c.text, SECRETS, *SCOPE_COLUMNS
)
_STATE = _STATE.select_from(sessions.join(scopes).outerjoin(digests))
_BY_NAME = Lookup(
    _STATE.where(sessions.c.tenant == bindparam("tenant"), sessions.c.name == bindparam("name"))
)
_BY_ID = Lookup(_STATE.where(sessions.c.id == bindparam("id")))


def session_by_id(connection: Connection, session_id: int) -> SessionState | None:
    return _state(_BY_ID.rows(connection, {"id": session_id}))


def still_valid(connection: Connection, state: SessionState) -> SessionState | None:
    """The session now, unless it or any of its events were erased or abandoned since `state`."""
    now = session_by_id(connection, state.id)
    return now if now and now.revision == state.revision else None


def find_session(connection: Connection, key: SessionKey) -> SessionState | None:
    state = _state(_BY_NAME.rows(connection, {"tenant": key.tenant, "name": key.name}))
    if state and key.user is not None and state.user not in (None, key.user):
        raise ConflictError(f"user: session {key.name!r} belongs to another user")
    return state


def get_session(connection: Connection, key: SessionKey) -> SessionState:
    if state := find_session(connection, key):
        return state
    raise NotFoundError(f"session: there is no session {key.name!r}")


def is_as_asked(state: SessionState, key: SessionKey) -> bool:
    asked = ((key.user, state.user), (key.policy, state.policy), (key.group, state.group))
    return all(wanted in (None, stored) for wanted, stored in asked)


def without_memory(state: SessionState | None, key: SessionKey) -> SessionState:
    """The session, or an empty one, with nothing to recall: enough to try a request on."""
    nothing = Scope(0, key.tenant, 0, 0, 0, 0, large=False, claims=0)
    if state is not None:
        return state._replace(scope=nothing, user=state.user or key.user)
    counts = dict.fromkeys(
        (
            "id",
            "length",
            "topic",
            "numbered",
            "summarised",
            "extracted",
            "read_by_model",
            "revision",
        ),
        0,
    )
    blank: dict[str, Any] = dict.fromkeys(SessionState._fields) | counts
    return SessionState(**blank)._replace(
        name=key.name, user=key.user, policy=key.policy, scope=nothing
    )


def open_session(connection: Connection, key: SessionKey) -> SessionState:
    """Create the session, or give it the user, policy and group of the key."""
    state = find_session(connection, key)
    if state is None:
        _create(connection, key)
    elif is_as_asked(state, key):
        return state
    else:
        this = update(sessions).where(sessions.c.id == state.id)
        connection.execute(
            this.values(policy=key.policy or state.policy, group=key.group or state.group)
        )
        if state.length:  # another policy may want more of it summarised
            jobs.request(connection, key.tenant, DIGEST_JOB, state.id)
        if key.user is not None and state.user is None:
            scope = ensure_scope(connection, key.tenant, "user", key.user)
            connection.execute(this.values(user=key.user, scope_id=scope.id))
            merge_scope(connection, state.scope, scope)
    return get_session(connection, key)


def lockable_scope(state: SessionState | None, key: SessionKey) -> int | None:
    """The one scope that a write changes, unless it also creates the session or identifies it."""
    return state.scope.id if state and key.user in (None, state.user) else None


def end_session(connection: Connection, state: SessionState) -> None:
    """Unless an event has arrived since `state` was read, which keeps the session open."""
    unchanged = update(sessions).where(sessions.c.id == state.id, sessions.c.length == state.length)
    connection.execute(unchanged.values(ended_at=datetime.now(UTC)))


def request_digests(connection: Connection, tenant: str, names: set[str]) -> None:
    if names:
        named = select(sessions.c.id).where(sessions.c.tenant == tenant, sessions.c.name.in_(names))
        for session_id in connection.scalars(named).all():
            jobs.request(connection, tenant, DIGEST_JOB, session_id)


def list_sessions(
    connection: Connection, tenant: str, wanted: SessionFilter, name: str | None = None
) -> list[SessionInfo]:
    """The most recently created first."""
    own = sessions.c
    counted = select(func.count()).where(events.c.session_id == own.id).scalar_subquery()
    held = case((own.revision > 0, counted), else_=own.length).label("held")  # some may be erased
    found = select(sessions, held, digests.c.text).outerjoin(digests).where(own.tenant == tenant)
    if name is not None:
        found = found.where(own.name == name)
    if wanted.user is not None:
        scope = select(scopes.c.id).filter_by(tenant=tenant, kind="user", name=wanted.user)
        found = found.where(own.scope_id == scope.scalar_subquery())
    if wanted.group is not None:
        found = found.where(own.group == wanted.group)
    if wanted.ended is not None:
        found = found.where(own.ended_at.is_not(None) == wanted.ended)
    if wanted.active_since is not None:
        found = found.where(own.active_at >= wanted.active_since.timestamp())
    if wanted.after is not None:
        found = found.where(own.id < get_session(connection, SessionKey(tenant, wanted.after)).id)
    return [
        SessionInfo(
            row.name, row.user, row.group, row.held, row.created_at,
            datetime.fromtimestamp(row.active_at, UTC), row.ended_at, row.text,
        )
        for row in connection.execute(found.order_by(own.id.desc()).limit(wanted.limit))
    ]  # fmt: skip


def _state(rows: Sequence[Sequence[Any]]) -> SessionState | None:
    split = len(SessionState._fields) - 1
    return SessionState._make((*rows[0][:split], Scope(*rows[0][split:]))) if rows else None


def _create(connection: Connection, key: SessionKey) -> None:
    if key.user is None:
        scope = ensure_scope(connection, key.tenant, "session", key.name)
    else:
        scope = ensure_scope(connection, key.tenant, "user", key.user)
    row = key._asdict() | {"scope_id": scope.id, "created_at": datetime.now(UTC)}
    connection.execute(insert(sessions), row | {"active_at": time.time()})
