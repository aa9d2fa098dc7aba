"""Routes of `engine.doctor`."""

from litestar import get, post

from contextmode.api.access import READS
from contextmode.api.threads import POOL
from contextmode.doctor.findings import Diagnosis, DoctorRequest
from contextmode.engine import Engine


@get("/v1/doctor", sync_to_thread=True, tags=["doctor"], opt={POOL: "doctor"})
def check_installation(engine: Engine) -> Diagnosis:
    """Check the model, the database, the endpoints, the jobs and the index."""
    return engine.doctor.check()


@post(
    "/v1/doctor",
    status_code=200,
    sync_to_thread=True,
    tags=["doctor"],
    opt={READS: True, POOL: "doctor"},
)
def check(engine: Engine, data: DoctorRequest) -> Diagnosis:
    """Also check a session or a user, and tell why a text is not in the prompt."""
    return engine.doctor.check(**dict(data))


routes = [check_installation, check]
