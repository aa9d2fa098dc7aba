"""A group's keyed state. Every write makes a new version."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from pydantic import field_validator
from sqlalchemy import Connection, bindparam, delete, insert, select

from contextmode.memory.errors import ConflictError, NotFoundError
from contextmode.memory.sessions.messages import readable
from contextmode.memory.storage.tables import group_entries
from contextmode.memory.validation import Checked, Count, Id, Json
from contextmode.retrieval.errors import LimitError

_MAX_VALUE_CHARS = 65_536


class GroupWrite(Checked):
    key: Id
    value: Json  # None removes the key
    by: Id | None = None
    based_on: Count | None = None
    if_version: Count | None = None

    @field_validator("value")
    @classmethod
    def _check_size(cls, value: Any) -> Any:
        if len(readable(value)) > _MAX_VALUE_CHARS:
            raise LimitError(f"is over the limit of {_MAX_VALUE_CHARS:,} characters")
        return value


@dataclass(frozen=True, slots=True)
class Overwritten:
    """A value that the writer of the current one had not seen."""

    value: Any
    version: int
    by: str | None


@dataclass(frozen=True, slots=True)
class GroupEntry:
    key: str
    value: Any
    version: int
    by: str | None
    at: datetime
    conflict: Overwritten | None


_OF_GROUP = select(group_entries).where(
    group_entries.c.tenant == bindparam("tenant"), group_entries.c.group == bindparam("group")
)
_NEWEST = _OF_GROUP.where(~group_entries.c.removed).order_by(group_entries.c.id.desc())


def entries_of(
    connection: Connection,
    tenant: str,
    group: str,
    limit: int | None = None,
    after: str | None = None,
) -> list[GroupEntry]:
    """The most recently written first, from the one that follows the key `after`."""
    page = _NEWEST
    if after is not None:
        cursor = select(group_entries.c.id).filter_by(tenant=tenant, group=group, key=after)
        if (id := connection.scalar(cursor)) is None:
            raise NotFoundError(f"after: there is no key {after!r} in this group")
        page = page.where(group_entries.c.id < id)
    rows = connection.execute(page.limit(limit), {"tenant": tenant, "group": group})
    return [_entry(row) for row in rows.mappings()]


def find_entry(connection: Connection, tenant: str, group: str, key: str) -> GroupEntry | None:
    """Also a removed one, whose value is None: its version goes on counting."""
    this = _OF_GROUP.where(group_entries.c.key == key)
    row = connection.execute(this, {"tenant": tenant, "group": group}).mappings().first()
    return _entry(row) if row else None


def write_entry(connection: Connection, tenant: str, group: str, write: GroupWrite) -> GroupEntry:
    old = find_entry(connection, tenant, group, write.key)
    version = old.version if old else 0
    absent = old is None or old.value is None
    if write.if_version not in (None, version) and not (write.if_version == 0 and absent):
        raise ConflictError(
            f"if_version: {write.key!r} is at version {version}, not {write.if_version}"
        )
    if write.based_on is not None and write.based_on > version:
        raise ConflictError(f"based_on: {write.key!r} has only reached version {version}")
    unseen = None
    if (
        old
        and not absent
        and write.based_on not in (None, version)
        and write.value not in (None, old.value)
    ):
        unseen = {"value": old.value, "version": old.version, "by": old.by}
    place = {"tenant": tenant, "group": group, "key": write.key}
    row = place | {
        "value": write.value,
        "removed": write.value is None,
        "version": version + 1,
        "by": write.by,
        "at": datetime.now(UTC),
        "conflict": unseen,
    }
    connection.execute(delete(group_entries).filter_by(**place))
    connection.execute(insert(group_entries), row)
    return _entry(row)


def _entry(row: Mapping[Any, Any]) -> GroupEntry:
    conflict = Overwritten(**row["conflict"]) if row["conflict"] else None
    return GroupEntry(row["key"], row["value"], row["version"], row["by"], row["at"], conflict)
