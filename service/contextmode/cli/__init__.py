"""The command line. Commands import the engine only when they run, so that help is instant."""

import logging
import sys

import typer

from contextmode.cli import demo, memory, serve
from contextmode.errors import ContextModeError

app = typer.Typer(
    help="Context and long-term memory for LLM applications, inside an exact token budget.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (demo.demo, serve.serve, memory.add, memory.context, memory.search, memory.end):
    app.command()(command)


def main() -> None:
    logging.basicConfig(format="contextmode: %(message)s")
    try:
        app(prog_name="contextmode")
    except ContextModeError as error:
        sys.exit(f"contextmode: {error}")
