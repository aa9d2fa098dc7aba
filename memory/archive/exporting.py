"""Write a user, a tenant or the whole store as JSON lines, from one snapshot."""

import base64
import heapq
import json
from collections.abc import Generator, Iterator
from datetime import UTC, datetime
from itertools import chain
from operator import attrgetter
from typing import IO, Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, String, cast, func, select, true, union

from contextmode.memory.agents.ownership import Belonging, belonging
from contextmode.memory.archive.records import MARK, VERSION, Progress
from contextmode.memory.facts.extractor import READ_JOB
from contextmode.memory.facts.mirror import SYNCED
from contextmode.memory.facts.reextraction import REVIEW_JOB
from contextmode.memory.recall.model_choice import MODEL_SETTING
from contextmode.memory.sessions.messages import fingerprint
from contextmode.memory.sessions.records import SECRETS
from contextmode.memory.storage import tables
from contextmode.memory.storage.database import AnyRow, Database, get_setting
from contextmode.memory.storage.tables import (
    api_keys,
    claims,
    digests,
    documents,
    entries,
    events,
    group_entries,
    scopes,
    sessions,
    summaries,
    tool_runs,
    verdicts,
)
from contextmode.memory.summaries.clauses import Clause
from contextmode.memory.summaries.digester import REWRITE_JOB

Record = dict[str, Any]


_ROWS_AT_ONCE = 100
_UNSENT = ("annotations", "audio", "function_call")  # given beside the metadata, and kept in it
_PENDING_JOBS = READ_JOB, REWRITE_JOB, REVIEW_JOB
_OWNER = (scopes.c.kind.label("scope_kind"), scopes.c.name.label("scope_name"))


class _Placed(NamedTuple):
    record: Record
    entry: int = 0  # the id of its entry, if it has one
    event: int = 0  # the id of the event that it is, or must not come before


def write_export(
    database: Database, out: IO[bytes], tenant: str | None, user: str | None, vectors: bool
) -> int:
    """With no tenant, all of them and the keys. Returns the number of records."""
    with database.snapshot() as connection:
        model = get_setting(connection, MODEL_SETTING) if vectors else None
        header = _record(
            MARK, version=VERSION, created_at=datetime.now(UTC), user=user, model=model
        )
        if tenant is None:
            named = union(select(scopes.c.tenant), select(group_entries.c.tenant))
            header["tenants"] = sorted(connection.scalars(named))
            header["keys"] = connection.scalar(select(func.count()).select_from(api_keys))
            records = _whole_store(connection, header["tenants"], model)
        else:
            records = _Selection(connection, tenant, user, model).records()
        out.write(_line(header))
        count = 0
        for record in records:
            out.write(_line(record))
            count += 1
    out.write(_line(_record("end", records=count)))
    return count


def _whole_store(connection: Connection, tenants: list[str], model: str | None) -> Iterator[Record]:
    # Keys come first, so that an import which is cut short leaves no data unguarded.
    for key in connection.execute(select(api_keys).order_by(api_keys.c.created_at)).all():
        yield {"record": "key", **key._mapping}
    for tenant in tenants:
        yield _record("tenant", id=tenant)
        yield from _Selection(connection, tenant, None, model).records()


