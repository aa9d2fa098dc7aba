"""Commands for keys. They open the database itself, and so work beside a running server."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from contextmode.cli.common import DEFAULT_DATA, AsJson, Data, report

if TYPE_CHECKING:
    from contextmode.memory.keys import Key, Keys

keys = typer.Typer(help="Create, list and revoke the server's keys.", no_args_is_help=True)


@keys.command()
def create(
    tenant: Annotated[
        str, typer.Option(help="Whose data it opens; `default` if you use no tenants.")
    ],
    name: Annotated[str | None, typer.Option(help="A label for the list.")] = None,
    read_only: Annotated[bool, typer.Option("--read-only", help="It stores nothing.")] = False,
    rate: Annotated[int | None, typer.Option(help="Requests a minute, at most.")] = None,
    data: Data = DEFAULT_DATA,
    as_json: AsJson = False,
) -> None:
    """Print a new key. From the first one on, the server wants a key with every request."""
    with _opened(data, create=True) as stored:
        secret, key = stored.create(tenant, name=name, read_only=read_only, rate_per_minute=rate)
    report(as_json, {"key": secret, **asdict(key)}, [secret])
    if not as_json:
        print("Keep it now: only its hash is stored.", file=sys.stderr)


@keys.command("list")
def list_keys(data: Data = DEFAULT_DATA, as_json: AsJson = False) -> None:
    """List the keys of every tenant."""
    with _opened(data) as stored:
        found = stored.list()
    report(as_json, {"keys": found}, map(_line, found))


@keys.command()
def revoke(
    id: Annotated[str, typer.Argument(help="The key's id, or the key.")],
    data: Data = DEFAULT_DATA,
    as_json: AsJson = False,
) -> None:
    """Stop a key from working, at once."""
    with _opened(data) as stored:
        key = stored.revoke(id)
    report(as_json, key, [_line(key)])


@contextmanager
def _opened(data: Path, create: bool = False) -> Iterator["Keys"]:
    from contextmode.memory.keys import Keys
    from contextmode.settings import load_settings, opened_database

    with opened_database(data, load_settings(data.expanduser(), {}), create) as database:
        yield Keys(database)


def _line(key: "Key") -> str:
    access = "revoked" if key.revoked_at else "read-only" if key.read_only else "read-write"
    rate = key.rate_per_minute and f"{key.rate_per_minute}/min"
    cells = (key.id, key.tenant, access, f"{key.created_at:%Y-%m-%d}", rate, key.name)
    return "  ".join(str(cell) for cell in cells if cell)
