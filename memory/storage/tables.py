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
BigId: Any = BigInteger().with_variant(Integer, "sqlite")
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


class TenantRow(Row):
    id: int | None = Field(default=None, primary_key=True, sa_type=BigId)
    tenant: str


class SettingRow(Row, table=True):
    """What holds for the whole store, such as the model that made its vectors."""

    __tablename__ = "setting"

    key: str = Field(primary_key=True)
    value: str


class ScopeRow(TenantRow, table=True):
    """What one search looks through: a user's memory, an anonymous session's, or a collection."""

    __tablename__ = "scope"
    __table_args__ = (UniqueConstraint("tenant", "kind", "name"), _NEVER_REUSE_IDS)

    kind: str
    name: str
    seq: int = 0  # of the newest entry
    indexed_seq: int = 0  # entries up to here are in Chroma
    rebuild_seq: int = 0  # entries up to here were lost from Chroma and are being put back
    epoch: int = 0  # advances when a cache cannot catch up by loading what is newer
    large: bool = False  # has a Chroma collection of its own
    claims: int = 0  # how many have been made in it


class SessionRow(TenantRow, table=True):
    __tablename__ = "session"
    __table_args__ = (
        UniqueConstraint("tenant", "name"),
        Index("ix_session_group", "tenant", "group"),
        _NEVER_REUSE_IDS,
    )

    name: str
    user: str | None = None
    scope_id: int = Field(foreign_key="scope.id", index=True, sa_type=BigId)
    policy: str | None = None  # JSON: a configured name, or the fields that were set
    length: int = 0  # the number of events, and so the newest one's position
    group: str | None = None
    topic: int = 0  # the newest one's number
    numbered: int = 0  # events up to this position have their topics
    summarised: int = 0  # and up to this one, a place in the rolling summary
    extracted: int = 0  # and up to these, their facts taken by the tagger and by the language model
    read_by_model: int = 0
    task: str | None = None  # of the newest tool run that named one
    has_runs: bool = False
    resends: bool = False  # its client sends the proxy its history, and not only what is new
    # Advances when events are erased or abandoned, which a window cannot catch up with.
    revision: int = Field(default=0, sa_column_kwargs={"server_default": "0"})
    active_at: float  # when the last event arrived, whatever time it gave
    created_at: datetime
    ended_at: datetime | None = None


class EventRow(TenantRow, table=True):
    __tablename__ = "event"
    __table_args__ = (
        UniqueConstraint("session_id", "position"),
        UniqueConstraint("session_id", "key"),
        Index("ix_event_fingerprint", "session_id", "fingerprint"),
        Index(
            "ix_event_instructions",
            "session_id",
            "position",
            sqlite_where=text("type = 'system_event'"),
            postgresql_where=text("type = 'system_event'"),
        ),
    )

    session_id: int = Field(foreign_key="session.id", sa_type=BigId)
    position: int
    key: str  # the id that the application knows
    type: str
    at: datetime
    source: str
    priority: int
    pinned: bool
    topic: int = 0
    abandoned: bool = False  # the client edited or regenerated its way past it
    fingerprint: str  # by which it is known when a client sends it again
    tokens: int
    tokenizer: str | None  # whose count `tokens` is
    details: dict[str, Any] = Field(sa_type=JSON)  # `metadata`, a name that SQLAlchemy reserves
    message: dict[str, Any] = Field(sa_type=JSON)


class EntryRow(TenantRow, table=True):
    """A searchable text, such as an event's, with all that ranking needs in one row."""

    __tablename__ = "entry"
    __table_args__ = (
        UniqueConstraint("scope_id", "seq"),
        Index(
            "ix_entry_document",
            "scope_id",
            "document",
            sqlite_where=text("document IS NOT NULL"),
            postgresql_where=text("document IS NOT NULL"),
        ),
        _NEVER_REUSE_IDS,
    )

    scope_id: int = Field(foreign_key="scope.id", sa_type=BigId)
    seq: int
    event_id: int | None = Field(default=None, foreign_key="event.id", index=True, sa_type=BigId)
    kind: str
    key: str
    session: str | None
    position: int
    role: str
    speaker: str | None  # of a passage, its heading; of a fact, its field's description
    source: str
    at: float  # seconds since 1970, UTC
    priority: float
    pinned: bool
    task: str | None
    standing: bool  # states a lasting preference
    document: str | None
    place: str | None  # in the document: its page, sheet or lines
    tokens: int
    terms: bytes  # little-endian 32-bit term ids
    text: str


class VectorRow(Row, table=True):
    """The copy from which Chroma is rebuilt."""

    __tablename__ = "vector"

    entry_id: int = Field(
        primary_key=True, foreign_key="entry.id", ondelete="CASCADE", sa_type=BigId
    )
    tenant: str
    model: str  # another model's copy is replaced only once the new one has made its own
    pieces: int
    data: bytes  # little-endian 32-bit floats, piece after piece


class StaleVectorRow(TenantRow, table=True):
    """Vectors of a removed entry that Chroma still holds."""

    __tablename__ = "stale_vector"

    scope_id: int = Field(index=True, sa_type=BigId)
    seq: int
    pieces: int


