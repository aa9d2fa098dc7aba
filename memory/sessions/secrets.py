"""Keep a session's secrets out of all that is derived from its events.

The session keeps a hash of each secret, by which a repeat is known without its label.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any

from sqlalchemy import ColumnElement, Connection, String, bindparam, cast, or_, select, true, update

from contextmode.memory import jobs
from contextmode.memory.facts.claims import NOTE, remove_claims
from contextmode.memory.language.labels import Said
from contextmode.memory.language.masking import Masker, forms_of
from contextmode.memory.language.secrets import PLACEHOLDER, QUESTION_REACH
from contextmode.memory.recall.entries import Entry, entry_row, outdate_caches
from contextmode.memory.sessions.events import WORDED_FIELDS
from contextmode.memory.sessions.messages import Message, body_tokens, content_text, sendable
from contextmode.memory.sessions.records import DIGEST_JOB, SECRETS_KEY, SessionState, session_by_id
from contextmode.memory.storage.database import AnyRow, put_setting
from contextmode.memory.storage.tables import claims, entries, events, sessions, tool_runs
from contextmode.memory.summaries.records import discard_summaries
from contextmode.retrieval.tokens import DEFAULT_ENCODING, counter_for

KEPT_HASHES = 256  # they are read with the session's state, on every call

_SPOKEN = ("user_input", "assistant_output")
_SOUGHT_IN_SQL = 50
_PAGE = 500
_ASCII_RUN = re.compile(r"[a-z0-9]{2,40}")
_WIDE = {code: code + 0xFEE0 for code in range(0x21, 0x7F)}
_ENTRY_FIELDS = [each.name for each in fields(Entry) if each.name != "shown"]
_TURNS_BEFORE = (
    select(events.c.type, events.c.message)
    .where(events.c.session_id == bindparam("session"), events.c.position < bindparam("position"))
    .where(events.c.type.in_(_SPOKEN), ~events.c.abandoned)
    .order_by(events.c.position.desc())
    .limit(QUESTION_REACH)
)


def hide_secrets(
    connection: Connection, state: SessionState, values: Collection[str], masker: Masker
) -> bool:
    """Mask these values in the session, now and from now on. Returns whether anything changed.

    It works in the caller's write transaction. A change advances the session's revision, so that
    work which began before it is done again.
    """
    now = session_by_id(connection, state.id)
    if now is None or not (values := [value for value in values if forms_of(value)]):
        return False
    masker = masker.for_session(now.name, now.secrets).knowing(values)
    remember(connection, now, masker)
    return mask_stored(connection, now, masker, holding(values))


def remember(connection: Connection, state: SessionState, masker: Masker) -> None:
    """With no hashes, the record still says that the session has asked for a secret."""
    if (hashes := " ".join(masker.hashes[-KEPT_HASHES:])) != state.secrets:
        put_setting(connection, f"{SECRETS_KEY}{state.id}", hashes)


def spoken(turns: Iterable[tuple[str, Message]]) -> list[Said]:
    """Of events given with their types, what the user and the assistant said."""
    return [
        Said(kind == "user_input", text)
        for kind, message in turns
        if kind in _SPOKEN and (text := content_text(message["content"]))
    ]


def turns_before(connection: Connection, state: SessionState, position: int) -> list[Said]:
    rows = connection.execute(_TURNS_BEFORE, {"session": state.id, "position": position})
    return spoken((kind, message) for kind, message in reversed(rows.all()))


def worded(message: Message, metadata: Mapping[str, Any] | None) -> list[Any]:
    """The parts of an event that hold people's words."""
    return [part for part in (*map(message.get, WORDED_FIELDS), metadata) if part]


def holding(values: Collection[str]) -> ColumnElement[bool]:
    """The events that may hold one of the values. It spares reading a long session whole."""
    forms = {form for value in values for form in forms_of(value)}
    runs = {max(_ASCII_RUN.findall(form), key=len, default="") for form in forms}
    if "" in runs or len(runs) > _SOUGHT_IN_SQL:
        return true()
    text = cast(events.c.message, String) + cast(events.c.details, String)
    return or_(
        False, *(text.icontains(each) for run in runs for each in (run, run.translate(_WIDE)))
    )


def mask_stored(
    connection: Connection, state: SessionState, masker: Masker, *which: ColumnElement[bool]
) -> bool:
    """Apply the session's masker to these events, and to all that was derived from them."""
    chosen = select(events.c.id).where(events.c.session_id == state.id, *which)
    ids = connection.scalars(chosen).all()
    positions, removed = [], False
    for start in range(0, len(ids), _PAGE):
        page = ids[start : start + _PAGE]
        positions += _mask_entries(connection, masker, entries.c.event_id.in_(page))
        removed |= masker.removes and _mask_events(connection, masker, page)
    if not ((bool(ids) and _mask_claims(connection, state, masker)) or positions or removed):
        return False
    outdate_caches(connection, state.scope)
    this = update(sessions).where(sessions.c.id == state.id)
    connection.execute(this.values(revision=sessions.c.revision + 1))
    if positions and min(positions) <= state.summarised:
        discard_summaries(connection, state)
        jobs.request(connection, state.scope.tenant, DIGEST_JOB, state.id)
    if removed:
        jobs.request_purge(connection)
    return True


