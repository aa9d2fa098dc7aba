"""Work out what a source's whole record changes."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime

from sqlalchemy import Connection

from contextmode.memory.errors import ConflictError
from contextmode.memory.facts.claims import NOTE, Fact
from contextmode.memory.facts.requests import Sync
from contextmode.memory.facts.standing import Judge
from contextmode.memory.recall.entries import Scope
from contextmode.memory.storage.database import get_setting, put_setting

SYNCED = "synced:"


def sync_prefix(scope: Scope) -> str:
    """Of the settings that say when each source was last synced."""
    return f"{SYNCED}{scope.id}:"


def check_order(connection: Connection, scope: Scope, asked: Sync) -> datetime:
    """The record's time. Only changes are stored, so an older record cannot be slotted in."""
    key = sync_prefix(scope) + asked.source
    last = datetime.fromisoformat(get_setting(connection, key) or "0001-01-01T00:00Z")
    at = asked.at or max(datetime.now(UTC), last)
    if at < last:
        raise ConflictError(
            f"at: {asked.source!r} was synced as of {last}; send its records oldest first"
        )
    put_setting(connection, key, at.isoformat())
    return at


def changes(asked: Sync, at: datetime, last_words: Iterable[Fact], judge: Judge) -> Iterator[Fact]:
    """`last_words` are those of every source."""
    now, via = datetime.now(UTC), f"via {asked.source}"
    claims = (Fact(key, value, asked.source, at, now) for key, value in asked.pairs(judge.fields))
    wanted = {(claim.key, judge.normal(claim)): claim for claim in claims}
    held = set()
    for fact in last_words:
        # What the customer entered there lasts only as long as it is there.
        if (
            (fact.source == asked.source or fact.event == via)
            and fact.key != NOTE
            and not fact.negated
        ):
            if (fact.key, judge.normal(fact)) not in wanted:
                yield Fact(fact.key, fact.value, fact.source, at, now, kind="retraction")
            elif fact.source == asked.source:
                held.add((fact.key, judge.normal(fact)))
    for identity, claim in wanted.items():
        if identity not in held:
            yield claim
            if asked.is_by_user(claim.key) and judge.spec(claim.key).authority == "user":
                yield replace(claim, source="user", event=via)
