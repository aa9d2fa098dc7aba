"""The tables of traces. A change here needs a migration, as in `storage/tables.py`."""

from typing import Any

from sqlalchemy import JSON
from sqlmodel import Field

from contextmode.memory.storage.tables import BigId, TenantRow, table_of


class TraceRow(TenantRow, table=True):
    __tablename__ = "trace"

    session_id: int = Field(foreign_key="session.id", index=True, sa_type=BigId)
    detail: dict[str, Any] = Field(sa_type=JSON)


traces = table_of(TraceRow)
