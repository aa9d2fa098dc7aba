"""Background work, recorded in SQL with the write that causes it, so that a crash loses none."""

import logging
import threading
import time
from collections.abc import Callable, Mapping

from sqlalchemy import (
    ColumnElement,
    Connection,
    bindparam,
    case,
    delete,
    func,
    insert,
    select,
    update,
)

from contextmode.memory.storage.database import AnyRow, Database
from contextmode.memory.storage.tables import jobs
from contextmode.retrieval.errors import ContextModeError, StoreError, UnavailableError

logger = logging.getLogger(__name__)

# Brings a subject up to date, or part of the way. It returns when to run again, or None if done.
Handler = Callable[[int], float | None]

_DELAY_SECONDS = 2.0
_GATHER_SECONDS = 0.1  # lets a burst of writes become one run
_POLL_SECONDS = 2.0
_MAX_BACKOFF_SECONDS = 3600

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
_DUE = select(jobs).where(jobs.c.kind == bindparam("kind"), jobs.c.due <= bindparam("now"))
_DUE_ON = _DUE.where(jobs.c.subject == bindparam("subject"))
_LONGEST_DUE = _DUE.order_by(jobs.c.due).limit(1)


def request(
    connection: Connection, tenant: str, kind: str, subject: int, delayed: bool = False
) -> None:
    """Record work in the caller's transaction. `Workers.wake` after the commit starts it sooner.

    `delayed` work waits a moment for more to gather, unless somebody settles.
    """
    due = time.time() + _DELAY_SECONDS * delayed
    if not connection.execute(
        _RENEW, {"of_kind": kind, "of_subject": subject, "wanted": due}
    ).rowcount:
        connection.execute(
            _INSERT, {"tenant": tenant, "kind": kind, "subject": subject, "due": due}
        )


class Workers:
    """A thread for each kind of job, so that a slow model holds up no embedding."""

    def __init__(self, database: Database, handlers: Mapping[str, Handler]) -> None:
        self._database = database
        self._lanes = {
            kind: _Lane(database, kind, handler, self.wake) for kind, handler in handlers.items()
        }

    def start(self) -> None:
        for lane in self._lanes.values():
            lane.thread.start()

    def wake(self) -> None:
        for lane in self._lanes.values():
            if not lane.in_outage and not lane.woken.is_set():
                lane.woken.set()

    def hurry(self, kind: str, subject: int) -> None:
        """Put a subject that somebody is waiting for ahead of the backlog."""
        self._lanes[kind].hurried.add(subject)

    def settle(self) -> None:
        """Wait until every job is done, or has been tried once more and failed."""
        self._make_due(jobs.c.failures > 0)
        runs = -1
        # Again and again, as one kind of job makes work for another.
        while runs != (runs := sum(lane.runs for lane in self._lanes.values())):
            self._make_due((jobs.c.failures == 0) & jobs.c.requested)
            for lane in self._lanes.values():
                lane.drain()

    def _make_due(self, which: ColumnElement[bool]) -> None:
        with self._database.writing() as connection:
            connection.execute(update(jobs).where(which, jobs.c.due > time.time()).values(due=0))

    def counts(self) -> tuple[int, int]:
        """How many jobs are waiting their turn, and how many failed when last tried."""
        ours = select(func.count()).where(jobs.c.kind.in_(self._lanes))
        waiting = ours.where(jobs.c.failures == 0, jobs.c.requested | (jobs.c.due <= time.time()))
        with self._database.reading() as connection:
            failed = connection.scalar(ours.where(jobs.c.failures > 0))
            return connection.scalar(waiting) or 0, failed or 0

    def stop(self) -> None:
        """Ask each thread to end after the step in hand. What is left waits in SQL."""
        for lane in self._lanes.values():
            lane.stopped = True
            lane.urged.set()
            lane.woken.set()

    def join(self, *kinds: str) -> None:
        for kind in kinds:
            self._lanes[kind].thread.join()


class _Lane:
    def __init__(
        self, database: Database, kind: str, handler: Handler, wake_all: Callable[[], None]
    ) -> None:
        self.hurried: set[int] = set()
        self.woken = threading.Event()
        self.urged = threading.Event()  # skip the pause for gathering
        self.stopped = False
        self.in_outage = False
        self.runs = 0
        self.thread = threading.Thread(target=self._work, name=f"{kind}-jobs", daemon=True)
        self._database = database
        self._kind = kind
        self._handler = handler
        self._wake_all = wake_all
        self._progress = threading.Condition()
        self._passes_begun = self._passes_ended = 0

    def drain(self) -> None:
        with self._progress:
            goal = self._passes_begun + 1  # a pass under way may have looked before our writes
            while self._passes_ended < goal and self.thread.is_alive():
                self.urged.set()
                self.woken.set()
                self._progress.wait(_POLL_SECONDS)

    def _work(self) -> None:
        while not self.stopped:
            with self._progress:
                self.woken.clear()
                self.urged.clear()
                self._passes_begun += 1
            self._run_what_is_due()
            with self._progress:
                self._passes_ended += 1
                self._progress.notify_all()
            if not self.stopped:
                self.woken.wait(_POLL_SECONDS)
                self.urged.wait(_GATHER_SECONDS)

    def _run_what_is_due(self) -> None:
        try:
            while not self.stopped and (job := self._next()):
                self._run(job)
                self.runs += 1
                self._wake_all()
            self.in_outage = False
        except (UnavailableError, StoreError) as error:
            # No fault of the job's, and the next one would meet it too.
            if not self.in_outage and not self.stopped:
                logger.warning("%s jobs are waiting: %s", self._kind, error)
            self.in_outage = True

    def _next(self) -> AnyRow | None:
        due = {"kind": self._kind, "now": time.time()}
        with self._database.reading() as connection:
            for subject in list(self.hurried):
                if job := connection.execute(_DUE_ON, due | {"subject": subject}).first():
                    return job
                self.hurried.discard(subject)
            return connection.execute(_LONGEST_DUE, due).first()

    def _run(self, job: AnyRow) -> None:
        try:
            again = self._handler(job.subject)
        except (UnavailableError, StoreError):
            raise
        except Exception as error:  # noqa: BLE001 - one job's fault must not end the thread
            return self._record_failure(job, error)
        this = jobs.c.id == job.id
        unchanged = (this, jobs.c.version == job.version)
        with self._database.writing() as connection:
            if again is None:
                outcome = connection.execute(delete(jobs).where(*unchanged))
            else:
                later = (
                    update(jobs)
                    .where(*unchanged)
                    .values(due=again, failures=0, error=None, requested=False)
                )
                outcome = connection.execute(later)
            if not outcome.rowcount:  # asked for again meanwhile: to the back of the queue
                connection.execute(update(jobs).where(this).values(due=time.time(), failures=0))

    def _record_failure(self, job: AnyRow, error: Exception) -> None:
        expected = isinstance(error, ContextModeError)
        # Only our own messages are known to hold none of the user's text.
        reason = str(error) if expected else type(error).__name__
        logger.warning(
            "%s job %d failed: %s", self._kind, job.subject, reason, exc_info=not expected
        )
        due = time.time() + min(5 * 4**job.failures, _MAX_BACKOFF_SECONDS)
        failure = {"failures": job.failures + 1, "error": reason, "due": due}
        with self._database.writing() as connection:
            connection.execute(update(jobs).where(jobs.c.id == job.id).values(failure))
