"""The schema. A change here needs a migration; a test holds the two together."""

import json
from datetime import datetime
from typing import Any, cast

from sqlalchemy import (
    JSON,
    BigInteger,
    Dialect,
    Index,
    Integer,
    String,
    Table,
    TypeDecorator,
    UniqueConstraint,
    text,
)
from sqlalchemy.orm import registry
from sqlmodel import Field, SQLModel

# SQLite numbers rows only under the type INTEGER, which is 64 bits wide there and 32 on PostgreSQL.
_BigId: Any = BigInteger().with_variant(Integer, "sqlite")
# Ids name vectors and cache entries, so one that was deleted must never be given out again.
_NEVER_REUSE_IDS = {"sqlite_autoincrement": True}


class _JsonText(TypeDecorator[Any]):
    """Any JSON value. In a column of type JSON, SQLite would turn a bare 35.0 into 35."""

    impl = String
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str:
        return json.dumps(value, ensure_ascii=False)

    def process_result_value(self, value: Any, dialect: Dialect) -> Any:
        return json.loads(value)


class Row(SQLModel, registry=registry()):
    """Has a registry of its own, so that an application's SQLModel tables do not mix with ours."""


class _TenantRow(Row):
    id: int | None = Field(default=None, primary_key=True, sa_type=_BigId)
    tenant: str


class SettingRow(Row, table=True):
    """What holds for the whole store, such as the model that made its vectors."""

    __tablename__ = "setting"

    key: str = Field(primary_key=True)
    value: str


class ScopeRow(_TenantRow, table=True):
    """What one search looks through: a user's memory, or an anonymous session's."""

    __tablename__ = "scope"
    __table_args__ = (UniqueConstraint("tenant", "kind", "name"), _NEVER_REUSE_IDS)

    kind: str
    name: str
    seq: int = 0  # of the newest entry
    indexed_seq: int = 0  # entries up to here are in Chroma
    rebuild_seq: int = 0  # entries up to here were lost from Chroma and are being put back
    epoch: int = 0  # advances when a cache cannot catch up by loading what is newer
    large: bool = False  # has a Chroma collection of its own


class SessionRow(_TenantRow, table=True):
    __tablename__ = "session"
    __table_args__ = (
        UniqueConstraint("tenant", "name"),
        Index("ix_session_group", "tenant", "group"),
        _NEVER_REUSE_IDS,
    )

    name: str
    user: str | None = None
    scope_id: int = Field(foreign_key="scope.id", index=True, sa_type=_BigId)
    policy: str | None = None  # JSON: a configured name, or the fields that were set
    length: int = 0  # the number of events, and so the newest one's position
    group: str | None = None
    topic: int = 0  # the newest one's number
    numbered: int = 0  # events up to this position have their topics
    summarised: int = 0  # and up to this one, a place in the rolling summary
    task: str | None = None  # of the newest tool run that named one
    has_runs: bool = False
    active_at: float  # when the last event arrived, whatever time it gave
    created_at: datetime
    ended_at: datetime | None = None


class EventRow(_TenantRow, table=True):
    __tablename__ = "event"
    __table_args__ = (
        UniqueConstraint("session_id", "position"),
        UniqueConstraint("session_id", "key"),
        Index(
            "ix_event_instructions",
            "session_id",
            "position",
            sqlite_where=text("type = 'system_event'"),
            postgresql_where=text("type = 'system_event'"),
        ),
    )

    session_id: int = Field(foreign_key="session.id", sa_type=_BigId)
    position: int
    key: str  # the id that the application knows
    type: str
    at: datetime
    source: str
    priority: int
    pinned: bool
    topic: int = 0
    tokens: int
    tokenizer: str | None  # whose count `tokens` is
    details: dict[str, Any] = Field(sa_type=JSON)  # `metadata`, a name that SQLAlchemy reserves
    message: dict[str, Any] = Field(sa_type=JSON)


