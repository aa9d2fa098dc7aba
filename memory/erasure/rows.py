"""Delete a user, a session or events from SQL, with all that was derived from them."""

import json
from collections import Counter
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, Table, delete, select, update

from contextmode.memory import jobs
from contextmode.memory.agents.ownership import belonging
from contextmode.memory.facts.claims import remove_claims
from contextmode.memory.facts.credibility import stamp_verdicts
from contextmode.memory.facts.extractor import READ_JOB
from contextmode.memory.facts.mirror import sync_prefix
from contextmode.memory.facts.reextraction import REVIEW_JOB
from contextmode.memory.recall.entries import (
    INDEX_JOB,
    SCOPE_COLUMNS,
    Scope,
    find_scope,
    remove_entries,
)
from contextmode.memory.sessions.branches import withdraw
from contextmode.memory.sessions.records import DIGEST_JOB, SECRETS_KEY_OF_SESSION, SessionState
from contextmode.memory.storage import tables
from contextmode.memory.storage.tables import claims, events, group_entries, scopes, sessions
from contextmode.memory.summaries.digester import REWRITE_JOB
from contextmode.memory.summaries.records import discard_summaries
from contextmode.memory.traces.tables import traces

_IDS_AT_ONCE = 5000  # a statement takes only so many parameters


@dataclass(frozen=True, slots=True)
class Erased:
    sessions: int = 0
    events: int = 0
    facts: int = 0
    summaries: int = 0
    documents: int = 0
    group_entries: int = 0
    traces: int = 0


