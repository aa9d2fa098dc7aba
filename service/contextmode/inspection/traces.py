"""Read traces, and look up the text that their ids name."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from sqlalchemy import Connection, select

from contextmode.errors import NotFoundError
from contextmode.inspection.listing import SHOWN_CHARS, Page, paged
from contextmode.memory.facts.claims import claims_of
from contextmode.memory.language.masking import Masker
from contextmode.memory.sessions.messages import searchable_text
from contextmode.memory.sessions.records import SessionKey, find_session, get_session
from contextmode.memory.storage.database import AnyRow
from contextmode.memory.storage.tables import claims, entries, events, sessions, summaries
from contextmode.memory.summaries.records import summary_id
from contextmode.memory.traces.built import Listed, time_of
from contextmode.memory.traces.tables import traces
from contextmode.memory.validation import Id

# An event may be given such an id too, so the number is kept to what a column holds.
_FACT_ID = re.compile(r"fact-([0-9]{1,18})")
_SUMMARY_ID = re.compile(r"summary-[0-9]+-([0-9]{1,9})")

_HEADS = select(traces.c.id, traces.c.figures, sessions.c.name, sessions.c.user).join_from(
    traces, sessions
)


class TraceSearch(Page):
    session: Id | None
    after: Id | None


@dataclass(frozen=True, slots=True)
class Trace:
    id: str
    at: datetime
    session: str
    user: str | None
    position: int  # of the session's newest event at the time
    mode: str
    budget: int
    tokens: int
    saved_tokens: int  # against the full history; below zero where memory added more than was cut
    seconds: float
    slots: dict[str, int]
    shown: int
    left_out: int
    memory_only: bool  # the proxy added it to a history that it passed on whole
    degraded: list[str]


@dataclass(frozen=True, slots=True)
class Traces:
    traces: list[Trace]
    next: str | None


@dataclass(frozen=True, slots=True)
class TracedItem:
    session: str | None
    id: str
    kind: str
    slot: str
    tokens: int
    score: float
    reason: str
    text: str | None  # as it is stored now, of an event, a segment's summary or a user's fact


@dataclass(frozen=True, slots=True)
class TraceDetail:
    trace: Trace
    items: list[TracedItem]
    omitted: list[TracedItem]


def list_traces(connection: Connection, tenant: str, page: TraceSearch) -> Traces:
    if page.session is None:
        found = _HEADS.where(traces.c.tenant == tenant)
    else:  # the session is the tenant's, and naming both would hide the better index
        state = get_session(connection, SessionKey(tenant, page.session))
        found = _HEADS.where(traces.c.session_id == state.id)
    if page.after is not None:
        found = found.where(traces.c.id < page.after)
    rows = connection.execute(found.order_by(traces.c.id.desc()).limit(page.limit + 1))
    return Traces(*paged([_trace(row) for row in rows], page.limit, lambda trace: trace.id))


def trace_detail(connection: Connection, tenant: str, id: str, masker: Masker) -> TraceDetail:
    whole = _HEADS.add_columns(traces.c["items"].label("listed"))
    row = connection.execute(whole.where(traces.c.tenant == tenant, traces.c.id == id)).first()
    if row is None:
        raise NotFoundError(f"id: there is no trace {id!r}; only the newest are kept")
    items, omitted = json.loads(row.listed)
    texts = _texts(connection, tenant, row.name, items + omitted, masker)

    def resolved(listed: list[Listed]) -> list[TracedItem]:
        return [
            TracedItem(
                session, key, kind, slot, tokens, score / 100, reason,
                texts.get((session, key)) if session or kind == "fact" else None,
            )
            for session, key, kind, slot, tokens, score, reason in listed
        ]  # fmt: skip

    return TraceDetail(_trace(row), resolved(items), resolved(omitted))


def _trace(row: AnyRow) -> Trace:
    at = datetime.fromtimestamp(time_of(row.id), UTC)
    return Trace(row.id, at, row.name, row.user, **json.loads(row.figures))


def _texts(
    connection: Connection, tenant: str, session: str, listed: list[Listed], masker: Masker
) -> dict[tuple[str | None, str], str]:
    texts: dict[tuple[str | None, str], str] = {}
    if ids := _numbers(_FACT_ID, (key for _, key, *_ in listed)):
        scope = get_session(connection, SessionKey(tenant, session)).scope
        named = select(claims.c.key).where(claims.c.scope_id == scope.id, claims.c.id.in_(ids))
        facts = claims_of(connection, scope, "", list(set(connection.scalars(named))))
        texts |= {(None, f"fact-{fact.id}"): fact.text for fact in facts}
    keys_by_session = defaultdict(list)
    for name, key, *_ in listed:
        keys_by_session[name].append(key)
    for name, keys in keys_by_session.items():
        if name and (state := find_session(connection, SessionKey(tenant, name))):
            theirs = masker.for_session(name, state.secrets)
            said = _of_session(connection, state.id, keys)
            texts |= {(name, key): theirs.hide_text(text) for key, text in said}
    return {key: text[:SHOWN_CHARS] for key, text in texts.items()}


def _of_session(connection: Connection, session_id: int, keys: list[str]) -> list[tuple[str, str]]:
    said = select(events.c.key, events.c.message, entries.c.text).outerjoin_from(events, entries)
    rows = connection.execute(said.where(events.c.session_id == session_id, events.c.key.in_(keys)))
    texts = [(key, text or searchable_text(message, is_data=False)) for key, message, text in rows]
    if ends := _numbers(_SUMMARY_ID, keys):
        segments = select(summaries.c.first, summaries.c.last, summaries.c.text)
        segments = segments.where(summaries.c.session_id == session_id, summaries.c.last.in_(ends))
        made = connection.execute(segments)
        texts += [(summary_id(first, last), text) for first, last, text in made]
    return texts


def _numbers(pattern: re.Pattern[str], keys: Iterable[str]) -> list[int]:
    return [int(found[1]) for found in map(pattern.fullmatch, keys) if found]
