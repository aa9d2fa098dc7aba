"""Serve a store with uvicorn: in this process, or in several workers."""

import logging
import os
import signal
import socket
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import uvicorn
from litestar.types import ASGIApp
from uvicorn.supervisors import Multiprocess

from contextmode.api.access import is_loopback
from contextmode.api.app import create_app
from contextmode.api.heap import keep_level
from contextmode.engine import Engine
from contextmode.errors import InvalidInputError, NotFoundError
from contextmode.memory.keys import Keys
from contextmode.memory.storage.folder import ADDRESS_NAME
from contextmode.settings import Settings, load_settings, opened_database

_OPTIONS: dict[str, Any] = {
    "log_level": "warning",
    "access_log": False,  # paths hold ids
    "timeout_graceful_shutdown": 60,
    "timeout_worker_healthcheck": 60,
}


def listen(folder: Path, host: str, port: int, workers: int = 1) -> socket.socket:
    """Claim the address. It comes before the engine, so that a refusal leaves nothing behind."""
    settings = load_settings(folder.expanduser(), {})
    if workers != 1 and not (settings.database_url and settings.chroma_url):
        raise InvalidInputError(
            "workers: one process owns an embedded data folder, since a second one would miss "
            "its vectors. The one worker serves requests on many threads; for more, set "
            "database_url and chroma_url"
        )
    if not is_loopback(host) and not _has_keys(folder, settings):
        raise InvalidInputError(
            f"host: {host} is not a loopback address, and anyone who reached it could read "
            "everything. First make a key: contextmode keys create --tenant NAME"
        )
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise InvalidInputError(f"port: cannot listen on {host}:{port}: {error}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(engine: Engine, folder: Path, listener: socket.socket) -> None:
    """Return after SIGINT or SIGTERM, once the requests in hand are answered."""
    config = uvicorn.Config(create_app(engine), **_OPTIONS)
    _exit_on_sigterm()
    address = folder.expanduser() / ADDRESS_NAME
    address.write_text(url_of(listener, for_this_machine=True))
    _announce(listener)
    try:
        uvicorn.Server(config).run([listener])
    finally:
        address.unlink(missing_ok=True)


def serve_in_workers(folder: Path, listener: socket.socket, workers: int, log_level: int) -> None:
    """Each has its own engine, and one that dies is replaced."""
    # A fault shows here, once, and the model is exported before the workers all want it.
    Engine.open(folder).close()
    with tempfile.TemporaryDirectory() as shared_metrics:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = shared_metrics
        app = partial(_worker_app, folder, log_level)
        config = uvicorn.Config(app, factory=True, workers=workers, **_OPTIONS)
        _announce(listener)
        Multiprocess(config, [listener]).run()


def url_of(listener: socket.socket, for_this_machine: bool = False) -> str:
    host, port = listener.getsockname()[:2]
    if for_this_machine:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def set_up_process(log_level: int) -> None:
    keep_level()
    logging.basicConfig(format="contextmode: %(message)s")
    logging.getLogger("contextmode").setLevel(log_level)


def _worker_app(folder: Path, log_level: int) -> ASGIApp:
    set_up_process(log_level)
    engine = Engine.open(folder)
    return create_app(engine, on_shutdown=[engine.close])


def _has_keys(folder: Path, settings: Settings) -> bool:
    try:
        with opened_database(folder, settings) as database:
            return Keys(database).exist()
    except NotFoundError:
        return False


def _announce(listener: socket.socket) -> None:
    print(f"contextmode: serving on {url_of(listener)}", file=sys.stderr, flush=True)


def _exit_on_sigterm() -> None:
    # uvicorn raises the signal again when it is done, which would kill us before the engine closes.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