def masked_claim(masker: Masker, key: str, value: Any) -> Any:
    """The value of a claim that came from a turn, or None if the claim is to go.

    A note keeps what else it says. A field's value with a secret in it was misread, but a pet
    called Kiwi takes away no allergy, and a maiden name no part of the user's own.
    """
    hidden = masker.hide(value, key)
    is_words = isinstance(hidden, str) and not any(map(str.isdigit, str(value)))
    if is_words and (key == "allergy" or (key == "name" and not PLACEHOLDER.fullmatch(hidden))):
        return value
    says_more = key == NOTE and isinstance(hidden, str) and not PLACEHOLDER.fullmatch(hidden)
    return hidden if hidden == value or says_more else None


def mask_claim(connection: Connection, claim: AnyRow, value: Any, masker: Masker) -> None:
    """Give a stored claim its masked value. The caller outdates its scope's caches."""
    connection.execute(update(claims).where(claims.c.id == claim.id).values(value=value))
    its_entry = entries.c.kind == "fact", entries.c.key == str(claim.id)
    masker = masker.knowing(masker.values_in({claim.key: claim.value}))
    _mask_entries(connection, masker, entries.c.scope_id == claim.scope_id, *its_entry)


def is_from_turn(source: str | None, event: str | None) -> bool:
    return source in ("user", "assistant") and event is not None


def _mask_entries(connection: Connection, masker: Masker, *which: ColumnElement[bool]) -> list[int]:
    """Returns the positions of those that changed. Each keeps its place and its vector."""
    found = select(entries.c.id, *(entries.c[name] for name in _ENTRY_FIELDS)).where(*which)
    positions = []
    for id, *columns in connection.execute(found).all():
        entry = Entry(*columns)
        if (text := masker.hide_text(entry.text)) != entry.text:
            entry.text, entry.tokens = text, counter_for(DEFAULT_ENCODING).count(text)
            changed = {"text": text, "tokens": entry.tokens, "terms": entry_row(entry)["terms"]}
            connection.execute(update(entries).where(entries.c.id == id).values(changed))
            positions.append(entry.position)
    return positions


def _mask_events(connection: Connection, masker: Masker, ids: Sequence[int]) -> bool:
    """Their fingerprints stay, by which they are known when a client sends them again."""
    counter, changed = counter_for(DEFAULT_ENCODING), False
    found = select(events.c.id, events.c.message, events.c.details).where(events.c.id.in_(ids))
    for id, message, details in connection.execute(found).all():
        hidden = message | {k: masker.hide(message[k]) for k in WORDED_FIELDS if k in message}
        values = {"message": hidden, "details": masker.hide(details)}
        if values != {"message": message, "details": details}:
            values |= {"tokens": body_tokens(sendable(hidden), counter), "tokenizer": counter.name}
            connection.execute(update(events).where(events.c.id == id).values(values))
            changed = True
    return _mask_runs(connection, masker, ids) or changed


def _mask_runs(connection: Connection, masker: Masker, ids: Sequence[int]) -> bool:
    """A run repeats its call's arguments, which its own event need not hold."""
    session = select(events.c.session_id).where(events.c.id == ids[0]).scalar_subquery()
    names, changed = ("arguments", "result", "reason"), False
    found = select(tool_runs.c.event_id, *(tool_runs.c[name] for name in names))
    found = found.where(tool_runs.c.session_id == session, tool_runs.c.event_id >= min(ids))
    for id, *held in connection.execute(found).all():
        if (hidden := masker.hide(held)) != held:
            this = update(tool_runs).where(tool_runs.c.event_id == id)
            connection.execute(this.values(dict(zip(names, hidden, strict=True))))
            changed = True
    return changed


def _mask_claims(connection: Connection, state: SessionState, masker: Masker) -> bool:
    made = select(claims).filter_by(
        tenant=state.scope.tenant, session=state.name, scope_id=state.scope.id
    )
    changed = False
    for claim in connection.execute(made).all():
        value = masked_claim(masker, claim.key, claim.value)
        if value == claim.value or not is_from_turn(claim.source, claim.event):
            continue
        changed = True
        if value is None:
            remove_claims(connection, state.scope, claims.c.id == claim.id)
        else:
            mask_claim(connection, claim, value, masker)
    return changed
