"""The serve command."""

import logging
from typing import Annotated

import typer

from contextmode.cli.common import DEFAULT_DATA, Data


def serve(
    data: Data = DEFAULT_DATA,
    host: Annotated[str, typer.Option(help="Any but loopback needs a key.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    workers: Annotated[
        int, typer.Option(min=1, help="Processes; several need database_url and chroma_url.")
    ] = 1,
    verbose: Annotated[bool, typer.Option("--verbose", help="Log a line for each prompt.")] = False,
) -> None:
    """Serve the HTTP API and the inspector."""
    from contextmode.api import server
    from contextmode.engine import Engine

    log_level = logging.INFO if verbose else logging.WARNING
    server.set_up_process(log_level)
    with server.listen(data, host, port, workers) as listener:
        if workers > 1:
            return server.serve_in_workers(data, listener, workers, log_level)
        with Engine.open(data) as engine:
            server.serve(engine, data, listener)