class _Selection:
    """A tenant's records, or those of them that erasing one user would remove."""

    def __init__(
        self, connection: Connection, tenant: str, user: str | None, model: str | None
    ) -> None:
        self._connection = connection
        self._tenant = tenant
        self._user = user
        self._model = model
        self._scopes: ColumnElement[bool] = scopes.c.tenant == tenant
        if user is not None:
            self._scopes &= (scopes.c.kind == "user") & (scopes.c.name == user)
        self._scope_ids = select(scopes.c.id).where(self._scopes).correlate(None)
        self._sessions = sessions.c.scope_id.in_(self._scope_ids)

    def records(self) -> Iterator[Record]:
        return chain(
            self._owners(),
            self._session_records(),
            self._timeline(),
            self._verdicts(),
            self._syncs(),
            self._documents(),
            self._group_entries(),
        )

    def _timeline(self) -> Iterator[Record]:
        """In the order stored, which also settles ties in search."""
        last_event = 0
        early: list[_Placed] = []  # writers to other scopes can shuffle ids on PostgreSQL
        streams = self._events(), self._facts(), self._summaries()
        for placed in heapq.merge(*streams, key=attrgetter("entry")):
            if placed.record["record"] == "event":
                last_event = placed.event
            waiting = [placed, *early]
            yield from (each.record for each in waiting if each.event <= last_event)
            early = [each for each in waiting if each.event > last_event]

    def _rows(self, statement: Select[*tuple[Any, ...]]) -> Generator[AnyRow, None, None]:
        options = {"yield_per": _ROWS_AT_ONCE}
        with self._connection.execute(statement, execution_options=options) as rows:
            yield from rows

    def _with_vectors(self, statement: Select[*tuple[Any, ...]]) -> Select[*tuple[Any, ...]]:
        if self._model is None:
            return statement
        copy = tables.vectors.c
        current = (copy.entry_id == entries.c.id) & (copy.model == self._model)
        return statement.add_columns(copy.pieces, copy.data).outerjoin(tables.vectors, current)

    def _vector(self, row: AnyRow) -> Record | None:
        if self._model is None or row.data is None:
            return None
        return {"pieces": row.pieces, "data": base64.b64encode(row.data).decode()}

    def _owners(self) -> Iterator[Record]:
        owners = select(*_OWNER).where(self._scopes, scopes.c.kind.in_(["user", "subjects"]))
        for row in self._rows(owners.order_by(scopes.c.id)):
            yield _record("owner", user=_user_of(row))

    def _session_records(self) -> Iterator[Record]:
        work = tables.jobs.c
        waits = (
            select(work.id).where(work.kind == kind, work.subject == sessions.c.id).exists()
            for kind in _PENDING_JOBS
        )
        rolling = (digests.c[name] for name in ("text", "segmented", "source_tokens", "pool"))
        found = select(sessions, SECRETS.label("secrets"), *rolling, *waits).outerjoin_from(
            sessions, digests
        )
        for row in self._rows(found.where(self._sessions).order_by(sessions.c.id)):
            summary = None
            if row.pool is not None:
                summary = _pick(row, "text segmented source_tokens")
                summary["clauses"] = [Clause(*clause)._asdict() for clause in row.pool]
            progress = {n: getattr(row, n) for n in Progress.model_fields if n != "pending"}
            pending = zip(_PENDING_JOBS, row[-len(_PENDING_JOBS) :], strict=True)
            yield _record(
                "session",
                id=row.name,
                **_pick(row, "user group created_at ended_at length task resends"),
                active_at=datetime.fromtimestamp(row.active_at, UTC),
                policy=row.policy and json.loads(row.policy),
                summary=summary,
                **_present(secrets=row.secrets),
                progress=progress | {"pending": [kind for kind, waiting in pending if waiting]},
            )

    def _events(self) -> Iterator[_Placed]:
        run = (tool_runs.c[name] for name in ("tool", "call", "used", "superseded"))
        found = (
            select(events, sessions.c.name, *run, cast(tool_runs.c.arguments, String).label("args"))
            .add_columns(entries.c.id.label("entry"), entries.c.priority.label("exact_priority"))
            .join_from(events, sessions)
            .outerjoin(tool_runs, tool_runs.c.event_id == events.c.id)
            .outerjoin(entries, entries.c.event_id == events.c.id)
        )
        for row in self._rows(
            self._with_vectors(found).where(self._sessions).order_by(events.c.id)
        ):
            yield _Placed(_event(row) | _present(vector=self._vector(row)), row.entry or 0, row.id)

    def _facts(self) -> Iterator[_Placed]:
        which: ColumnElement[bool] = claims.c.scope_id.in_(self._scope_ids)
        if self._user is not None:  # also what was said of subjects in their sessions
            subjects = select(scopes.c.id).filter_by(tenant=self._tenant, kind="subjects")
            theirs = select(sessions.c.name).where(self._sessions)
            which |= claims.c.scope_id.in_(subjects.correlate(None)) & claims.c.session.in_(theirs)
        found = select(claims, *_OWNER).join_from(claims, scopes).where(which)
        # No index leads from a claim to its entry, but both were added in the same order.
        indexed = select(entries.c.id, entries.c.key).select_from(entries)
        indexed = self._with_vectors(indexed).where(
            entries.c.scope_id.in_(self._scope_ids), entries.c.kind == "fact"
        )
        their_entries = self._rows(indexed.order_by(cast(entries.c.key, tables.BigId)))
        entry = next(their_entries, None)
        for row in self._rows(found.order_by(claims.c.id)):
            record = _record(
                "fact",
                user=_user_of(row),
                subject=row.subject or None,
                key=row.key,
            ) | {"value": row.value}
            record |= _present(
                **_pick(row, "kind source at recorded_at confidence inferred pinned negated"),
                **_pick(row, "since expires_at half_life_days session event produced_by"),
                topic=row.topic or None,
            )
            while entry and int(entry.key) < row.id:
                entry = next(their_entries, None)
            if entry and int(entry.key) == row.id:
                yield _Placed(record | _present(vector=self._vector(entry)), entry.id)
            else:
                yield _Placed(record)
        their_entries.close()

    def _summaries(self) -> Iterator[_Placed]:
        named = (sessions.c.tenant == entries.c.tenant) & (sessions.c.name == entries.c.session)
        same = (summaries.c.session_id == sessions.c.id) & (summaries.c.last == entries.c.position)
        ending = select(events.c.id).where(
            events.c.session_id == summaries.c.session_id, events.c.position == summaries.c.last
        )
        found = (
            select(summaries, entries.c.session, entries.c.id.label("entry"))
            .add_columns(ending.scalar_subquery().label("ending"))
            .select_from(entries.join(sessions, named).join(summaries, same))
            .where(entries.c.scope_id.in_(self._scope_ids), entries.c.kind == "summary")
        )
        for row in self._rows(self._with_vectors(found).order_by(entries.c.id)):
            own = _pick(row, "session first last text method offered note")
            yield _Placed(
                _record("summary", **own, vector=self._vector(row)), row.entry, row.ending
            )

    def _verdicts(self) -> Iterator[Record]:
        found = select(verdicts, *_OWNER).join_from(verdicts, scopes).where(self._scopes)
        for row in self._rows(found.order_by(verdicts.c.id)):
            owner = {"user": _user_of(row), "subject": row.subject or None}
            yield _record("verdict", **owner, key=row.key, source=row.source) | {"right": row.right}

    def _syncs(self) -> Iterator[Record]:
        setting = tables.settings.c
        owners = select(scopes.c.id, scopes.c.name).where(self._scopes, scopes.c.kind == "user")
        users = {str(id): name for id, name in self._rows(owners)}
        start = SYNCED + (next(iter(users)) if len(users) == 1 else "")
        marks = select(setting.key, setting.value).where(setting.key.startswith(start))
        for key, at in self._rows(marks.order_by(setting.key)):
            scope_id, _, source = key.removeprefix(SYNCED).partition(":")
            if scope_id in users:
                yield _record("sync", user=users[scope_id], source=source, at=at)

    def _documents(self) -> Iterator[Record]:
        which = self._scopes
        if self._user is not None:
            start = json.dumps([self._user], ensure_ascii=False)[:-1]
            private = (scopes.c.tenant == self._tenant) & (scopes.c.kind == "private")
            which = private & (func.substr(scopes.c.name, 1, len(start)) == start)
        found = select(documents, *_OWNER).join_from(documents, scopes).where(which)
        for row in self._rows(found.order_by(documents.c.id)):
            user, collection = None, row.scope_name
            if row.scope_kind == "private":
                user, collection = json.loads(row.scope_name)
            yield _record(
                "document",
                id=row.key,
                collection=collection,
                user=user,
                **_pick(row, "title label source valid_from valid_until updated_at passages"),
                metadata=row.details or None,
                **_pick(row, "folder digest outline"),
            )
            yield from self._parts_of(row)

    def _parts_of(self, document: AnyRow) -> Iterator[Record]:
        own = (entries.c[name] for name in ("kind", "key", "at", "text", "speaker", "place"))
        found = self._with_vectors(select(*own).select_from(entries)).where(
            entries.c.scope_id == document.scope_id, entries.c.document == document.key
        )
        for row in self._rows(found.order_by(entries.c.kind.desc(), entries.c.seq)):
            if row.kind == "passage":
                fields = {"heading": row.speaker, "place": row.place}
            else:
                fields = {"id": row.key, "at": datetime.fromtimestamp(row.at, UTC)}
            yield _record(row.kind, **fields, text=row.text, vector=self._vector(row))

    def _group_entries(self) -> Iterator[Record]:
        entry = group_entries.c
        whose = Belonging(entry.tenant == self._tenant, true())
        if self._user is not None:
            whose = belonging(self._tenant, self._sessions, self._user)
        found = select(group_entries, whose.value.label("own"), whose.overwritten.label("was_own"))
        found = found.where(entry.tenant == self._tenant)
        if self._user is not None:
            found = found.where(whose.value | whose.overwritten)
        for row in self._rows(found.order_by(entry.id)):
            conflict = row.conflict if row.was_own else None
            if row.own:
                own = _pick(row, "group key version by at")
                yield _record("group_entry", **own, conflict=conflict) | {"value": row.value}
            elif conflict:
                yield _record("overwritten", **_pick(row, "group key")) | conflict


