"""Import sessions, and their timeline of events, facts and summaries."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from sqlalchemy import Connection, bindparam, delete, insert, select, union_all, update

from contextmode.memory import jobs
from contextmode.memory.agents.blackboard import call_key
from contextmode.memory.archive.batch import Batch, Import, clash
from contextmode.memory.archive.reading import Item
from contextmode.memory.archive.records import (
    EventRecord,
    FactRecord,
    SessionRecord,
    SummaryRecord,
)
from contextmode.memory.facts.claims import Fact, add_claims
from contextmode.memory.facts.reextraction import REVIEW_JOB
from contextmode.memory.language.masking import stands_for
from contextmode.memory.sessions import log
from contextmode.memory.sessions.records import (
    DIGEST_JOB,
    SessionKey,
    SessionState,
    find_session,
    open_session,
    session_by_id,
)
from contextmode.memory.storage import tables
from contextmode.memory.storage.tables import claims, events, sessions, summaries, tool_runs
from contextmode.memory.summaries import records as stored_summaries
from contextmode.memory.summaries.clauses import Clause

_HELD = "an import has not finished; if it was interrupted, run it again"
_HELD_SECONDS = 7 * 86_400
_PARKED = 99  # failures: no write makes such a job due

_FACT_FIELDS = {each.name for each in fields(Fact)} & set(FactRecord.model_fields)
_COMPARED = select(
    *(events.c[name] for name in ("key", "position", "type", "message", "abandoned"))
).where(events.c.session_id == bindparam("session"))
_EVENTS_AT = union_all(
    _COMPARED.where(events.c.key.in_(bindparam("keys", expanding=True))),
    _COMPARED.where(events.c.position.between(bindparam("first"), bindparam("last"))),
)
_INSERT_EVENTS = insert(events).returning(events.c.id, sort_by_parameter_order=True)
# Not `recorded_at`, which differs where two stores took the same fact from the same turn.
_SAME_CLAIM = ("topic", "kind", "source", "value", "negated", "session", "event")
_CLAIMS_AT = (
    select(claims.c.id, *(claims.c[name] for name in _SAME_CLAIM))
    .where(*(claims.c[name] == bindparam(name) for name in ("scope_id", "subject", "key", "at")))
    .order_by(claims.c.id)
)


def add_sessions(batch: Batch, items: Sequence[Item]) -> int:
    return sum(_add_session(batch, item, item.record) for item in items)


def _add_session(batch: Batch, item: Item, record: SessionRecord) -> bool:
    """The longer of two copies of a session is taken for the later one."""
    connection, key = batch.connection, SessionKey(batch.tenant, record.id)
    stored = find_session(connection, key)
    if stored and stored.user != record.user:
        raise clash(item, f"session {record.id!r} is stored for another user")
    if not batch.writes:
        return False
    state = stored or open_session(connection, key._replace(user=record.user))
    batch.run.secrets.keep(connection, state)
    state = session_by_id(connection, state.id) or state  # that may have discarded its summaries
    done = record.progress
    values: dict[str, Any] = {
        "extracted": max(done.extracted, state.extracted),
        "read_by_model": max(done.read_by_model, state.read_by_model),
    }
    if later := stored is None or record.length > stored.length:
        own = {"group", "created_at", "ended_at", "length", "task", "resends"}
        values |= record.model_dump(include=own) | done.model_dump(include={"topic", "numbered"})
        values["policy"] = batch.run.policies[batch.tenant, record.id][0]
        values["active_at"] = record.active_at.timestamp()
    if record.summary and done.summarised > state.summarised:
        if stored:
            stored_summaries.discard_summaries(connection, state)
        rolling = record.summary
        pool = [Clause(**dict(clause)) for clause in rolling.clauses]
        digest = stored_summaries.Digest(rolling.segmented, rolling.source_tokens, pool)
        stored_summaries.save_digest(connection, state, digest, rolling.text)
        values["summarised"] = done.summarised
    connection.execute(update(sessions).where(sessions.c.id == state.id).values(values))
    reached = min(done.numbered, done.summarised, done.extracted)
    if record.ended_at is None or reached < record.length or done.pending:
        if later:
            _hold_upkeep(connection, batch.tenant, state.id)
        batch.run.unfinished.append((batch.tenant, state.id, [DIGEST_JOB, *done.pending]))
    if batch.run.by_old_rules and done.extracted:
        batch.run.unfinished.append((batch.tenant, state.id, [REVIEW_JOB]))
    return later


def _hold_upkeep(connection: Connection, tenant: str, session_id: int) -> None:
    """Or it would pass over the events that have yet to arrive, and count them as read."""
    job = {"tenant": tenant, "kind": DIGEST_JOB, "subject": session_id}
    connection.execute(delete(tables.jobs).filter_by(**job))
    held = {"failures": _PARKED, "error": _HELD, "due": time.time() + _HELD_SECONDS}
    connection.execute(insert(tables.jobs), job | held)


def resume_upkeep(connection: Connection, tenant: str, session_id: int, kinds: list[str]) -> None:
    held = delete(tables.jobs).filter_by(kind=DIGEST_JOB, subject=session_id, error=_HELD)
    connection.execute(held)
    if session_by_id(connection, session_id):
        for kind in kinds:
            jobs.request(connection, tenant, kind, session_id)


def prepare_timeline(run: Import, tenant: str, items: Sequence[Item]) -> None:
    """Count and split before the transaction, so that it stays short."""
    for item in items:
        if isinstance(event := item.record, EventRecord):
            _, counter = run.policies[tenant, event.session]
            masker = run.secrets.masker(tenant, event.session)
            prepared = log.prepare(event, event.session, counter, masker)
            item.parts = [prepared]
            if event.run:
                item.record = event.model_copy(
                    update={"run": event.run.through(masker.stored, "arguments")}
                )
            if prepared.entry and not prepared.entry["text"].endswith(event.text):
                # It may have been made from what is now hidden.
                item.record = item.record.model_copy(update={"vector": None})


def add_timeline(batch: Batch, items: Sequence[Item]) -> int:
    new = _new_events(batch, [item for item in items if isinstance(item.record, EventRecord)])
    if not batch.writes:
        return 0
    entries = _insert_events(batch, new) if new else {}
    added = len(new)
    for item in items:
        record = item.record
        if isinstance(record, FactRecord):
            added += _add_fact(batch, item, record)
        elif isinstance(record, SummaryRecord):
            added += _add_summary(batch, item, record)
        elif item.line in entries:
            batch.index(_state(batch, item).scope, entries[item.line], record.vector)
    return added


def _state(batch: Batch, item: Item) -> SessionState:
    state = batch.session(item, item.record.session)
    assert state is not None
    return state


def _new_events(batch: Batch, items: Sequence[Item]) -> list[Item]:
    by_session: defaultdict[int, list[Item]] = defaultdict(list)
    for item in items:
        if state := batch.session(item, item.record.session):
            by_session[state.id].append(item)
    known = set()
    for session_id, own in by_session.items():
        span = {"first": own[0].record.position, "last": own[-1].record.position}
        wanted = {"session": session_id, "keys": [item.record.id for item in own], **span}
        rows = batch.connection.execute(_EVENTS_AT, wanted).all()
        stored = {row.key: row for row in rows} | {row.position: row for row in rows}
        for item in own:
            event = item.record
            if row := stored.get(event.id) or stored.get(event.position):
                given = [event.id, event.position, event.type, event.message, event.abandoned]
                if not stands_for(list(row), given):
                    raise clash(
                        item,
                        f"session {event.session!r} is stored with other content for event "
                        f"{event.id!r}, or at its position",
                    )
                known.add(item.line)
    return [item for item in items if item.line not in known]


def _insert_events(batch: Batch, items: Sequence[Item]) -> dict[int, dict[str, Any]]:
    """Returns their entries, by line."""
    places = [{"tenant": batch.tenant, "session_id": _state(batch, item).id} for item in items]
    rows = [
        item.parts[0].event
        | place
        | item.record.model_dump(
            include={"position", "topic", "abandoned", "fingerprint"}, exclude_none=True
        )
        for item, place in zip(items, places, strict=True)
    ]
    ids = batch.connection.scalars(_INSERT_EVENTS, rows).all()
    entries, runs = {}, []
    for item, place, id in zip(items, places, ids, strict=True):
        event, prepared = item.record, item.parts[0]
        if prepared.entry and event.searchable and not event.abandoned:
            entries[item.line] = prepared.entry | {"event_id": id, "position": event.position}
        if prepared.run and (run := event.run):
            call = call_key(run.tool, run.arguments) if run.tool else f"event-{id}"
            own = {"event_id": id, "tool": run.tool or "tool", "call": call}
            runs.append(prepared.run | dict(run) | place | own)
    # Their sessions' lengths have not changed, so windows would not notice them otherwise.
    grown = update(sessions).where(sessions.c.id.in_({place["session_id"] for place in places}))
    batch.connection.execute(grown.values(revision=sessions.c.revision + 1))
    if runs:
        batch.connection.execute(insert(tool_runs), runs)
        with_runs = sessions.c.id.in_({run["session_id"] for run in runs})
        batch.connection.execute(update(sessions).where(with_runs).values(has_runs=True))
    return entries


def _add_fact(batch: Batch, item: Item, record: FactRecord) -> bool:
    """A stored claim stands for only one record, so that one made twice is kept twice."""
    anonymous = record.user is None and record.subject is None
    scope = _state(batch, item).scope if anonymous else batch.owner(record.user)
    assert scope is not None
    blanks: dict[str, Any] = {"subject": record.subject or "", "topic": record.topic or ""}
    if record.event is None:
        blanks["produced_by"] = record.produced_by or "call"
    fact = Fact(**record.model_dump(include=_FACT_FIELDS) | blanks)
    wanted = {"scope_id": scope.id, "subject": fact.subject, "key": fact.key, "at": fact.at}
    same = [getattr(fact, name) for name in _SAME_CLAIM]
    for id, *stored in batch.connection.execute(_CLAIMS_AT, wanted).all():
        if stored == same and batch.run.matched.add(id):
            return False
    with batch.indexing(scope, record.vector):
        (added,) = add_claims(batch.connection, scope, [fact], batch.run.fields)
    batch.run.matched.add(int(added.id))
    return True


def _add_summary(batch: Batch, item: Item, record: SummaryRecord) -> bool:
    """Where the store has summarised those events in its own way, that stays."""
    connection, state = batch.connection, _state(batch, item)
    own = summaries.c.session_id == state.id
    overlapping = (own, summaries.c.first <= record.last, summaries.c.last >= record.first)
    ending = select(events.c.id).filter_by(session_id=state.id, position=record.last)
    if (
        record.last > stored_summaries.load_digest(connection, state).segmented
        or connection.scalar(select(summaries.c.id).where(*overlapping).limit(1))
        or not connection.scalar(ending)  # it was erased meanwhile
    ):
        return False
    counter = batch.run.policies[batch.tenant, record.session][1]
    made = [(record.first, record.last, record.text)]
    with batch.indexing(state.scope, record.vector):
        stored_summaries.add_segments(connection, state, made, counter)
    this = update(summaries).where(own, summaries.c.first == record.first)
    connection.execute(this.values(record.model_dump(include={"method", "offered", "note"})))
    return True
