"""Find where a tenant's store holds a text, whatever its case, width or spacing."""

import re
import time
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from sqlalchemy import Column, Select, select, tuple_

from contextmode.memory.sessions.messages import readable, searchable_text
from contextmode.memory.storage.database import AnyRow, Database
from contextmode.memory.storage.tables import (
    claims,
    entries,
    events,
    group_entries,
    scopes,
    sessions,
)
from contextmode.retrieval.terms import CJK, fold

_SECONDS = 10
_PAGE = 500
_COPIES = 20
_PLAIN_MARKS = str.maketrans("‘’“”‐–—。、", "''\"\"---.,")
_UNIT = re.compile(rf"[^\W_{CJK}]+|\S")
_OWNER = (scopes.c.kind.label("scope_kind"), scopes.c.name.label("owner"))
_ENTRIES = select(
    *(entries.c[name] for name in ("id", "scope_id", "seq", "kind", "key", "session", "document")),
    entries.c.text,
    *_OWNER,
).join_from(entries, scopes)
_CLAIMS = select(claims).where(claims.c.kind != "retraction")


class Phrase:
    """Whole words and numbers: A-104 is not in A-1042, nor cat in category; but it is in cats."""

    def __init__(self, text: str) -> None:
        plain = _plain(text).strip()
        units = _UNIT.findall(plain.rstrip(".,!?") or plain) or [plain]
        self._longest = max(units, key=len)
        start = _not_within(units[0][:1], "<!")
        ending = "(?:e?s|e?d|ing)?" * units[-1][-1:].isalpha() + _not_within(units[-1][-1:], "!")
        self._pattern = re.compile(start + r"[\s_*`]*".join(map(re.escape, units)) + ending)

    def is_in(self, text: str) -> bool:
        plain = _plain(text)
        return self._longest in plain and self._pattern.search(plain) is not None


class Copies:
    """SQL cannot fold text as recall does, so rows are read here: newest first, for a set time."""

    def __init__(self, database: Database, tenant: str, phrase: Phrase) -> None:
        self.complete = True
        self._database = database
        self._tenant = tenant
        self._phrase = phrase
        self._deadline = time.monotonic() + _SECONDS

    def entries_in(self, scope_id: int) -> list[AnyRow]:
        within = _ENTRIES.where(entries.c.scope_id == scope_id)
        return self._matching(within, entries.c.seq, lambda row: row.text)

    def entries_outside(self, scope_ids: list[int]) -> list[AnyRow]:
        others = _ENTRIES.where(
            entries.c.tenant == self._tenant, entries.c.scope_id.not_in(scope_ids)
        )
        return self._matching(others, entries.c.id, lambda row: row.text)

    def claims_in(self, scope_id: int) -> list[AnyRow]:
        made = _CLAIMS.where(claims.c.scope_id == scope_id)
        return self._matching(made, claims.c.id, lambda row: f"{row.key}: {row.value}")

    def claims_from(self, scope_id: int, turns: list[AnyRow]) -> list[AnyRow]:
        said = tuple_(claims.c.session, claims.c.event).in_([(t.session, t.key) for t in turns])
        return list(self._rows(_CLAIMS.where(claims.c.scope_id == scope_id, said), claims.c.id))

    def unsearchable_events(self) -> list[AnyRow]:
        """Those that have no entry: abandoned turns, and system messages."""
        wanted = (
            select(events.c.id, events.c.message, events.c.abandoned, sessions.c.name)
            .add_columns(sessions.c.scope_id)
            .join_from(events, sessions)
            .where(events.c.tenant == self._tenant)
            .where(events.c.abandoned | (events.c.type == "system_event"))
        )
        return self._matching(wanted, events.c.id, lambda row: searchable_text(row.message, False))

    def group_entries(self) -> list[AnyRow]:
        held = select(group_entries).filter_by(tenant=self._tenant, removed=False)
        return self._matching(
            held, group_entries.c.id, lambda row: f"{row.key}: {readable(row.value)}"
        )

    def _matching(
        self, statement: Select[Any], order: Column[Any], text_of: Callable[[AnyRow], str]
    ) -> list[AnyRow]:
        rows = (row for row in self._rows(statement, order) if self._phrase.is_in(text_of(row)))
        return list(islice(rows, _COPIES))

    def _rows(self, statement: Select[Any], order: Column[Any]) -> Iterator[AnyRow]:
        page = statement = statement.order_by(order.desc()).limit(_PAGE)
        while True:
            with self._database.reading() as connection:
                rows = connection.execute(page).all()
            yield from rows
            if len(rows) < _PAGE:
                return
            if time.monotonic() > self._deadline:
                self.complete = False
                return
            page = statement.where(order < getattr(rows[-1], order.name))


def _plain(text: str) -> str:
    return text.lower() if text.isascii() else fold(text).translate(_PLAIN_MARKS)


def _not_within(character: str, assertion: str) -> str:
    if character.isdigit():
        return rf"(?{assertion}\d)"
    return f"(?{assertion}[a-z])" if character.isascii() and character.isalpha() else ""
