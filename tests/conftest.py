import os
import uuid

import pytest
from hypothesis import HealthCheck, settings
from servers import Chroma, Postgres, new_store, postgres_programs
from stand_in import StandInModel
from support import lacking, serving

from contextmode import Client, Engine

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


@pytest.fixture(scope="session", autouse=True)
def library(tmp_path_factory):
    """Also sees to it that no test depends on running after the first export."""
    with Engine.open(_new_folder(tmp_path_factory)) as opened:
        opened.settle()
        yield opened


@pytest.fixture(scope="session", params=["library", "client", "servers"])
def engine(request, library, tmp_path_factory):
    """Shared by tests that keep apart by fresh ids: an Engine, a Client, and one on PostgreSQL."""
    if request.param == "library":
        yield library
    elif request.param == "client":
        with Client(str(request.getfixturevalue("client").base_url)) as remote:
            yield remote
    else:
        with Engine.open(_new_folder(tmp_path_factory), **new_store(request)) as opened:
            opened.settle()
            yield opened


@pytest.fixture(scope="session")
def postgres():
    if not postgres_programs():
        lacking("PostgreSQL", "apt-get install postgresql")
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def chroma():
    with Chroma() as server:
        yield server


@pytest.fixture
def on_servers(request):
    """The settings of a new store on PostgreSQL and a Chroma server."""
    return new_store(request)


@pytest.fixture(params=["embedded", "servers"])
def setup(request):
    """The settings of a new store, of each kind in turn."""
    return new_store(request) if request.param == "servers" else {}


def _new_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    (folder / "contextmode.toml").write_text("[fields.risk]\ninternal = true\n")
    return folder


def pytest_collection_modifyitems(items):
    def applies(item):
        kind = getattr(item, "callspec", None) and item.callspec.params.get("engine")
        left_out = {"client": "in_process", "servers": "one_database"}.get(kind)
        return not (left_out and item.get_closest_marker(left_out))

    items[:] = filter(applies, items)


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
    with serving(_new_folder(tmp_path_factory)) as (_, connected):
        yield connected
