"""The keyed state that the sessions of a group share: `engine.group(name)`."""

from typing import Any

from contextmode.memory.agents import groups
from contextmode.memory.agents.groups import GroupEntry, GroupWrite
from contextmode.memory.store import Store
from contextmode.memory.validation import Checked, Id, PageSize, checked_id


class _Page(Checked):
    after: Id | None
    limit: PageSize | None


class Group:
    def __init__(self, store: Store, tenant: str, name: str) -> None:
        self.name = checked_id("group", name)
        self._database = store.database
        self._masked = store.masked
        self._tenant = tenant

    def set(
        self,
        key: str,
        value: Any,
        *,
        by: str | None = None,
        based_on: int | None = None,
        if_version: int | None = None,
    ) -> GroupEntry:
        """The last write wins; None removes the key.

        If `based_on` is an old version, the value overwritten is kept beside the new one as a
        conflict. If `if_version` is, the write is refused instead; 0 stands for "not set".
        """
        write = GroupWrite.of(key=key, value=value, by=by, based_on=based_on, if_version=if_version)
        write = write.through(self._masked, "value")
        with self._database.writing() as connection:
            return groups.write_entry(connection, self._tenant, self.name, write)

    def get(self, key: str) -> GroupEntry | None:
        with self._database.reading() as connection:
            entry = groups.find_entry(connection, self._tenant, self.name, checked_id("key", key))
        return entry if entry and entry.value is not None else None

    def entries(self, *, after: str | None = None, limit: int | None = None) -> list[GroupEntry]:
        """The most recently written first. `after` is the last key of the page before."""
        page = _Page.of(after=after, limit=limit)
        with self._database.reading() as connection:
            return groups.entries_of(connection, self._tenant, self.name, page.limit, page.after)
