"""Serve an engine with uvicorn."""

import signal
import socket
import sys
from pathlib import Path

import uvicorn

from contextmode.api.app import create_app
from contextmode.api.edge import is_loopback
from contextmode.engine import Engine
from contextmode.errors import InvalidInputError
from contextmode.memory.storage.folder import ADDRESS_NAME


def listen(host: str, port: int, workers: int) -> socket.socket:
    """Claim the address. It comes before the engine, so that a refusal leaves nothing behind."""
    if workers != 1:
        raise InvalidInputError(
            "workers: one process owns an embedded data folder, since a second one would miss "
            "its vectors; the one worker serves requests on many threads"
        )
    if not is_loopback(host):
        raise InvalidInputError(
            f"host: {host} is not a loopback address, and the server has no sign-in; "
            "put an authenticating reverse proxy in front of it instead"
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
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    # No access log: paths hold session ids.
    config = uvicorn.Config(create_app(engine), log_level="warning", access_log=False)
    # uvicorn raises the signal again when it is done, which would kill us before the engine closes.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    address = folder.expanduser() / ADDRESS_NAME
    address.write_text(url)
    print(f"contextmode: serving on {url}", file=sys.stderr, flush=True)
    try:
        uvicorn.Server(config).run([listener])
    finally:
        address.unlink(missing_ok=True)
