"""Which entries of groups are a user's or a session's: for erasure and export alike."""

from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, exists, false, select

from contextmode.memory.storage.tables import group_entries, scopes, sessions


class Belonging(NamedTuple):
    value: ColumnElement[bool]
    overwritten: ColumnElement[bool]  # the value that is kept beside it as a conflict


def belonging(tenant: str, theirs: ColumnElement[bool], user: str | None) -> Belonging:
    """`theirs` picks the sessions. `by` is free text, so a session and a user may share a name."""
    entry = group_entries.c
    own = select(sessions.c.id).where(sessions.c.tenant == tenant, theirs).correlate(None)
    of_tenant = (sessions.c.tenant == tenant,)

    def has(*which: ColumnElement[bool]) -> ColumnElement[bool]:
        return exists().where(*which).correlate(group_entries)

    mine, in_group = sessions.c.id.in_(own), sessions.c.group == entry.group
    only_theirs = has(*of_tenant, in_group, mine) & ~has(*of_tenant, in_group, ~mine)

    def signed(by: ColumnElement[Any]) -> ColumnElement[bool]:
        named = (*of_tenant, sessions.c.name == by)
        a_user = has(scopes.c.tenant == tenant, scopes.c.kind == "user", scopes.c.name == by)
        by_user = (by == user) & ~has(*named, in_group, ~mine) if user else false()
        by_session = has(*named, in_group, mine) | (has(*named, mine) & ~a_user)
        # A group with no other sessions is about them, but for what others have signed.
        return (entry.tenant == tenant) & (
            by_user | by_session | (only_theirs & ~a_user & ~has(*named))
        )

    has_conflict = entry.conflict["version"].as_integer().is_not(None)
    return Belonging(signed(entry.by), has_conflict & signed(entry.conflict["by"].as_string()))
