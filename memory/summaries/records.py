"""Summaries in SQL: a session's segments, and the rolling summary that is made from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, delete, insert, select, update

from contextmode.memory.recall.entries import Entry, add_entries, entry_row, remove_entries
from contextmode.memory.sessions.records import SessionState
from contextmode.memory.storage.tables import digests, entries, events, sessions, summaries
from contextmode.memory.summaries.clauses import Clause, Turn
from contextmode.memory.summaries.extractive import summarise
from contextmode.memory.summaries.plan import Shape, SummaryRules
from contextmode.retrieval.tokens import TokenCounter

_SUMMARISED_TYPES = {"user_input": "user", "assistant_output": "assistant", "tool_result": "tool"}
_OF_SESSION = events.c.session_id == bindparam("session")
_IS_SPOKEN = events.c.type.in_(_SUMMARISED_TYPES)
_SHAPES = (
    select(*(events.c[name] for name in Shape._fields))
    .where(_OF_SESSION, events.c.position > bindparam("after"), _IS_SPOKEN, ~events.c.abandoned)
    .order_by(events.c.position)
)
_DIGEST = select(digests).where(digests.c.session_id == bindparam("session"))
# When there are too many to keep them all, the model's passages get this much of the summary.
_WRITTEN_SHARE = 0.6
_MAX_WRITTEN = 50


@dataclass(frozen=True, slots=True)
class Summary:
    """Of the events at positions `first` to `last` of a session."""

    id: str
    session: str
    first: int
    last: int
    at: datetime
    text: str
    method: Literal["extractive", "model"]
    note: str | None  # why the model's version was not taken


class Digest(NamedTuple):
    """What carries the rolling summary forward; `DigestRow` explains the fields."""

    segmented: int = 0
    source_tokens: int = 0
    pool: Sequence[Clause] = ()


def summary_id(first: int, last: int) -> str:
    return f"summary-{first}-{last}"


def pending_shapes(connection: Connection, state: SessionState) -> list[Shape]:
    rows = connection.execute(_SHAPES, {"session": state.id, "after": state.summarised})
    return [Shape(*row) for row in rows if row.position <= state.length]


def turns_between(
    connection: Connection, session_id: int, first: int, last: int
) -> list[tuple[Turn, int]]:
    """The raw turns, each with its topic."""
    columns = (
        events.c.position,
        events.c.type,
        entries.c.speaker,
        entries.c.text,
        entries.c.tokens,
    )
    rows = connection.execute(
        select(*columns, events.c.topic)
        .join_from(events, entries, entries.c.event_id == events.c.id)
        .where(
            events.c.session_id == session_id, events.c.position.between(first, last), _IS_SPOKEN
        )
        .where(entries.c.task.is_(None))  # the blackboard shows a task's runs, to that task alone
        .order_by(events.c.position)
    )
    return [
        (Turn(position, _SUMMARISED_TYPES[kind], name, text, tokens), topic)
        for position, kind, name, text, tokens, topic in rows
    ]


def load_digest(connection: Connection, state: SessionState) -> Digest:
    row = connection.execute(_DIGEST, {"session": state.id}).first()
    if row is None:
        return Digest()
    return Digest(row.segmented, row.source_tokens, [Clause(*clause) for clause in row.pool])


def rolling_text(
    connection: Connection, state: SessionState, digest: Digest, rules: SummaryRules
) -> str | None:
    """The model's newest passages, and the user's own clauses for the rest.

    Older passages are not summarised again: their place goes to clauses taken from the raw turns,
    so an error cannot compound.
    """
    count = rules.counter.count
    by_model = select(summaries.c.first, summaries.c.last, summaries.c.text).where(
        summaries.c.session_id == state.id, summaries.c.method == "model"
    )
    rows = list(connection.execute(by_model.order_by(summaries.c.first.desc()).limit(_MAX_WRITTEN)))
    sizes = [count(row.text) + 1 for row in rows]
    if sum(sizes) > rules.summary_tokens:
        while sum(sizes) > _WRITTEN_SHARE * rules.summary_tokens:
            del rows[-1], sizes[-1]
    clauses = [c for c in digest.pool if not any(r.first <= c.position <= r.last for r in rows)]
    tokens = max(rules.size(digest.source_tokens), sum(sizes))
    return summarise(clauses, tokens, count, [(row.first, row.text) for row in rows]) or None


def save_digest(
    connection: Connection, state: SessionState, digest: Digest, text: str | None
) -> None:
    connection.execute(delete(digests).where(digests.c.session_id == state.id))
    row = digest._asdict() | {"session_id": state.id, "tenant": state.scope.tenant, "text": text}
    connection.execute(insert(digests), row)


def add_segments(
    connection: Connection,
    state: SessionState,
    made: Sequence[tuple[int, int, str]],
    counter: TokenCounter,
) -> None:
    """Store summaries, given with their first and last positions, and make them searchable."""
    for first, last, text in made:
        ending = select(events.c.at).where(
            events.c.session_id == state.id, events.c.position == last
        )
        at = connection.execute(ending).scalar_one()
        place = {"tenant": state.scope.tenant, "session_id": state.id, "first": first, "last": last}
        connection.execute(insert(summaries), place | {"at": at, "text": text})
        _index(
            connection,
            state,
            Summary(summary_id(first, last), state.name, first, last, at, text, "extractive", None),
            counter,
        )


def replace_text(
    connection: Connection, state: SessionState, summary: Summary, counter: TokenCounter
) -> None:
    this = (summaries.c.session_id == state.id, summaries.c.first == summary.first)
    values = {"text": summary.text, "method": summary.method, "note": summary.note, "offered": True}
    connection.execute(update(summaries).where(*this).values(values))
    if summary.method == "model":
        _unindex(connection, state, entries.c.key == summary.id, replaced=True)
        _index(connection, state, summary, counter)


def discard_summaries(connection: Connection, state: SessionState) -> int:
    _unindex(connection, state)
    connection.execute(delete(digests).where(digests.c.session_id == state.id))
    connection.execute(update(sessions).where(sessions.c.id == state.id).values(summarised=0))
    return connection.execute(delete(summaries).where(summaries.c.session_id == state.id)).rowcount


def find_summaries(
    connection: Connection,
    *which: ColumnElement[bool],
    order: Any = summaries.c.first,
    limit: int | None = None,
) -> list[tuple[int, Summary]]:
    """Summaries, each with the id of its session's row."""
    found = select(summaries, sessions.c.name).join_from(summaries, sessions).where(*which)
    return [
        (
            row.session_id,
            Summary(
                summary_id(row.first, row.last), row.name, row.first, row.last, row.at, row.text,
                row.method, row.note,
            ),
        )
        for row in connection.execute(found.order_by(order).limit(limit))
    ]  # fmt: skip


def summaries_of(connection: Connection, state: SessionState) -> list[Summary]:
    return [
        summary for _, summary in find_summaries(connection, summaries.c.session_id == state.id)
    ]


def _index(
    connection: Connection, state: SessionState, summary: Summary, counter: TokenCounter
) -> None:
    entry = Entry(
        kind="summary",
        key=summary.id,
        text=summary.text,
        tokens=counter.count(summary.text),
        at=summary.at.timestamp(),
        source="summary",
        session=state.name,
        position=summary.last,
    )
    add_entries(connection, state.scope, [entry_row(entry)])


def _unindex(
    connection: Connection, state: SessionState, *which: ColumnElement[bool], replaced: bool = False
) -> None:
    own = (entries.c.kind == "summary", entries.c.session == state.name)
    remove_entries(connection, state.scope, *own, *which, replaced=replaced)
