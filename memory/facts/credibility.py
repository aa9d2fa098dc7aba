"""How far each source is believed: its configured rank, and its record within that rank."""

import threading
import uuid
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, get_args

from sqlalchemy import Connection, Integer, cast, delete, func, insert, select

from contextmode.memory.recall.entries import Scope
from contextmode.memory.storage.database import Database, get_setting, put_setting
from contextmode.memory.storage.tables import verdicts

# The most credible first.
Rank = Literal["rule", "system", "tool", "staff", "document", "user", "inference"]
RANKS: tuple[Rank, ...] = get_args(Rank)

BUILT_IN: dict[str, Rank] = {
    "rule": "rule",
    "crm": "system",
    "tool": "tool",
    "staff": "staff",
    "document": "document",
    "user": "user",
    "assistant": "inference",
}
# A source's record on all keys counts as this many verdicts on any one of them.
_PRIOR_VERDICTS = 2
_STAMP = "verdicts:"  # and the tenant: a setting that changes whenever its verdicts do


@dataclass(frozen=True, slots=True)
class SourceInfo:
    name: str
    rank: Rank
    reliability: float
    right: int
    judged: int
    by_key: dict[str, float]


class Credibility:
    """One tenant's, as of one moment."""

    def __init__(
        self, ranks: Mapping[str, Rank], record: Mapping[str, Mapping[str, tuple[int, int]]]
    ) -> None:
        self._ranks = BUILT_IN | dict(ranks)
        self._learned = {name: self._info(name, keys) for name, keys in record.items()}

    def rank(self, source: str | None) -> Rank:
        return self._ranks.get(source or "", "document")

    def reliability(self, source: str | None, key: str) -> float:
        info = self._learned.get(source or "")
        return info.by_key.get(key, info.reliability) if info else 0.5

    def sources(self) -> list[SourceInfo]:
        known = {name: self._info(name, {}) for name in self._ranks} | self._learned
        return sorted(known.values(), key=lambda each: (RANKS.index(each.rank), -each.reliability))

    def _info(self, name: str, keys: Mapping[str, tuple[int, int]]) -> SourceInfo:
        right, judged = (sum(counts[side] for counts in keys.values()) for side in (0, 1))
        overall = (right + 1) / (judged + 2)  # Laplace's rule of succession
        by_key = {
            key: (hits + _PRIOR_VERDICTS * overall) / (tries + _PRIOR_VERDICTS)
            for key, (hits, tries) in keys.items()
        }
        return SourceInfo(name, self.rank(name), overall, right, judged, by_key)


class Reputations:
    """Holds each tenant's credibility until a resolution changes it."""

    def __init__(self, database: Database, ranks: Mapping[str, Rank]) -> None:
        self._database = database
        self._ranks = ranks
        self._held: dict[str, tuple[str | None, Credibility]] = {}
        self._lock = threading.Lock()

    def of(self, tenant: str) -> Credibility:
        stamp = None
        if self._database.shared:  # the resolution may have gone through another worker
            with self._database.reading() as connection:
                stamp = get_setting(connection, _STAMP + tenant)
        with self._lock:
            if tenant not in self._held or self._held[tenant][0] != stamp:
                self._held[tenant] = stamp, Credibility(self._ranks, self._record(tenant))
            return self._held[tenant][1]

    def changed(self, tenant: str) -> None:
        """To be called after the commit."""
        with self._lock:
            self._held.pop(tenant, None)

    def _record(self, tenant: str) -> dict[str, dict[str, tuple[int, int]]]:
        pair = (verdicts.c.source, verdicts.c.key)
        counts = select(*pair, func.sum(cast(verdicts.c.right, Integer)), func.count()).group_by(
            *pair
        )
        record: defaultdict[str, dict[str, tuple[int, int]]] = defaultdict(dict)
        with self._database.reading() as connection:
            for source, key, right, judged in connection.execute(
                counts.where(verdicts.c.tenant == tenant)
            ):
                record[source][key] = (right, judged)
        return record


def record_verdicts(
    connection: Connection, scope: Scope, subject: str, key: str, right: Mapping[str, bool]
) -> None:
    """Resolving a fact again replaces its verdicts, so that no fact counts twice."""
    fact = {"scope_id": scope.id, "subject": subject, "key": key}
    connection.execute(delete(verdicts).filter_by(**fact))
    if right:
        rows = [fact | {"tenant": scope.tenant, "source": s, "right": r} for s, r in right.items()]
        connection.execute(insert(verdicts), rows)
    stamp_verdicts(connection, scope.tenant)


def stamp_verdicts(connection: Connection, tenant: str) -> None:
    put_setting(connection, _STAMP + tenant, uuid.uuid4().hex)
