"""The mcp command."""

from typing import Annotated

import typer

from contextmode.cli.common import DEFAULT_DATA, Collection, Data, open_engine


def mcp(
    user: Annotated[str, typer.Option("--user", "-u", help="Whose memory the model gets.")],
    data: Data = DEFAULT_DATA,
    collection: Collection = None,
    allow_changes: Annotated[
        bool, typer.Option("--allow-changes", help="Add the tools resolve and forget.")
    ] = False,
) -> None:
    """Serve one user's memory to an MCP host. It speaks on standard input and output."""
    from contextmode.integrations.mcp import memory_server

    with open_engine(data, create=True) as engine:
        memory_server(engine, user, collection=collection, allow_changes=allow_changes).run("stdio")
