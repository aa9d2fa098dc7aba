"""Options and output that the commands share."""

import json
import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from contextmode.errors import AccessError, InvalidInputError, NotFoundError, StoreError

if TYPE_CHECKING:
    from contextmode.engine import Engine
    from contextmode.settings import Settings

DEFAULT_DATA = Path("contextmode-data")

Data = Annotated[
    Path, typer.Option("--data", metavar="DIR", envvar="CONTEXTMODE_DATA", help="The data folder.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, shaped as in the HTTP API.")]
SessionId = Annotated[str, typer.Option("--session", "-s", help="The session's id.")]
User = Annotated[str | None, typer.Option("--user", "-u", help="Whose memory it is.")]
GroupName = Annotated[str | None, typer.Option(help="The group of sessions.")]
Collection = Annotated[str | None, typer.Option(help="Of documents; `default` if left out.")]
Filter = Annotated[str | None, typer.Option(help="Metadata that documents must have, as JSON.")]
Focus = Annotated[str | None, typer.Option(help="The code to show, as path:symbol.")]
Limit = Annotated[int, typer.Option(help="How many at most.")]
PolicyName = Annotated[str | None, typer.Option(help="A policy named in contextmode.toml.")]
At = Annotated[str | None, typer.Option(help="An ISO 8601 time; UTC if it has no zone.")]

_KEY_VARIABLE = "CONTEXTMODE_KEY"
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def open_engine(data: Path, create: bool = False) -> "Engine":
    """The folder's engine, or a client of the server that owns it."""
    from contextmode.engine import Engine
    from contextmode.memory.storage.folder import ADDRESS_NAME
    from contextmode.settings import load_settings

    settings = load_settings(data.expanduser(), {})
    if not create and not settings.database_url and not data.expanduser().exists():
        raise NotFoundError(f"data: there is no folder {data}")
    try:
        return Engine.open(data)
    except StoreError:
        if not (address := data.expanduser() / ADDRESS_NAME).is_file():
            raise
    return _client(address.read_text(), settings)


def _client(url: str, settings: "Settings") -> "Engine":
    from contextmode.client.client import Client

    client = Client(url, key=os.environ.get(_KEY_VARIABLE))
    try:
        tenant = client.tenant
    except AccessError as error:
        raise AccessError(
            f"a server owns this folder, and wants a valid key: set {_KEY_VARIABLE}"
        ) from error
    if "tenant" in settings.model_fields_set and tenant != settings.tenant:
        raise AccessError(
            f"tenant: a server owns this folder, and would act for {tenant!r}; set "
            f"{_KEY_VARIABLE} to a key of {settings.tenant!r}"
        )
    return cast("Engine", client)  # it has the same calls


def catch_up(engine: "Engine") -> None:
    """Before a read, wait for the background work that earlier commands left."""
    with suppress(AccessError):  # a read-only key may not ask, and its server does the work anyway
        engine.settle()


def show(text: str) -> None:
    """Print stored text without letting it drive the terminal."""
    print(_CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text.replace("\r\n", "\n")))


def report(as_json: bool, value: object, lines: Iterable[str]) -> None:
    if as_json:
        from pydantic_core import to_json

        print(to_json(value, indent=2).decode())
    elif text := "\n".join(lines):
        show(text)
    else:
        print("Nothing found.", file=sys.stderr)


def text_or_stdin(argument: str) -> str:
    if argument != "-":
        return argument
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InvalidInputError(f"standard input: is not UTF-8 (byte {error.start})") from None


def value_or_stdin(argument: str) -> str:
    """A piped value's last line break is the shell's, and no part of it."""
    return text_or_stdin(argument).rstrip("\r\n") if argument == "-" else argument


def parse_json(option: str, text: str | None) -> Any:
    try:
        return None if text is None else json.loads(text)
    except ValueError as error:
        raise InvalidInputError(f"{option}: is not JSON: {error}") from None
