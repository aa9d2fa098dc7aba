"""Store a batch of traces, add it to the traffic, and drop what is past keeping."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence

from pydantic_core import to_json
from sqlalchemy import Connection, bindparam, delete, insert, select, text

from contextmode.memory.storage.tables import group_entries, scopes, sessions
from contextmode.memory.traces.built import Built, time_of
from contextmode.memory.traces.histories import Moment
from contextmode.memory.traces.tables import traces, traffic

HOUR_SECONDS = 3600
KEPT_HOURS = 31 * 24

_INSERT = insert(traces)
_SESSIONS = (
    select(sessions.c.id, sessions.c.revision, scopes.c.epoch)
    .join_from(sessions, scopes)
    .where(sessions.c.id.in_(bindparam("ids", expanding=True)))
)
_OWN = traces.c.tenant == bindparam("owner")
_SURPLUS = select(traces.c.id).where(_OWN).order_by(traces.c.id.desc()).offset(bindparam("keep"))
_TRIM = delete(traces).where(_OWN, traces.c.id <= _SURPLUS.limit(1).scalar_subquery())
_EXPIRE = delete(traffic).where(
    traffic.c.tenant == bindparam("tenant"), traffic.c.hour < bindparam("hour") - KEPT_HOURS
)
# Both databases spell it alike, and SQLAlchemy has a construct for each.
_COUNT = text("""
    INSERT INTO traffic (tenant, hour, prompts, tokens, full_tokens, seconds)
    VALUES (:tenant, :hour, :prompts, :tokens, :full_tokens, :seconds)
    ON CONFLICT (tenant, hour) DO UPDATE SET
        prompts = traffic.prompts + excluded.prompts,
        tokens = traffic.tokens + excluded.tokens,
        full_tokens = traffic.full_tokens + excluded.full_tokens,
        seconds = traffic.seconds + excluded.seconds
""")


def count_traffic(
    connection: Connection, batch: Sequence[Built], histories: Mapping[Moment, int]
) -> None:
    hours: defaultdict[tuple[str, int], list[tuple[int, int, float]]] = defaultdict(list)
    for built in batch:
        state, hour = built.state, int(time_of(built.id) // HOUR_SECONDS)
        sent, full = built.against(histories.get((state.id, state.length)))
        hours[state.scope.tenant, hour].append((sent, full, built.seconds))
    for (tenant, hour), prompts in sorted(hours.items()):  # so that workers lock rows in one order
        sums = map(sum, zip(*prompts, strict=True))
        added = dict(zip(("tokens", "full_tokens", "seconds"), sums, strict=True))
        place = {"tenant": tenant, "hour": hour}
        connection.execute(_COUNT, {**place, **added, "prompts": len(prompts)})
        connection.execute(_EXPIRE, place)


def store_traces(
    connection: Connection, batch: Sequence[Built], histories: Mapping[Moment, int], keep: int
) -> None:
    """The newest `keep` of each tenant stay."""
    if keep and (unerased := _unerased(connection, batch)):
        connection.execute(_INSERT, [_row(built, histories) for built in unerased])
    for tenant in sorted({built.state.scope.tenant for built in batch}):
        connection.execute(_TRIM, {"owner": tenant, "keep": keep})


def _unerased(connection: Connection, batch: Sequence[Built]) -> list[Built]:
    """Another worker may have erased what a trace names while it waited."""
    rows = connection.execute(_SESSIONS, {"ids": list({built.state.id for built in batch})})
    now = {id: (revision, epoch) for id, revision, epoch in rows.all()}
    return [
        built
        for built in batch
        if (found := now.get(built.state.id))
        and found[0] == built.state.revision
        # A group shows what other users did, and erasing them leaves this user's epoch as it was.
        and (
            (found[1] == built.state.scope.epoch and not built.state.group)
            or _all_named_exist(connection, built)
        )
    ]


def _all_named_exist(connection: Connection, built: Built) -> bool:
    tenant, (items, omitted) = built.state.scope.tenant, json.loads(built.items)
    names = {session for session, *_ in items + omitted if session}
    keys = {key for _, key, kind, *_ in items + omitted if kind == "group"}
    own = select(sessions.c.name).filter_by(tenant=tenant).where(sessions.c.name.in_(names))
    shared = select(group_entries.c.key).filter_by(tenant=tenant, group=built.state.group)
    return all(
        not named or named == set(connection.scalars(found))
        for named, found in ((names, own), (keys, shared.where(group_entries.c.key.in_(keys))))
    )


def _row(built: Built, histories: Mapping[Moment, int]) -> dict[str, object]:
    state = built.state
    sent, full = built.against(histories[state.id, state.length])
    figures = {
        "position": state.length,
        "mode": built.mode,
        "budget": built.budget,
        "tokens": built.tokens,
        "saved_tokens": full - sent,
        "seconds": round(built.seconds, 6),
        "slots": built.slots,
        "shown": built.shown,
        "left_out": built.omissions.total(),
        "memory_only": built.memory_only,
        "degraded": built.degraded,
    }
    return {
        "tenant": state.scope.tenant,
        "id": built.id,
        "session_id": state.id,
        "figures": to_json(figures).decode(),
        "items": built.items,
    }
