"""Background work, recorded in SQL with the write that causes it, so that a crash loses none."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    bindparam,
    case,
    delete,
    func,
    insert,
    select,
    text,
    update,
)

from contextmode.memory.storage.database import AnyRow
from contextmode.memory.storage.tables import jobs

GATHERING_SECONDS = 2.0  # for work that can wait for more: a turn's reply, or a pause in requests
STORE_WIDE = ""  # the tenant of a job that belongs to none
PURGE_JOB = "purge"

# Long enough for erasures to share a purge, and short enough for it to end within the hour.
_PURGE_DELAY_SECONDS = 30 * 60
_PARKED_AFTER_FAILURES = 6  # which takes half an hour
_PARKED_SECONDS = 86_400

IS_FAILING = jobs.c.failures.between(1, _PARKED_AFTER_FAILURES - 1)
IS_PARKED = jobs.c.failures >= _PARKED_AFTER_FAILURES
IS_REQUESTED = (jobs.c.failures == 0) & jobs.c.requested

_SOONER = (jobs.c.due > bindparam("wanted")) & (jobs.c.failures == 0)
_RENEW = (
    update(jobs)
    .where(jobs.c.kind == bindparam("of_kind"), jobs.c.subject == bindparam("of_subject"))
    .values(
        version=jobs.c.version + 1,
        requested=True,
        due=case((_SOONER, bindparam("wanted")), else_=jobs.c.due),
    )
)
_INSERT = insert(jobs)
# For a store-wide job that writers of different scopes may request at the same moment.
_ENSURE = text("""
    INSERT INTO job (tenant, kind, subject, version, due, requested, failures)
    VALUES (:tenant, :kind, 0, 0, :due, TRUE, 0) ON CONFLICT (kind, subject) DO NOTHING
""")
_DUE = select(jobs).where(jobs.c.kind == bindparam("kind"), jobs.c.due <= bindparam("now"))
_DUE_ON = _DUE.where(jobs.c.subject == bindparam("subject"))
_LONGEST_DUE = _DUE.with_only_columns(jobs.c.subject).order_by(jobs.c.due).limit(bindparam("most"))
_THIS = jobs.c.id == bindparam("job")
_UNCHANGED = (_THIS, jobs.c.version == bindparam("seen"))
_DONE = delete(jobs).where(*_UNCHANGED)
_AGAIN = update(jobs).values(due=bindparam("again"), failures=0, error=None)
_LATER = _AGAIN.where(*_UNCHANGED).values(requested=False)
_REQUEUE = _AGAIN.where(_THIS)


class JobCounts(NamedTuple):
    waiting: int
    failed: int  # when last tried; the parked among them
    parked: int


@dataclass(frozen=True, slots=True)
class FailedJob:
    kind: str
    subject: int  # the row of the session or scope that it works on
    failures: int
    error: str | None
    parked: bool
    next_try: datetime


def request(
    connection: Connection, tenant: str, kind: str, subject: int, delay_seconds: float = 0
) -> None:
    """Record work in the caller's transaction. `Workers.wake` after the commit starts it sooner.

    Delayed work waits for more to gather, unless somebody settles.
    """
    due = time.time() + delay_seconds
    if not connection.execute(
        _RENEW, {"of_kind": kind, "of_subject": subject, "wanted": due}
    ).rowcount:
        connection.execute(
            _INSERT, {"tenant": tenant, "kind": kind, "subject": subject, "due": due}
        )


def request_purge(connection: Connection) -> None:
    """Have the files rewritten, since they keep what was deleted or overwritten."""
    due = time.time() + _PURGE_DELAY_SECONDS
    connection.execute(_ENSURE, {"tenant": STORE_WIDE, "kind": PURGE_JOB, "due": due})
    forgive(connection, PURGE_JOB, 0)
    request(connection, STORE_WIDE, PURGE_JOB, 0, _PURGE_DELAY_SECONDS)


def forgive(connection: Connection, kind: str, subject: int) -> None:
    """Clear a job's failures, so that the next request is not put off by them."""
    this = update(jobs).where(jobs.c.kind == kind, jobs.c.subject == subject)
    connection.execute(this.values(failures=0, error=None))


def longest_due(connection: Connection, kind: str, by: float, most: int) -> list[int]:
    return list(connection.scalars(_LONGEST_DUE, {"kind": kind, "now": by, "most": most}))


def due_job(connection: Connection, kind: str, by: float, subject: int) -> AnyRow | None:
    wanted = {"kind": kind, "now": by, "subject": subject}
    return connection.execute(_DUE_ON, wanted).first()


def make_due(connection: Connection, *which: ColumnElement[bool]) -> int:
    later = update(jobs).where(*which, jobs.c.due > time.time())
    return connection.execute(later.values(due=0)).rowcount


def record_success(connection: Connection, job: AnyRow, again: float | None) -> None:
    now = time.time()
    unfinished = again is not None and again <= now
    next_turn = now - GATHERING_SECONDS * unfinished  # it has plenty to do, and need not gather
    this = {"job": job.id, "seen": job.version, "again": next_turn if unfinished else again}
    if not connection.execute(_DONE if again is None else _LATER, this).rowcount:
        # Asked for again meanwhile: to the back of the queue.
        connection.execute(_REQUEUE, {"job": job.id, "again": next_turn})


def record_failure(connection: Connection, job: AnyRow, reason: str) -> None:
    failures = job.failures + 1
    pause = _PARKED_SECONDS if failures >= _PARKED_AFTER_FAILURES else 5 * 4**job.failures
    failure = {"failures": failures, "error": reason, "due": time.time() + pause}
    connection.execute(update(jobs).where(jobs.c.id == job.id).values(failure))


def count_jobs(connection: Connection, kinds: Collection[str], tenant: str | None) -> JobCounts:
    waiting = IS_REQUESTED | ((jobs.c.failures == 0) & (jobs.c.due <= time.time()))
    counts = (func.count().filter(each) for each in (waiting, jobs.c.failures > 0, IS_PARKED))
    ours = select(*counts).where(jobs.c.kind.in_(kinds))
    return JobCounts._make(connection.execute(ours.where(*of_tenant(tenant))).one())


def failed_jobs(connection: Connection, tenant: str, limit: int) -> list[FailedJob]:
    """Those that have failed most often first."""
    columns = (jobs.c.kind, jobs.c.subject, jobs.c.failures, jobs.c.error, IS_PARKED, jobs.c.due)
    failed = select(*columns).where(jobs.c.failures > 0, *of_tenant(tenant))
    rows = connection.execute(failed.order_by(jobs.c.failures.desc(), jobs.c.id).limit(limit))
    return [
        FailedJob(kind, subject, failures, error, parked, datetime.fromtimestamp(due, UTC))
        for kind, subject, failures, error, parked, due in rows
    ]


def owned_by(tenant: str) -> ColumnElement[bool]:
    return jobs.c.tenant == tenant


def of_tenant(tenant: str | None) -> list[ColumnElement[bool]]:
    return [] if tenant is None else [jobs.c.tenant.in_([tenant, STORE_WIDE])]
