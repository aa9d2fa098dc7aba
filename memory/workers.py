"""The threads that run jobs. Each holds one job at a time, so a backlog takes no memory."""

import logging
import threading
import time
import traceback
from collections.abc import Callable, Mapping

from sqlalchemy import ColumnElement

from contextmode.memory import jobs
from contextmode.memory.jobs import JobCounts
from contextmode.memory.storage.database import AnyRow, Database
from contextmode.retrieval.errors import ContextModeError, StoreError, UnavailableError

logger = logging.getLogger(__name__)

# Brings a subject up to date, or part of the way. It returns when to run again, or None if done.
Handler = Callable[[int], float | None]

_GATHER_SECONDS = 0.1  # lets a burst of writes become one run
_QUIET_SECONDS = 0.02
_POLL_SECONDS = 2.0
_MAX_HURRIED = 256
_LOOKAHEAD = 64  # more than there are workers, each of which may hold one of the oldest


class Workers:
    """A thread for each kind of job, so that a slow model holds up no embedding."""

    def __init__(
        self, database: Database, handlers: Mapping[str, Handler], is_busy: Callable[[], bool]
    ) -> None:
        """While requests keep it busy, work is gathered: each run takes the GIL from them."""
        self._database = database
        self._last_write = -_QUIET_SECONDS

        def is_in_demand() -> bool:
            return is_busy() or time.monotonic() - self._last_write < _QUIET_SECONDS

        self._lanes = {
            kind: _Lane(database, kind, handler, self._wake_lanes, is_in_demand)
            for kind, handler in handlers.items()
        }

    def start(self) -> None:
        for lane in self._lanes.values():
            lane.thread.start()

    def wake(self) -> None:
        """To be called after a write. A burst of them is not slowed by the work that it makes."""
        self._last_write = time.monotonic()
        self._wake_lanes()

    def _wake_lanes(self) -> None:
        for lane in self._lanes.values():
            if not lane.in_outage and not lane.woken.is_set():
                lane.woken.set()

    def hurry(self, kind: str, subject: int) -> None:
        """Put a subject that somebody is waiting for ahead of the backlog."""
        if len(hurried := self._lanes[kind].hurried) < _MAX_HURRIED:
            hurried.add(subject)

    def settle(self, tenant: str | None) -> None:
        """Wait until every job is done, is parked, or has been tried once more and failed.

        With a `tenant`, only its own jobs are brought forward.
        """
        whose = [] if tenant is None else [jobs.owned_by(tenant)]
        lanes = self._lanes.values()
        self._make_due(jobs.IS_FAILING, *whose)
        runs = -1
        # Again and again, as one kind of job makes work for another.
        while runs != (runs := sum(lane.runs for lane in lanes)):
            self._make_due(jobs.IS_REQUESTED, *whose)
            for lane in lanes:
                lane.drain()

    def retry(self, tenant: str) -> int:
        """Try the tenant's failed jobs now, parked or not, and return how many there are."""
        return self._make_due(jobs.IS_FAILING | jobs.IS_PARKED, *jobs.of_tenant(tenant))

    def counts(self, tenant: str | None = None) -> JobCounts:
        with self._database.reading() as connection:
            return jobs.count_jobs(connection, self._lanes, tenant)

    def stop(self) -> None:
        """Ask each thread to end after the step in hand. What is left waits in SQL."""
        for lane in self._lanes.values():
            lane.stopped = True
            lane.urged.set()
            lane.woken.set()

    def join(self, *kinds: str) -> None:
        for kind in kinds:
            self._lanes[kind].thread.join()

    def _make_due(self, *which: ColumnElement[bool]) -> int:
        with self._database.writing() as connection:
            changed = jobs.make_due(connection, *which)
        self.wake()
        return changed


class _Lane:
    def __init__(
        self,
        database: Database,
        kind: str,
        handler: Handler,
        wake_all: Callable[[], None],
        is_busy: Callable[[], bool],
    ) -> None:
        self.hurried: set[int] = set()
        self.woken = threading.Event()
        self.urged = threading.Event()  # skip the pause for gathering
        self.stopped = False
        self.in_outage = False
        self.runs = 0  # also counts jobs found in another worker's hands, which may make more work
        self.thread = threading.Thread(target=self._work, name=f"{kind}-jobs", daemon=True)
        self._database = database
        self._kind = kind
        self._handler = handler
        self._wake_all = wake_all
        self._is_busy = is_busy
        self._awaited = 0  # by how many who settle
        self._progress = threading.Condition()
        self._passes_begun = self._passes_ended = 0

    def drain(self) -> None:
        with self._progress:
            goal = self._passes_begun + 1  # a pass under way may have looked before our writes
            self._awaited += 1
            while self._passes_ended < goal and self.thread.is_alive():
                self.urged.set()
                self.woken.set()
                self._progress.wait(_POLL_SECONDS)
            self._awaited -= 1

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
            while not self.stopped and (subjects := self._due_subjects(by := self._due_by())):
                ran = any(self._try(subject, by) for subject in subjects)
                self.runs += 1
                if not ran:
                    time.sleep(_GATHER_SECONDS)
                    break
                self._wake_all()
            self.in_outage = False
        except (UnavailableError, StoreError) as error:
            # No fault of the job's, and the next one would meet it too.
            if not self.in_outage and not self.stopped:
                logger.warning("%s jobs are waiting: %s", self._kind, error)
            self.in_outage = True

    def _due_by(self) -> float:
        if self._awaited or not self._is_busy():
            return time.time()
        self.woken.set()  # to look again soon, in case the requests pause
        return time.time() - jobs.GATHERING_SECONDS

    def _due_subjects(self, by: float) -> list[int]:
        with self._database.reading() as connection:
            oldest = jobs.longest_due(connection, self._kind, by, _LOOKAHEAD)
        return [*self.hurried.copy(), *oldest] if oldest else []

    def _try(self, subject: int, by: float) -> bool:
        with self._database.lease(self._kind, subject) as ours:
            with self._database.reading() as connection:
                job = jobs.due_job(connection, self._kind, by, subject) if ours else None
            if job is None:
                self.hurried.discard(subject)
                return False
            self._run(job)
            return True

    def _run(self, job: AnyRow) -> None:
        try:
            again = self._handler(job.subject)
        except (UnavailableError, StoreError):
            raise
        except Exception as error:  # noqa: BLE001 - one job's fault must not end the thread
            return self._record_failure(job, error)
        with self._database.bookkeeping() as connection:
            jobs.record_success(connection, job, again)

    def _record_failure(self, job: AnyRow, error: Exception) -> None:
        # Only our own messages are known to hold none of the user's text.
        expected = isinstance(error, ContextModeError)
        reason = str(error) if expected else type(error).__name__
        frames = "" if expected else "\n" + "".join(traceback.format_tb(error.__traceback__))
        logger.warning("%s job %d failed: %s%s", self._kind, job.subject, reason, frames)
        with self._database.bookkeeping() as connection:
            jobs.record_failure(connection, job, reason)