def _event(row: AnyRow) -> Record:
    metadata = dict(row.details)
    unsent = {name: metadata.pop(name) for name in _UNSENT if metadata.get(name)}
    run = None
    if row.call is not None:
        # A result of no known tool is keyed by its own event.
        run = _present(tool=None if row.call.startswith("event-") else row.tool)
        run |= {"arguments": json.loads(row.args), **_pick(row, "used superseded")}
    record = _record("event", session=row.name, position=row.position, id=row.key, at=row.at)
    record |= row.message | unsent
    record |= _present(
        **_pick(row, "type source pinned topic abandoned"),
        priority=row.priority if row.exact_priority in (None, row.priority) else row.exact_priority,
        metadata=metadata or None,
        run=run,
        fingerprint=row.fingerprint != fingerprint(row.message) and row.fingerprint,
    )
    return record if row.entry else record | {"searchable": False}


def _user_of(row: AnyRow) -> str | None:
    return str(row.scope_name) if row.scope_kind == "user" else None


def _pick(row: AnyRow, names: str) -> Record:
    columns = row._mapping
    return {name: columns[name] for name in names.split()}


def _present(**fields: Any) -> Record:
    """Without what is null or false, which a reader then need not wade through."""
    return {name: v for name, v in fields.items() if v is not None and v is not False}


def _record(kind: str, /, **fields: Any) -> Record:
    return {"record": kind, **_present(**fields)}


def _line(record: Record) -> bytes:
    return (json.dumps(record, ensure_ascii=False, default=datetime.isoformat) + "\n").encode()
