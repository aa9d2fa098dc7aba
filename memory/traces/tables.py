"""The tables of traces. A change here needs a migration, as in `storage/tables.py`."""

from sqlalchemy import Index
from sqlmodel import Field

from contextmode.memory.storage.tables import BigId, Row, sessions, table_of


class TraceRow(Row, table=True):
    """What one prompt held. `Trace` explains the fields."""

    __tablename__ = "trace"
    __table_args__ = (Index("ix_trace_session", "session_id", "id"),)

    tenant: str = Field(primary_key=True)
    id: str = Field(primary_key=True)  # begins with the time, and so orders them
    session_id: int = Field(foreign_key="session.id", sa_type=BigId)
    figures: str  # JSON
    items: str  # JSON; last, so that a list of traces need not read it


class TrafficRow(Row, table=True):
    """An hour's prompts. It names nobody, so erasure leaves it alone."""

    __tablename__ = "traffic"

    tenant: str = Field(primary_key=True)
    hour: int = Field(primary_key=True)  # since 1970, UTC
    prompts: int
    tokens: int = Field(sa_type=BigId)
    full_tokens: int = Field(sa_type=BigId)
    seconds: float


traces = table_of(TraceRow)
traffic = table_of(TrafficRow)

Index("ix_session_order", sessions.c.tenant, sessions.c.id)
