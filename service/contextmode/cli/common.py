"""Options and output that the commands share."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from contextmode.engine import Engine

DEFAULT_DATA = Path("contextmode-data")

Data = Annotated[
    Path, typer.Option("--data", metavar="DIR", envvar="CONTEXTMODE_DATA", help="The data folder.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, shaped as in the HTTP API.")]
SessionId = Annotated[str, typer.Option("--session", "-s", help="The session's id.")]
User = Annotated[str | None, typer.Option("--user", "-u", help="Whose memory it is.")]
PolicyName = Annotated[str | None, typer.Option(help="A policy named in contextmode.toml.")]
At = Annotated[str | None, typer.Option(help="An ISO 8601 time; UTC if it has no zone.")]

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def open_engine(data: Path) -> "Engine":
    from contextmode.engine import Engine

    return Engine.open(data)


def show(text: str) -> None:
    """Print stored text without letting it drive the terminal."""
    print(_CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text.replace("\r\n", "\n")))


def show_json(value: object) -> None:
    from pydantic_core import to_json

    print(to_json(value, indent=2).decode())
