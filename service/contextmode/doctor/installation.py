"""Checks of the embedding model, the database and the background jobs."""

import shutil
import sqlite3
import time
from collections import Counter
from collections.abc import Iterator
from typing import cast

from sqlalchemy import Connection, func, select
from sqlalchemy.exc import OperationalError

from contextmode.context import preview
from contextmode.doctor.findings import Check, Finding, counted
from contextmode.doctor.outages import RESTORE, sentence
from contextmode.errors import UnavailableError
from contextmode.jobs import Jobs
from contextmode.memory.facts.extractor import READ_JOB
from contextmode.memory.jobs import IS_REQUESTED
from contextmode.memory.recall.entries import INDEX_JOB
from contextmode.memory.sessions.records import DIGEST_JOB
from contextmode.memory.storage.tables import documents, jobs, scopes, sessions
from contextmode.memory.store import Store
from contextmode.memory.summaries.digester import REWRITE_JOB
from contextmode.settings import Settings

MODEL, DATABASE, JOBS = Check("model"), Check("database"), Check("jobs")

_LOAD_SECONDS = 30
_PAGE_CHECK_SECONDS = 10
_LOW_DISK_BYTES = 100 * 2**20
_POLL_SECONDS = 0.05
_ERROR_COLUMNS = 400
_ERRORS_NAMED = 3


def check_model(store: Store, settings: Settings) -> Iterator[Finding]:
    try:
        store.encoder.wait(_LOAD_SECONDS)
        vector = store.encoder.embed_texts(["Is the model working?"])[0]
    except UnavailableError as error:
        if store.encoder.failed:
            yield MODEL.problem(
                "model_failed",
                f"{sentence(preview(str(error), _ERROR_COLUMNS))} Recall is by keyword only.",
                "Correct the settings `model` and `device`. On a closed network, copy `cache_dir` "
                "from a machine that has the model; if its copy there is damaged, delete that.",
            )
        else:
            yield MODEL.note(
                "model_loading",
                f"{settings.model} is still being downloaded or converted; until then recall is "
                "by keyword only.",
                "Wait, and run this again. Keep `cache_dir` between starts to do it only once.",
            )
    else:
        yield MODEL.ok(f"{settings.model} makes vectors of {vector.shape[1]} dimensions.")


def check_database(store: Store, tenant: str) -> Iterator[Finding]:
    with store.database.reading() as connection:
        faults = list(_of_postgres(connection) if store.database.shared else _of_file(connection))
        yield from faults
        owners, chats, files = (
            connection.scalar(select(func.count()).where(table.c.tenant == tenant)) or 0
            for table in (scopes, sessions, documents)
        )
    if not store.database.shared and (free := _free_bytes(store)) < _LOW_DISK_BYTES:
        message = f"The data folder's disk has {free >> 20} MB left; writes fail once it is full."
        yield DATABASE.problem("disk_full", message, "Free some space, or move the folder.")
    elif not owners:
        yield DATABASE.note(
            "empty",
            f"The database works, and holds nothing for tenant {tenant!r}.",
            "If it should, use the application's data folder, database_url and tenant or key.",
        )
    elif not faults:
        yield DATABASE.ok(
            f"{'PostgreSQL' if store.database.shared else 'SQLite'} holds "
            f"{counted(chats, 'session')} and {counted(files, 'document')} for tenant {tenant!r}."
        )


def wait_for_work(store: Store, tenant: str, seconds: float) -> None:
    """Unlike `settle`, this is bounded, and retries nothing that has failed."""
    ours = (jobs.c.tenant == tenant, jobs.c.kind.in_([INDEX_JOB, DIGEST_JOB]), IS_REQUESTED)
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and not store.degraded():
        with store.database.reading() as connection:
            if connection.scalar(select(jobs.c.id).where(*ours).limit(1)) is None:
                return
        time.sleep(_POLL_SECONDS)


def check_jobs(store: Store, tenant: str) -> Iterator[Finding]:
    report = Jobs(store, tenant).report()
    if not report.failed:
        yield JOBS.ok(f"No background job has failed; {report.waiting:,} waiting.")
        return
    errors = Counter((job.kind, job.error) for job in report.failures).most_common(_ERRORS_NAMED)
    named = "; ".join(f"{kind}: {error}" for (kind, error), _ in errors)
    parked = f", of which {report.parked:,} so often as to be tried only daily" * bool(
        report.parked
    )
    by_model = all(kind in (READ_JOB, REWRITE_JOB) for (kind, _), _ in errors)
    remedy = (
        "Check llm_url, llm_model and llm_key" if by_model else "Put right what the error names"
    )
    yield JOBS.problem(
        "jobs_parked" if report.parked else "jobs_failed",
        f"{counted(report.failed, 'background job')} failed{parked} ({named}).",
        f"{remedy}, then run `contextmode jobs --retry`. Nothing is lost meanwhile.",
    )


def _of_file(connection: Connection) -> Iterator[Finding]:
    driver = cast(sqlite3.Connection, connection.connection.driver_connection)
    deadline = time.monotonic() + _PAGE_CHECK_SECONDS
    driver.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
    try:
        verdict = str(connection.exec_driver_sql("PRAGMA quick_check(1)").scalar())
    except OperationalError as error:
        if "interrupted" not in str(error.orig):
            raise
        yield DATABASE.note(
            "partly_checked",
            f"The file is too large to check whole in {_PAGE_CHECK_SECONDS} seconds.",
            "If you suspect damage, run `PRAGMA quick_check` on it in the sqlite3 shell.",
        )
        return
    finally:
        driver.set_progress_handler(None, 0)
    if verdict != "ok":
        message = f"SQLite finds the file damaged: {verdict.splitlines()[-1]}."
        yield DATABASE.problem("database_damaged", message, RESTORE)


def _of_postgres(connection: Connection) -> Iterator[Finding]:
    if connection.exec_driver_sql("SHOW transaction_read_only").scalar() == "on":
        fix = "Point database_url at the primary, not at a replica."
        yield DATABASE.problem("read_only", "PostgreSQL refuses writes.", fix)


def _free_bytes(store: Store) -> int:
    return shutil.disk_usage(store.folder.path).free
