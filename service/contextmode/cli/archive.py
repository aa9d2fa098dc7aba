"""Commands that export, back up, restore and reindex."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from contextmode.cli.common import DEFAULT_DATA, AsJson, Data, open_engine, report
from contextmode.errors import AccessError, UnavailableError

if TYPE_CHECKING:
    from contextmode.engine import Engine

Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the file if it exists.")]


def export(
    user: Annotated[str | None, typer.Option("--user", "-u", help="Only this one.")] = None,
    tenant: Annotated[str | None, typer.Option(help="Only this one, and no keys.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Standard output if left out.")
    ] = None,
    vectors: Annotated[
        bool, typer.Option("--vectors", help="Include vectors, so that none is made again.")
    ] = False,
    overwrite: Overwrite = False,
    data: Data = DEFAULT_DATA,
) -> None:
    """Write a user, a tenant or the whole store as JSON lines. `import` reads them."""
    from contextmode.archive import archive
    from contextmode.settings import load_settings, opened_database

    settings = load_settings(data.expanduser(), {})
    tenant = chosen_tenant(data, tenant) or (None if user is None else settings.tenant)
    file = sys.stdout.buffer if output is None or str(output) == "-" else output
    with opened_database(data, settings) as database:
        try:
            records = archive.export(database, file, tenant, user, overwrite, vectors)
            sys.stdout.flush()
        except BrokenPipeError:
            raise  # as after `| head`, which typer passes over quietly
        except OSError as error:
            raise UnavailableError(f"standard output: {error.strerror}") from error
    whose = "every tenant, with the keys' hashes" if tenant is None else f"tenant {tenant!r}"
    print(f"Exported {records} records of {whose}.", file=sys.stderr)


def backup(
    file: Annotated[Path, typer.Argument(help="The file to make.")],
    overwrite: Overwrite = False,
    data: Data = DEFAULT_DATA,
    as_json: AsJson = False,
) -> None:
    """Copy the whole store to one file. A server may go on writing meanwhile."""
    from contextmode.archive import backups

    backups.backup(data, file, overwrite=overwrite)
    size = file.expanduser().stat().st_size
    report(as_json, {"file": str(file), "bytes": size}, [f"{file}: {size:,} bytes"])


def restore(
    file: Annotated[Path, typer.Argument(help="What `backup` made.")],
    data: Data = DEFAULT_DATA,
    as_json: AsJson = False,
) -> None:
    """Fill a new store from a backup, and build its vector index."""
    from contextmode.archive import backups

    backups.restore(data, file)
    with open_engine(data) as engine:
        engine.settle()
        _report_index(engine, as_json, "The store is restored")


def reindex(data: Data = DEFAULT_DATA, as_json: AsJson = False) -> None:
    """Build the vector index again from the database."""
    with open_engine(data) as engine:
        engine.archive.reindex()
        _report_index(engine, as_json, "The vector index was emptied")


def _report_index(engine: "Engine", as_json: bool, done: str) -> None:
    health = engine.health()
    if health.degraded:
        raise UnavailableError(
            f"{done}, but {health.unindexed} entries can be found by keyword only until this "
            f"works again: {', '.join(health.degraded)}"
        )
    report(as_json, health, ["The vector index is rebuilt, and the store is ready."])


def chosen_tenant(data: Path, named: str | None) -> str | None:
    """The one that an option, a setting or a key confines the command to, if any does."""
    from contextmode.memory.keys import Keys
    from contextmode.settings import load_settings, opened_database

    settings = load_settings(data.expanduser(), {"tenant": named})
    named = settings.tenant if "tenant" in settings.model_fields_set else None
    if not (secret := os.environ.get("CONTEXTMODE_KEY")):
        return named
    with opened_database(data, settings) as database:
        key = Keys(database).find(secret)
    if key is None or named not in (None, key.tenant):
        raise AccessError("CONTEXTMODE_KEY: is unknown to this store, revoked, or another tenant's")
    return key.tenant


commands: list[Callable[..., None]] = [export, backup, restore, reindex]
