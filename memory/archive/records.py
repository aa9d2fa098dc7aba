"""The records of an export, as they are checked on the way in. docs/backup.md explains them."""

import base64
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from contextmode.memory.agents.groups import GroupWrite
from contextmode.memory.documents.records import Attributes
from contextmode.memory.facts.claims import Producer
from contextmode.memory.sessions.events import EventType, NewEvent
from contextmode.memory.validation import Checked, Count, Id, Json, LongId, Text, Time, check_size
from contextmode.retrieval.code.outline import Outline

MARK = "contextmode_export"  # the kind of the first record
VERSION = 2

Position = Annotated[Count, Field(ge=1)]
Finite = Annotated[float, Field(allow_inf_nan=False)]


def _floats(value: object) -> bytes:
    data = base64.b64decode(str(value), validate=True)
    if not data or len(data) % 4 or not (abs(np.frombuffer(data, "<f4")) <= 1.001).all():
        raise ValueError("must be unit vectors, as 32-bit floats in base64")
    return data


class Vector(Checked):
    pieces: Position
    data: Annotated[bytes, BeforeValidator(_floats)]


class Header(Checked):
    version: int
    created_at: Time
    user: Id | None = None
    tenants: list[Id] | None = None  # of a whole store
    keys: Count = 0
    model: Id | None = None  # that made the vectors, if there are any


class Trailer(Checked):
    records: Annotated[int, Field(ge=0)]


class TenantRecord(Checked):
    """The records that follow are this tenant's."""

    id: Id


class KeyRecord(Checked):
    id: Id
    tenant: Id
    digest: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    name: Id | None = None
    read_only: bool
    rate_per_minute: Position | None = None
    created_at: Time
    revoked_at: Time | None = None


class OwnerRecord(Checked):
    """Someone who has a memory. With no user, it is the facts about subjects."""

    user: Id | None = None


class StoredClause(Checked):
    position: Count
    place: Count
    role: Literal["user", "assistant", "tool"]
    name: Text | None
    text: Text
    mentions: dict[Text, Finite]


class Rolling(Checked):
    text: Text | None
    segmented: Count
    source_tokens: Annotated[int, Field(ge=0, lt=2**31)]
    clauses: list[StoredClause]


class Progress(Checked):
    """How far the background work has got, so that none of it is done twice."""

    topic: Count
    numbered: Count
    summarised: Count
    extracted: Count
    read_by_model: Count
    pending: list[Literal["read", "rewrite", "review"]]


class SessionRecord(Checked):
    id: Id
    user: Id | None = None
    group: Id | None = None
    policy: Json = None
    created_at: Time
    active_at: Time
    ended_at: Time | None = None
    length: Count
    task: Id | None = None
    resends: bool = False
    summary: Rolling | None = None
    secrets: (
        Annotated[str, Field(pattern=r"^([0-9]{1,8}:[0-9a-f]{10} ?)*$", max_length=10_000)] | None
    ) = None
    progress: Progress

    @model_validator(mode="after")
    def _within_length(self) -> Self:
        done = self.progress
        reached = [done.numbered, done.summarised, done.extracted, done.read_by_model]
        if max(*reached, self.summary.segmented if self.summary else 0) > self.length:
            raise ValueError("progress: is past the session's length")
        return self


class Run(Checked):
    """What a tool result's own event does not tell of its run."""

    tool: Text | None = None
    arguments: Json = None
    used: bool = False
    superseded: bool = False


class EventRecord(NewEvent):
    session: Id
    position: Position
    id: Id
    at: Time
    type: EventType
    # A retrieved document's follows from its relevance, and is no whole number.
    priority: Annotated[float, Field(ge=0, le=10)] | None = None  # type: ignore[assignment]
    topic: Count = 0
    abandoned: bool = False
    searchable: bool = True
    run: Run | None = None
    fingerprint: Id | None = None  # of a masked event, as it was sent
    vector: Vector | None = None


def _scalar(value: Any) -> Any:
    if isinstance(value, dict | list):
        raise ValueError("must be text, a number or a boolean")
    check_size(str(value))
    return value


