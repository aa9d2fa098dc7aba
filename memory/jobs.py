"""Background work, recorded in SQL with the write that causes it, so that a crash loses none."""

import logging
import math
import threading
import time
from collections.abc import Callable

from sqlalchemy import Connection, bindparam, delete, func, insert, select, update

from contextmode.memory.storage.database import AnyRow, Database
from contextmode.memory.storage.tables import jobs
from contextmode.retrieval.errors import UnavailableError

logger = logging.getLogger(__name__)

# Brings a subject up to date, or part of the way: it returns True while there is more to do.
Handler = Callable[[int], bool]

_GATHER_SECONDS = 0.05  # lets a burst of writes become one run
_IDLE_SECONDS = 5.0
_OUTAGE_SECONDS = 5.0
_MAX_BACKOFF_SECONDS = 3600.0

_RENEW = (
    update(jobs)
    .where(jobs.c.kind == bindparam("of_kind"), jobs.c.subject == bindparam("of_subject"))
    .values(version=jobs.c.version + 1)
)
_INSERT = insert(jobs)


def request(connection: Connection, tenant: str, kind: str, subject: int) -> None:
    """Record work in the caller's transaction. `Worker.wake` after the commit starts it sooner."""
    if not connection.execute(_RENEW, {"of_kind": kind, "of_subject": subject}).rowcount:
        job = {"tenant": tenant, "kind": kind, "subject": subject, "due": time.time()}
        connection.execute(_INSERT, job)


class Worker:
    """Runs the jobs of one kind on a thread of its own, so that no kind holds up another."""

    def __init__(self, database: Database, kind: str, handler: Handler) -> None:
        self._database = database
        self._kind = kind
        self._handler = handler
        self._hurried: set[int] = set()
        self._woken = threading.Event()
        self._stopped = threading.Event()
        self._progress = threading.Condition()
        self._rests = 0
        self._in_outage = False
        self._thread = threading.Thread(target=self._work, name=f"{kind}-jobs", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        if not self._in_outage:
            self._woken.set()

    def hurry(self, subject: int) -> None:
        """Put a subject that somebody is waiting for ahead of the backlog."""
        self._hurried.add(subject)

    def settle(self) -> None:
        """Wait until every job is done, or has been tried once more and failed."""
        with self._database.writing() as connection:
            failed = update(jobs).where(jobs.c.kind == self._kind, jobs.c.failures > 0)
            connection.execute(failed.values(due=0))
        with self._progress:
            # The pass under way may have looked before our writes, so wait for a whole new one.
            goal = self._rests + 2
            while self._rests < goal and not self._stopped.is_set():
                self._woken.set()
                self._progress.wait(_IDLE_SECONDS)

    def backlog(self) -> int:
        with self._database.reading() as connection:
            return connection.scalar(select(func.count()).where(jobs.c.kind == self._kind)) or 0

    def stop(self) -> None:
        """Ask the thread to end after the step in hand. What is left waits in SQL."""
        self._stopped.set()
        self._woken.set()

    def join(self) -> None:
        self._thread.join()

    def _work(self) -> None:
        while not self._stopped.is_set():
            self._woken.clear()
            self._run_what_is_due()
            with self._progress:
                self._rests += 1
                self._progress.notify_all()
            if not self._stopped.is_set():
                self._woken.wait(_OUTAGE_SECONDS if self._in_outage else _IDLE_SECONDS)
                self._stopped.wait(_GATHER_SECONDS)

    def _run_what_is_due(self) -> None:
        try:
            while not self._stopped.is_set() and (job := self._next()):
                self._run(job)
            self._in_outage = False
        except UnavailableError as error:  # no fault of the job's, and the next would meet it too
            if not self._in_outage and not self._stopped.is_set():
                logger.warning("%s jobs are waiting: %s", self._kind, error)
            self._in_outage = True

    def _next(self) -> AnyRow | None:
        due = select(jobs).where(jobs.c.kind == self._kind, jobs.c.due <= time.time())
        with self._database.reading() as connection:
            for subject in list(self._hurried):
                if job := connection.execute(due.where(jobs.c.subject == subject)).first():
                    return job
                self._hurried.discard(subject)
            return connection.execute(due.order_by(jobs.c.due).limit(1)).first()

    def _run(self, job: AnyRow) -> None:
        this = jobs.c.id == job.id
        try:
            more = self._handler(job.subject)
        except UnavailableError:
            raise
        except Exception as error:
            logger.exception("%s job for %d failed", self._kind, job.subject)
            due = time.time() + min(math.pow(4, min(job.failures, 10)), _MAX_BACKOFF_SECONDS)
            failure = {"failures": job.failures + 1, "error": type(error).__name__, "due": due}
            with self._database.writing() as connection:
                connection.execute(update(jobs).where(this).values(failure))
            return
        with self._database.writing() as connection:
            done = delete(jobs).where(this, jobs.c.version == job.version)
            if more or not connection.execute(done).rowcount:
                # To the back of the queue, so that one long job does not hold up the rest.
                connection.execute(update(jobs).where(this).values(due=time.time(), failures=0))
