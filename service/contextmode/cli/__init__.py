"""The command line. Commands import the engine only when they run, so that help is instant."""

import logging
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from contextmode.cli import (
    agents,
    archive,
    demo,
    doctor,
    documents,
    facts,
    importing,
    keys,
    mcp,
    memory,
    serve,
    sessions,
    upkeep,
)
from contextmode.errors import ContextModeError

app = typer.Typer(
    help="Context and long-term memory for LLM applications, inside an exact token budget.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_COMMANDS: list[Callable[..., None]] = [
    *(demo.demo, serve.serve, memory.add, memory.context, memory.search),
    *(sessions.sessions, sessions.summary, sessions.end, sessions.audit, sessions.plan),
    *(
        documents.ingest,
        documents.ask,
        facts.profile,
        facts.conflicts,
        facts.sources,
        facts.handoff,
    ),
    mcp.mcp,
    *(upkeep.forget, upkeep.jobs),
    *archive.commands,
    *doctor.commands,
]
for command in _COMMANDS:
    app.command()(command)
app.command("import")(importing.import_history)
app.add_typer(documents.documents, name="documents")
app.add_typer(facts.facts, name="facts")
app.add_typer(keys.keys, name="keys")
app.add_typer(agents.group, name="group")
app.add_typer(agents.tools, name="tools")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"contextmode {version('contextmode')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Options of the program itself."""


def main() -> None:
    logging.basicConfig(format="contextmode: %(message)s")
    try:
        app(prog_name="contextmode")
    except ContextModeError as error:
        sys.exit(f"contextmode: {error}")
