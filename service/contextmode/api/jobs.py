"""Routes for background work."""

from dataclasses import dataclass

from litestar import get, post

from contextmode.api.access import AnyRequest, access_of
from contextmode.api.threads import POOL
from contextmode.engine import Engine
from contextmode.jobs import JobReport


@dataclass(frozen=True)
class Retried:
    retried: int


@get("/v1/jobs", sync_to_thread=True, tags=["jobs"])
def report(engine: Engine) -> JobReport:
    """How many jobs wait, and why some have failed."""
    return engine.jobs.report()


@post("/v1/jobs/retry", status_code=200, sync_to_thread=True, tags=["jobs"])
def retry(engine: Engine) -> Retried:
    """Try every failed job now, parked or not."""
    return Retried(engine.jobs.retry())


@post("/v1/settle", status_code=204, sync_to_thread=True, tags=["jobs"], opt={POOL: "settle"})
def settle(request: AnyRequest, engine: Engine) -> None:
    """Answer once the background work is done. A key cannot bring a purge forward."""
    (engine.jobs if access_of(request).key else engine).settle()


routes = [report, retry, settle]
