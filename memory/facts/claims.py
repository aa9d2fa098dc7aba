"""Claims in SQL. They are appended, never overwritten; `standing` works out what holds."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any, Literal

from sqlalchemy import (
    ColumnElement,
    Connection,
    String,
    bindparam,
    cast,
    delete,
    func,
    insert,
    select,
    update,
)

from contextmode.memory.language.fields import Fields
from contextmode.memory.recall.entries import (
    Entry,
    Scope,
    add_entries,
    entry_row,
    outdate_caches,
    remove_entries,
)
from contextmode.memory.storage.tables import claims, entries, scopes
from contextmode.retrieval.terms import CJK, fold
from contextmode.retrieval.tokens import DEFAULT_ENCODING, counter_for

NOTE = "note"  # the key of free text
MOOD = "mood"  # holds for the session that is its topic

Producer = Literal["call", "tagger", "head", "pattern", "model"]

# An identifier is one unit, so that A-1042 is not found inside BA-1042 or A-1042-B.
_UNIT = re.compile(rf"[{CJK}]|[^\W_{CJK}]++(?:[-_./][^\W_{CJK}]++)*")
_SEPARATOR = re.compile(r"[-_/]|(?<!\d)\.|\.(?!\d)")
_TOO_PLAIN = re.compile(r"[\d.]{1,5}|.{1,2}", re.ASCII)
_MENTION_UNITS = 8
_INPUT_UNITS = 60
# Like a preference, these bear on requests that do not name them.
_STANDING_KEYS = (NOTE, "allergy", "contact_channel")
_BACKGROUND_TOPICS = ("own:", "work:", "life:")  # of notes that matter only where they are relevant


@dataclass(frozen=True, slots=True)
class Fact:
    key: str
    value: Any
    source: str | None  # None for a resolution, or a retraction on behalf of every source
    at: datetime  # when it was said
    recorded_at: datetime
    id: str = ""
    subject: str = ""  # empty if it is about the user
    topic: str = ""  # notes on one topic replace one another
    kind: Literal["claim", "resolution", "retraction"] = "claim"
    confidence: float = 1.0
    inferred: bool = False
    pinned: bool = False
    negated: bool = False
    since: datetime | None = None  # when it became true, where that was said
    expires_at: datetime | None = None
    half_life_days: float | None = None
    session: str | None = None
    event: str | None = None
    produced_by: Producer | None = "call"  # None for a turn's claim from before this was recorded

    @property
    def is_passing(self) -> bool:
        """A mood holds only in its own session."""
        return self.key == MOOD and bool(self.topic)

    @property
    def text(self) -> str:
        if self.key == NOTE:
            return str(self.value)
        return f"{self.key}: {'not ' * self.negated}{self.value}"


_FIELDS = [field.name for field in fields(Fact)]
_ALL = select(*(claims.c[name] for name in _FIELDS))
_OF_SCOPE = _ALL.where(claims.c.scope_id == bindparam("scope")).order_by(claims.c.id)
_AFTER = _OF_SCOPE.where(claims.c.id > bindparam("after"))
# Unordered, or the planner may walk the whole scope by id to save a sort.
_OF_SUBJECT = _ALL.where(
    claims.c.scope_id == bindparam("scope"), claims.c.subject == bindparam("subject")
)
_OF_KEY = _OF_SUBJECT.where(claims.c.key == bindparam("key"))
_OF_KEYS = _OF_SUBJECT.where(claims.c.key.in_(bindparam("keys", expanding=True)))
_MENTIONED = _ALL.where(
    claims.c.scope_id == bindparam("scope"),
    claims.c.mention.in_(bindparam("names", expanding=True)),
)
_INSERT = insert(claims).returning(claims.c.id, sort_by_parameter_order=True)
_COUNT = (
    update(scopes)
    .where(scopes.c.id == bindparam("scope"))
    .values(claims=scopes.c.claims + bindparam("added"))
)
_ID = _FIELDS.index("id")


def add_claims(
    connection: Connection, scope: Scope, new: Sequence[Fact], specs: Fields
) -> list[Fact]:
    """Store them, and make what is said about a user searchable."""
    if not new:
        return []
    rows = [{name: getattr(fact, name) for name in _FIELDS if name != "id"} for fact in new]
    place = {"tenant": scope.tenant, "scope_id": scope.id}
    ids = connection.scalars(
        _INSERT, [row | place | {"mention": mention_of(row["subject"])} for row in rows]
    )
    stored = [Fact(id=str(id), **row) for id, row in zip(ids.all(), rows, strict=True)]
    connection.execute(_COUNT, {"scope": scope.id, "added": len(stored)})
    searchable = (
        fact
        for fact in stored
        if not (fact.subject or fact.kind == "retraction" or specs.spec(fact.key).internal)
    )
    add_entries(connection, scope, [entry_row(_entry(fact, specs)) for fact in searchable])
    return stored


def remove_claims(connection: Connection, scope: Scope, *which: ColumnElement[bool]) -> int:
    chosen = (claims.c.scope_id == scope.id, *which)
    keys = select(cast(claims.c.id, String)).where(*chosen)
    remove_entries(connection, scope, entries.c.kind == "fact", entries.c.key.in_(keys))
    if removed := connection.execute(delete(claims).where(*chosen)).rowcount:
        outdate_caches(connection, scope)
    return removed


def set_pinned(connection: Connection, scope: Scope, facts: Iterable[Fact], pinned: bool) -> None:
    chosen = claims.c.id.in_([int(fact.id) for fact in facts])
    connection.execute(update(claims).where(chosen).values(pinned=pinned))
    outdate_caches(connection, scope)


def claims_after(connection: Connection, scope: Scope, after_id: int) -> list[Fact]:
    return _facts(connection.execute(_AFTER, {"scope": scope.id, "after": after_id}))


def claims_of(
    connection: Connection, scope: Scope, subject: str, keys: Sequence[str] | None
) -> list[Fact]:
    """In the order recorded; with no `keys`, all."""
    owner = {"scope": scope.id, "subject": subject}
    if keys is None:
        return _facts(connection.execute(_OF_SUBJECT, owner))
    if len(keys) == 1:
        return _facts(connection.execute(_OF_KEY, owner | {"key": keys[0]}))
    return _facts(connection.execute(_OF_KEYS, owner | {"keys": keys}))


def claims_mentioned(connection: Connection, scope: Scope, text: str) -> list[Fact]:
    """Those about the subjects that the text names, however it spaces or capitalises them."""
    units = _units(text)
    if len(units) > 2 * _INPUT_UNITS:
        units = [*units[:_INPUT_UNITS], " ", *units[-_INPUT_UNITS:]]
    spans = ((at, at + size) for at in range(len(units)) for size in range(1, _MENTION_UNITS + 1))
    names = {name for start, end in spans if len(name := "".join(units[start:end])) > 1}
    return _facts(connection.execute(_MENTIONED, {"scope": scope.id, "names": list(names)}))


def contested(
    connection: Connection, tenant: str, user: str | None, subject: str | None, key: str | None
) -> Iterator[tuple[str | None, list[Fact]]]:
    """The claims on each key that has more than one source, with the user whom they are about."""
    wanted = {claims.c.subject: subject, claims.c.key: key, scopes.c.name: user}
    group = (claims.c.scope_id, claims.c.subject, claims.c.key)
    keys = (
        select(*group, scopes.c.name)
        .join_from(scopes, claims)
        .where(scopes.c.tenant == tenant, scopes.c.kind != "session", claims.c.key != NOTE)
        .where(*(column == value for column, value in wanted.items() if value is not None))
        .group_by(*group, scopes.c.name)
        .having(func.count(claims.c.source.distinct()) > 1)
    )
    for scope, its_subject, its_key, name in connection.execute(keys.order_by(*group)).all():
        owner = {"scope": scope, "subject": its_subject, "key": its_key}
        yield name or None, _facts(connection.execute(_OF_KEY, owner))


def mention_of(subject: str) -> str:
    """An input says "A-1042" for the subject "order:A-1042", but "order 7" for "order:7"."""
    own = _units(subject.rpartition(":")[2])
    return "".join(
        (_units(subject) if _TOO_PLAIN.fullmatch("".join(own)) else own)[:_MENTION_UNITS]
    )


def _units(text: str) -> list[str]:
    return [_SEPARATOR.sub("", unit) for unit in _UNIT.findall(fold(text))]


def _facts(rows: Iterable[Any]) -> list[Fact]:
    ordered = sorted(rows, key=lambda row: row[_ID])
    return [Fact(*row[:_ID], str(row[_ID]), *row[_ID + 1 :]) for row in ordered]  # type: ignore[call-arg]


def _entry(fact: Fact, specs: Fields) -> Entry:
    text = fact.text if fact.key == NOTE else fact.text.replace("_", " ", fact.key.count("_"))
    return Entry(
        kind="fact",
        key=fact.id,
        text=text,
        tokens=counter_for(DEFAULT_ENCODING).count(text),
        at=fact.at.timestamp(),
        source=fact.source or fact.kind,
        session=fact.session,
        role="user",
        speaker=specs.spec(fact.key).description or None,  # "Where do I live?" names no key
        priority=9,
        standing=fact.key in _STANDING_KEYS and not fact.topic.startswith(_BACKGROUND_TOPICS),
    )