class EntryRow(_TenantRow, table=True):
    """A searchable text, such as an event's, with all that ranking needs in one row."""

    __tablename__ = "entry"
    __table_args__ = (UniqueConstraint("scope_id", "seq"), _NEVER_REUSE_IDS)

    scope_id: int = Field(foreign_key="scope.id", sa_type=_BigId)
    seq: int
    event_id: int | None = Field(default=None, foreign_key="event.id", index=True, sa_type=_BigId)
    kind: str
    key: str
    session: str | None
    position: int
    role: str
    speaker: str | None
    source: str
    at: float  # seconds since 1970, UTC
    priority: float
    pinned: bool
    task: str | None
    standing: bool  # states a lasting preference
    tokens: int
    terms: bytes  # little-endian 32-bit term ids
    text: str


class VectorRow(Row, table=True):
    """The copy from which Chroma is rebuilt."""

    __tablename__ = "vector"

    entry_id: int = Field(
        primary_key=True, foreign_key="entry.id", ondelete="CASCADE", sa_type=_BigId
    )
    tenant: str
    model: str  # another model's copy is replaced only once the new one has made its own
    pieces: int
    data: bytes  # little-endian 32-bit floats, piece after piece


class StaleVectorRow(_TenantRow, table=True):
    """Vectors of a removed entry that Chroma still holds."""

    __tablename__ = "stale_vector"

    scope_id: int = Field(index=True, sa_type=_BigId)
    seq: int
    pieces: int


class SummaryRow(_TenantRow, table=True):
    """One segment of a session, made from the raw events at positions `first` to `last`."""

    __tablename__ = "summary"
    __table_args__ = (UniqueConstraint("session_id", "first"),)

    session_id: int = Field(foreign_key="session.id", sa_type=_BigId)
    first: int
    last: int
    at: datetime
    method: str = "extractive"
    offered: bool = False  # to the language model, whether or not its version was taken
    note: str | None = None
    text: str


class DigestRow(Row, table=True):
    """A session's rolling summary. It stands apart so that an `add` does not rewrite it."""

    __tablename__ = "digest"

    session_id: int = Field(primary_key=True, foreign_key="session.id", sa_type=_BigId)
    tenant: str
    segmented: int  # events up to this position belong to a segment
    source_tokens: int  # of all the events that it covers
    text: str | None
    pool: list[Any] = Field(sa_type=JSON)  # the best clauses so far, as they were said


class GroupEntryRow(_TenantRow, table=True):
    __tablename__ = "group_entry"
    __table_args__ = (UniqueConstraint("tenant", "group", "key"), _NEVER_REUSE_IDS)

    group: str
    key: str
    version: int
    removed: bool
    by: str | None
    at: datetime
    value: Any = Field(sa_type=_JsonText)
    conflict: dict[str, Any] | None = Field(sa_type=JSON)


class ToolRunRow(Row, table=True):
    __tablename__ = "tool_run"
    __table_args__ = (
        Index("ix_tool_run_call", "session_id", "call"),
        Index("ix_tool_run_order", "session_id", "event_id"),
    )

    event_id: int = Field(primary_key=True, foreign_key="event.id", sa_type=_BigId)
    tenant: str
    session_id: int = Field(foreign_key="session.id", sa_type=_BigId)
    tool: str
    call: str  # a hash of the tool and its arguments
    task: str | None
    outcome: str
    reason: str | None
    used: bool = False
    distilled: bool
    result: str
    arguments: Any = Field(sa_type=_JsonText)


class JobRow(_TenantRow, table=True):
    """Work that a write left to do. One row stands for all that is due on its subject."""

    __tablename__ = "job"
    __table_args__ = (
        UniqueConstraint("kind", "subject"),
        Index("ix_job_due", "kind", "due"),
        _NEVER_REUSE_IDS,
    )

    kind: str
    subject: int = Field(sa_type=_BigId)
    version: int = 0  # advances with each request, so that one made during a run is not lost
    due: float
    failures: int = 0
    error: str | None = None


def _table(row: type[Row]) -> Table:
    return cast(Table, row.__table__)  # type: ignore[attr-defined]


# The hot paths use Core statements on these: four times faster than going through the models.
settings = _table(SettingRow)
scopes = _table(ScopeRow)
sessions = _table(SessionRow)
events = _table(EventRow)
entries = _table(EntryRow)
vectors = _table(VectorRow)
stale_vectors = _table(StaleVectorRow)
summaries = _table(SummaryRow)
digests = _table(DigestRow)
group_entries = _table(GroupEntryRow)
tool_runs = _table(ToolRunRow)
jobs = _table(JobRow)
