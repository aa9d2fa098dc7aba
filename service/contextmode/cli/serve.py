"""The serve command."""

from typing import Annotated

import typer

from contextmode.cli.common import DEFAULT_DATA, Data


def serve(
    data: Data = DEFAULT_DATA,
    host: Annotated[str, typer.Option(help="A loopback address.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    workers: Annotated[int, typer.Option(help="Processes; an embedded store allows one.")] = 1,
) -> None:
    """Serve the HTTP API."""
    from contextmode.api import server
    from contextmode.engine import Engine

    with server.listen(host, port, workers) as listener, Engine.open(data) as engine:
        server.serve(engine, data, listener)