class _Owned(Checked):
    user: Id | None = None
    subject: Id | None = None
    key: LongId

    @model_validator(mode="after")
    def _at_most_one_owner(self) -> Self:
        if self.user and self.subject:
            raise ValueError("user, subject: give one of the two")
        return self


class FactRecord(_Owned):
    """With no user or subject, it belongs to its anonymous session."""

    value: Annotated[Json, AfterValidator(_scalar)] = None
    kind: Literal["claim", "resolution", "retraction"]
    source: Id | None = None
    at: Time
    recorded_at: Time
    topic: LongId | None = None
    confidence: Annotated[float, Field(ge=0, le=1)]
    inferred: bool = False
    pinned: bool = False
    negated: bool = False
    since: Time | None = None
    expires_at: Time | None = None
    half_life_days: Annotated[Finite, Field(ge=0.001)] | None = None
    session: Id | None = None
    event: LongId | None = None
    produced_by: Producer | None = None
    vector: Vector | None = None

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.value is None and self.kind != "retraction":
            raise ValueError("value: is required")
        if self.source is None and self.kind == "claim":
            raise ValueError("source: is required")
        if not (self.user or self.subject or self.session):
            raise ValueError("user, subject, session: one is required")
        return self


class VerdictRecord(_Owned):
    source: Id
    right: bool

    @model_validator(mode="after")
    def _has_owner(self) -> Self:
        if not (self.user or self.subject):
            raise ValueError("user, subject: give one of the two")
        return self


class SyncRecord(Checked):
    user: Id
    source: Id
    at: Time


class SummaryRecord(Checked):
    session: Id
    first: Position
    last: Position
    text: Text
    method: Literal["extractive", "model"]
    offered: bool = False
    note: Text | None = None
    vector: Vector | None = None


class PassageRecord(Checked):
    text: Text
    heading: Text | None = None
    place: Text | None = None
    vector: Vector | None = None


class ChangeRecord(Checked):
    """What an edit did to a file of source code."""

    id: Text
    at: Time
    text: Text
    vector: Vector | None = None


class DocumentRecord(Attributes):
    id: LongId
    label: Text
    updated_at: Time
    passages: Count
    folder: LongId | None = None
    digest: Id
    outline: Outline | None = None

    @model_validator(mode="after")
    def _outline_fits(self) -> Self:
        for definition in self.outline.definitions if self.outline else ():
            if not all(0 <= passage < self.passages for passage in definition.passages):
                raise ValueError("outline: names a passage that the document lacks")
        return self


class OverwrittenValue(Checked):
    value: Json
    version: Count
    by: Id | None


class GroupRecord(Checked):
    group: Id
    key: Id
    value: Json = None  # None for a key that was removed
    version: Position
    by: Id | None = None
    at: Time
    conflict: OverwrittenValue | None = None

    @model_validator(mode="after")
    def _within_size(self) -> Self:
        for value in self.value, self.conflict and self.conflict.value:
            GroupWrite(key=self.key, value=value)
        return self


class OverwrittenRecord(OverwrittenValue):
    """A user's value that lives on in somebody else's group entry. It is only there to be read."""

    group: Id
    key: Id


# The fields that hold people's words, and so are masked as they are read. What belongs to a
# session is masked later, when its secrets are known.
WORDED = {
    "fact": ["value"],
    "document": ["title", "metadata", "outline"],
    "passage": ["heading", "text"],
    "change": ["text"],
    "group_entry": ["value", "conflict.value"],
}
KINDS: dict[str, type[Checked]] = {
    MARK: Header,
    "key": KeyRecord,
    "tenant": TenantRecord,
    "owner": OwnerRecord,
    "session": SessionRecord,
    "event": EventRecord,
    "fact": FactRecord,
    "summary": SummaryRecord,
    "verdict": VerdictRecord,
    "sync": SyncRecord,
    "document": DocumentRecord,
    "passage": PassageRecord,
    "change": ChangeRecord,
    "group_entry": GroupRecord,
    "overwritten": OverwrittenRecord,
    "end": Trailer,
}
