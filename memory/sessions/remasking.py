"""Mask the secrets of events that were stored by an earlier release, or under other patterns."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from sqlalchemy import Connection, delete, select, tuple_

from contextmode.memory.language.masking import Masker
from contextmode.memory.language.secrets import answers, asks_for_secret, has_cue
from contextmode.memory.recall.entries import outdate_caches, scope_by_id
from contextmode.memory.sessions import secrets
from contextmode.memory.sessions.records import session_by_id
from contextmode.memory.storage.database import AnyRow, Database, get_setting, put_setting
from contextmode.memory.storage.tables import claims, entries, events, settings

_RULES_VERSION = 1  # advance it when the built-in rules find more, to have stores read again
_MARKER = "masked:"  # and a hash of the rules; its value says how far they have been applied
_DONE = "done"
_BATCH_ROWS = 1000
_BATCH_CHARS = 4_000_000

_PLACE = events.c.session_id, events.c.position
_EVENTS = (
    select(*_PLACE, events.c.type, events.c.message, events.c.details, entries.c.text)
    .outerjoin_from(events, entries, entries.c.event_id == events.c.id)
    .order_by(*_PLACE)
    .limit(_BATCH_ROWS)
)
_INFERRED = select(claims).where(claims.c.inferred).order_by(claims.c.id).limit(_BATCH_ROWS)


def remask(database: Database, masker: Masker) -> None:
    """Each batch commits with the marker, so workers share the work and a crash loses none."""
    rules = json.dumps([_RULES_VERSION, sorted({each.pattern for each in masker.patterns})])
    marker = _MARKER + hashlib.sha256(rules.encode()).hexdigest()[:16]
    masker = replace(masker, removes=False)  # opening a store never rewrites its events
    with database.reading() as connection:
        reached = get_setting(connection, marker)
    while reached != _DONE:
        with database.writing() as connection:
            reached = get_setting(connection, marker) or "[0, 0, 0]"
            if reached != _DONE:
                reached = _mask_batch(connection, masker, *json.loads(reached))
                if reached == _DONE:  # what is stored from now on is not masked by other rules
                    connection.execute(delete(settings).where(settings.c.key.startswith(_MARKER)))
                put_setting(connection, marker, reached)


def _mask_batch(
    connection: Connection, masker: Masker, session_id: int, position: int, claim_id: int
) -> str:
    """Go on from this event and, once all events are read, from this claim."""
    if event := _mask_events(connection, masker, session_id, position):
        return json.dumps([event.session_id, event.position, claim_id])
    rows = connection.execute(_INFERRED.where(claims.c.id > claim_id)).all()
    for claim in rows:
        if (value := masker.hide(claim.value, claim.key)) != claim.value:
            secrets.mask_claim(connection, claim, value, masker)
            if scope := scope_by_id(connection, claim.scope_id):
                outdate_caches(connection, scope)
    return json.dumps([session_id, position, rows[-1].id]) if rows else _DONE


def _mask_events(
    connection: Connection, masker: Masker, session_id: int, position: int
) -> AnyRow | None:
    """Returns the last that it read."""
    rows, size = [], 0
    with connection.execute(_EVENTS.where(tuple_(*_PLACE) > (session_id, position))) as found:
        for row in found:
            rows.append(row)
            if (size := size + len(row.text or "")) > _BATCH_CHARS:
                break
    for id, group in groupby(rows, lambda row: row.session_id):
        own = list(group)
        if id == session_id or masker.patterns or any(has_cue(row.text or "") for row in own):
            _mask_session(connection, masker, own)
    return rows[-1] if rows else None


def _mask_session(connection: Connection, masker: Masker, rows: Sequence[AnyRow]) -> None:
    state, first = session_by_id(connection, rows[0].session_id), rows[0].position
    assert state is not None
    turns = secrets.spoken((row.type, row.message) for row in rows)
    earlier = secrets.turns_before(connection, state, first) if first > 1 else []
    values = masker.values_in([secrets.worded(row.message, row.details) for row in rows])
    values += answers(earlier + turns)
    masker = masker.for_session(state.name, state.secrets).knowing(values)
    if values or any(map(asks_for_secret, turns)):
        secrets.remember(connection, state, masker)
    shown = [row.position for row in rows if row.text and masker.hide_text(row.text) != row.text]
    if values or shown:
        which = events.c.position.in_(shown) | secrets.holding(values)
        secrets.mask_stored(connection, state, masker, which)