class SummaryRow(TenantRow, table=True):
    """One segment of a session, made from the raw events at positions `first` to `last`."""

    __tablename__ = "summary"
    __table_args__ = (UniqueConstraint("session_id", "first"),)

    session_id: int = Field(foreign_key="session.id", sa_type=BigId)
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

    session_id: int = Field(primary_key=True, foreign_key="session.id", sa_type=BigId)
    tenant: str
    segmented: int  # events up to this position belong to a segment
    source_tokens: int  # of all the events that it covers
    text: str | None
    pool: list[Any] = Field(sa_type=JSON)  # the best clauses so far, as they were said


class GroupEntryRow(TenantRow, table=True):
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

    event_id: int = Field(primary_key=True, foreign_key="event.id", sa_type=BigId)
    tenant: str
    session_id: int = Field(foreign_key="session.id", sa_type=BigId)
    tool: str
    call: str  # a hash of the tool and its arguments
    task: str | None
    outcome: str
    reason: str | None
    used: bool = False
    superseded: bool = False  # the session has made the same call again
    distilled: bool
    result: str
    arguments: Any = Field(sa_type=_JsonText)


class DocumentRow(TenantRow, table=True):
    """Its passages are the entries of its scope that carry its key."""

    __tablename__ = "document"
    __table_args__ = (
        UniqueConstraint("scope_id", "key"),
        Index("ix_document_order", "scope_id", "id"),
        _NEVER_REUSE_IDS,
    )

    scope_id: int = Field(foreign_key="scope.id", sa_type=BigId)
    key: str
    label: str  # what citations call it
    title: str | None
    source: str
    valid_from: datetime | None
    valid_until: datetime | None
    updated_at: datetime
    passages: int
    folder: str | None  # whose syncing added it, and so may remove it
    digest: str  # of what it was read from
    details: dict[str, Any] = Field(sa_type=JSON)
    outline: Any = Field(sa_type=_JsonText)  # of source code


class ClaimRow(TenantRow, table=True):
    """Appended and never overwritten, but for `pinned`. `Fact` explains the fields."""

    __tablename__ = "claim"
    __table_args__ = (
        Index("ix_claim_key", "scope_id", "subject", "key", "topic"),
        Index("ix_claim_order", "scope_id", "id"),
        Index("ix_claim_session", "tenant", "session"),
        Index("ix_claim_mention", "scope_id", "mention"),
        _NEVER_REUSE_IDS,
    )

    scope_id: int = Field(foreign_key="scope.id", sa_type=BigId)
    subject: str  # empty in a user's scope
    mention: str  # the subject as an input would name it
    key: str
    topic: str
    kind: str
    source: str | None
    confidence: float
    inferred: bool
    pinned: bool
    negated: bool
    at: datetime
    recorded_at: datetime
    since: datetime | None
    expires_at: datetime | None
    half_life_days: float | None
    session: str | None
    event: str | None
    produced_by: str | None
    value: Any = Field(sa_type=_JsonText)


class VerdictRow(TenantRow, table=True):
    """Whether a source was right about one fact, by its latest resolution."""

    __tablename__ = "verdict"
    __table_args__ = (UniqueConstraint("scope_id", "subject", "key", "source"),)

    scope_id: int = Field(foreign_key="scope.id", sa_type=BigId)
    subject: str
    key: str
    source: str
    right: bool


class JobRow(TenantRow, table=True):
    """Work that a write left to do. One row stands for all that is due on its subject."""

    __tablename__ = "job"
    __table_args__ = (
        UniqueConstraint("kind", "subject"),
        Index("ix_job_due", "kind", "due"),
        _NEVER_REUSE_IDS,
    )

    kind: str
    subject: int = Field(sa_type=BigId)
    version: int = 0  # advances with each request, so that one made during a run is not lost
    due: float
    requested: bool = True  # by a write, rather than by its own timer
    failures: int = 0
    error: str | None = None


class KeyRow(Row, table=True):
    """A revoked key's row stays, so that revoking the last one does not open the server."""

    __tablename__ = "api_key"

    id: str = Field(primary_key=True)
    tenant: str
    digest: str = Field(unique=True)
    name: str | None
    read_only: bool
    rate_per_minute: int | None
    created_at: datetime
    revoked_at: datetime | None


def table_of(row: type[Row]) -> Table:
    return cast(Table, row.__table__)  # type: ignore[attr-defined]


# The hot paths use Core statements on these: four times faster than going through the models.
settings = table_of(SettingRow)
scopes = table_of(ScopeRow)
sessions = table_of(SessionRow)
events = table_of(EventRow)
entries = table_of(EntryRow)
vectors = table_of(VectorRow)
stale_vectors = table_of(StaleVectorRow)
summaries = table_of(SummaryRow)
digests = table_of(DigestRow)
group_entries = table_of(GroupEntryRow)
tool_runs = table_of(ToolRunRow)
documents = table_of(DocumentRow)
claims = table_of(ClaimRow)
verdicts = table_of(VerdictRow)
jobs = table_of(JobRow)
api_keys = table_of(KeyRow)
