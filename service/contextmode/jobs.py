"""Background jobs as an operator sees them: `engine.jobs`."""

from dataclasses import dataclass

from contextmode.memory.jobs import FailedJob, failed_jobs
from contextmode.memory.store import Store

_LISTED = 100


@dataclass(frozen=True, slots=True)
class JobReport:
    waiting: int
    failed: int
    parked: int
    failures: list[FailedJob]  # the first hundred


class Jobs:
    def __init__(self, store: Store, tenant: str) -> None:
        self._store = store
        self._tenant = tenant

    def report(self) -> JobReport:
        """How many of the tenant's jobs wait, and why some have failed."""
        with self._store.database.reading() as connection:
            failures = failed_jobs(connection, self._tenant, _LISTED)
        return JobReport(*self._store.workers.counts(self._tenant), failures)

    def settle(self) -> None:
        """As `Engine.settle`, but a purge, which every tenant feels, keeps to its own time."""
        self._store.settle(self._tenant)

    def retry(self) -> int:
        """Try every failed job now, parked or not. Returns how many."""
        return self._store.workers.retry(self._tenant)