class Eraser:
    """Works in the caller's transaction, which must have the whole store to itself."""

    def __init__(self, connection: Connection, tenant: str) -> None:
        self.scope_ids: set[int] = set()  # of what was touched, for dropping it from caches
        self.session_ids: set[int] = set()
        self.connection = connection
        self._tenant = tenant
        self._counts: Counter[str] = Counter()

    @property
    def erased(self) -> Erased:
        return Erased(**self._counts)

    @property
    def changed(self) -> bool:
        return bool(self.scope_ids) or any(self._counts.values())

    def user(self, user: str) -> None:
        scope = find_scope(self.connection, self._tenant, "user", user)
        theirs = sessions.c.scope_id == (scope.id if scope else 0)
        self._group_entries(theirs, user)
        if scope:
            self._remove_entries(scope)
            self._sessions(theirs)
            self._scope(scope)
        private = select(scopes.c.name, *SCOPE_COLUMNS).filter_by(
            tenant=self._tenant, kind="private"
        )
        start = json.dumps([user], ensure_ascii=False)[:-1]
        candidates = private.where(scopes.c.name.startswith(start, autoescape=True))
        for name, *columns in self.connection.execute(candidates).all():
            if name.startswith(start):  # SQLite's LIKE ignores case
                self._scope(Scope(*columns))

    def session(self, state: SessionState) -> None:
        self._traces_around(state)
        self._group_entries(sessions.c.id == state.id, None)
        self._remove_entries(state.scope, tables.entries.c.session == state.name)
        self._sessions(sessions.c.id == state.id)
        if state.user is None or not self._holds_more(state.scope):
            self._scope(state.scope)

    def events(self, state: SessionState, *which: ColumnElement[bool]) -> None:
        own = events.c.session_id == state.id
        found = self.connection.execute(select(events.c.id).where(own, *which)).scalars().all()
        for start in range(0, len(found), _IDS_AT_ONCE):
            chosen = events.c.id.in_(found[start : start + _IDS_AT_ONCE])
            self._events(state, events.c.id.in_(self._with_results(state, chosen)))

    def _events(self, state: SessionState, chosen: ColumnElement[bool]) -> None:
        connection = self.connection
        self._traces_around(state)
        self._counts["facts"] += withdraw(connection, state, chosen)
        # The language model's guesses rest on several turns, and name only one.
        guessed = (
            claims.c.session == state.name,
            claims.c.inferred,
            claims.c.source == "assistant",
        )
        self._counts["facts"] += remove_claims(connection, state.scope, *guessed)
        keys = select(events.c.key).where(chosen)
        self._claims(claims.c.session == state.name, claims.c.event.in_(keys))
        runs = tables.tool_runs
        self._delete(runs, runs.c.event_id.in_(select(events.c.id).where(chosen)))
        named = select(runs.c.task).where(runs.c.session_id == state.id, runs.c.task.is_not(None))
        task = named.order_by(runs.c.event_id.desc()).limit(1).scalar_subquery()
        connection.execute(update(sessions).where(sessions.c.id == state.id).values(task=task))
        self._counts["events"] += self._delete(events, chosen)
        self._counts["summaries"] += discard_summaries(connection, state)
        jobs.request(connection, self._tenant, DIGEST_JOB, state.id)
        self.scope_ids.add(state.scope.id)
        self.session_ids.add(state.id)

    def _with_results(self, state: SessionState, chosen: ColumnElement[bool]) -> list[int]:
        """The events' ids, and those of their calls' results, whose runs repeat the arguments."""
        columns = select(events.c.id, events.c.position, events.c.message)
        ids = set()
        for id, position, message in self.connection.execute(columns.where(chosen)).all():
            ids.add(id)
            if awaited := {call["id"] for call in message.get("tool_calls") or ()}:
                later = columns.where(events.c.session_id == state.id, events.c.position > position)
                with self.connection.execute(later.order_by(events.c.position)) as rows:
                    for row in rows:
                        if row.message.get("tool_call_id") in awaited:
                            awaited.remove(row.message["tool_call_id"])
                            ids.add(row.id)
                        if not awaited:
                            break
        return list(ids)

    def _sessions(self, which: ColumnElement[bool]) -> None:
        ids, names = select(sessions.c.id).where(which), select(sessions.c.name).where(which)
        self.session_ids.update(self.connection.scalars(ids))
        self._traces_of(which | self._in_groups(select(sessions.c.group).where(which)))
        self._claims(claims.c.session.in_(names))
        work = tables.jobs.c
        self._delete(
            tables.jobs,
            work.kind.in_([DIGEST_JOB, REWRITE_JOB, READ_JOB, REVIEW_JOB]),
            work.subject.in_(ids),
        )
        hashes = select(SECRETS_KEY_OF_SESSION).where(which)
        self._delete(tables.settings, tables.settings.c.key.in_(hashes))
        for table in (tables.tool_runs, tables.digests):
            self._delete(table, table.c.session_id.in_(ids))
        for name, table in ("summaries", tables.summaries), ("events", events):
            self._counts[name] += self._delete(table, table.c.session_id.in_(ids))
        self._counts["sessions"] += self._delete(sessions, which)

    def _scope(self, scope: Scope) -> None:
        self._remove_entries(scope)
        for name, table in ("facts", claims), ("documents", tables.documents):
            self._counts[name] += self._delete(table, table.c.scope_id == scope.id)
        if self._delete(tables.verdicts, tables.verdicts.c.scope_id == scope.id):
            stamp_verdicts(self.connection, self._tenant)
        self._delete(tables.settings, tables.settings.c.key.startswith(sync_prefix(scope)))
        self._delete(scopes, scopes.c.id == scope.id)
        # A failed job would not be due for long, and Chroma's vectors would wait with it.
        self._delete(
            tables.jobs, tables.jobs.c.kind == INDEX_JOB, tables.jobs.c.subject == scope.id
        )
        jobs.request(self.connection, self._tenant, INDEX_JOB, scope.id)

    def _remove_entries(self, scope: Scope, *which: ColumnElement[bool]) -> None:
        remove_entries(self.connection, scope, *which)
        self.scope_ids.add(scope.id)

    def _holds_more(self, scope: Scope) -> bool:
        rows = (
            select(table.c.id).where(table.c.scope_id == scope.id) for table in (sessions, claims)
        )
        return any(self.connection.scalar(each.limit(1)) for each in rows)

    def _claims(self, *which: ColumnElement[bool]) -> None:
        """In any scope: a subject's fact, or another user's, may name a session as its origin."""
        holding = select(claims.c.scope_id).where(claims.c.tenant == self._tenant, *which)
        for row in self.connection.execute(
            select(*SCOPE_COLUMNS).where(scopes.c.id.in_(holding))
        ).all():
            self._counts["facts"] += remove_claims(self.connection, Scope(*row), *which)
            self.scope_ids.add(row.id)

    def _traces_around(self, state: SessionState) -> None:
        """Other sessions' prompts may have shown it, and their traces name what was shown."""
        self._traces_of((sessions.c.scope_id == state.scope.id) | self._in_groups([state.group]))

    def _traces_of(self, which: ColumnElement[bool]) -> None:
        ids = select(sessions.c.id).where(which)
        self._counts["traces"] += self._delete(traces, traces.c.session_id.in_(ids))

    def _in_groups(self, names: Select[Any] | list[str | None]) -> ColumnElement[bool]:
        return (sessions.c.tenant == self._tenant) & sessions.c.group.in_(names)

    def _group_entries(self, theirs: ColumnElement[bool], user: str | None) -> None:
        value, overwritten = belonging(self._tenant, theirs, user)
        self._traces_of(self._in_groups(select(group_entries.c.group).where(value)))
        self._counts["group_entries"] += self._delete(group_entries, value)
        cleared = update(group_entries).where(overwritten).values(conflict=None)
        self._counts["group_entries"] += self.connection.execute(cleared).rowcount

    def _delete(self, table: Table, *which: ColumnElement[bool]) -> int:
        return self.connection.execute(delete(table).where(*which)).rowcount
