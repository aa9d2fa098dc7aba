import os
import uuid

import pytest
from hypothesis import HealthCheck, settings
from stand_in import StandInModel
from support import serving

from contextmode import Engine

os.environ.update(
    ANONYMIZED_TELEMETRY="False", HF_HUB_DISABLE_TELEMETRY="1", ORT_DISABLE_TELEMETRY="1"
)
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def engine(tmp_path_factory):
    """One engine for the tests that need no folder of their own; they keep apart by fresh ids."""
    with Engine.open(tmp_path_factory.mktemp("store")) as opened:
        opened.settle()
        yield opened


@pytest.fixture(scope="session", autouse=True)
def _model_is_cached(engine):
    """So that no test depends on running after the first export."""


@pytest.fixture
def user():
    return f"user-{uuid.uuid4().hex}"


@pytest.fixture
def open_session(engine, user):
    """Opens another session of the test's user each time that it is called."""

    def open_next(**options):
        return engine.session(uuid.uuid4().hex, **{"user": user, **options})

    return open_next


@pytest.fixture
def chat(open_session):
    return open_session()


@pytest.fixture
def model():
    with StandInModel() as server:
        yield server


@pytest.fixture
def with_model(tmp_path, model):
    """An engine of its own that is configured to call the stand-in model."""
    with Engine.open(tmp_path, llm_url=model.url, llm_model="small") as opened:
        yield opened


@pytest.fixture(scope="session")
def client(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("served")) as (_, connected):
        yield connected
