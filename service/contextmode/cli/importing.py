"""The command that brings in exports, and history from other systems."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from contextmode.cli.archive import chosen_tenant
from contextmode.cli.common import DEFAULT_DATA, AsJson, Data, open_engine, report
from contextmode.errors import InvalidInputError

if TYPE_CHECKING:
    from contextmode.importing.importer import Report


def import_history(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="The files.")],
    format: Annotated[
        Literal["jsonl", "chatgpt", "csv", "mem0"] | None,
        typer.Option(help="Detected if left out."),
    ] = None,
    user: Annotated[
        str | None, typer.Option("--user", "-u", help="Whose it is, where the file does not say.")
    ] = None,
    session: Annotated[
        str | None, typer.Option("--session", "-s", help="For messages that name no session.")
    ] = None,
    date_order: Annotated[
        Literal["dmy", "mdy", "ymd"] | None, typer.Option(help="How to read 01/02/2024.")
    ] = None,
    role: Annotated[
        list[str] | None, typer.Option(metavar="NAME=ROLE", help="A speaker's role; repeatable.")
    ] = None,
    data: Data = DEFAULT_DATA,
    as_json: AsJson = False,
) -> None:
    """Import transcripts and exports.

    It reads CSV, JSON lines, and exports of contextmode, ChatGPT and mem0. Nothing is added twice.
    """
    from tqdm import tqdm

    from contextmode.importing.exports import holds_export, import_export
    from contextmode.importing.fields import Options
    from contextmode.importing.importer import import_file
    from contextmode.memory.validation import checked_id

    if any("=" not in pair for pair in role or ()):
        raise InvalidInputError("role: write it as NAME=ROLE, such as Ana=user")
    user = user if user is None else checked_id("user", user)
    roles = dict(pair.rsplit("=", 1) for pair in role or ())
    options = Options(format, user, session, date_order, roles)
    reports = []
    with open_engine(data, create=True) as engine, tqdm(unit=" rows", leave=False) as bar:

        def advance(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        for number, path in enumerate(paths, 1):
            bar.reset()
            bar.set_description(f"importing {number} of {len(paths)}")
            if holds_export(path):
                tenant = chosen_tenant(data, None)
                reports.append(import_export(engine, path, options, tenant, advance))
            else:
                reports.append(import_file(engine, path, options, advance))
    report(as_json, {"files": reports}, map(_line, reports))
    if any(each.error for each in reports):
        raise typer.Exit(1)


def _line(file: "Report") -> str:
    if file.error:
        return f"failed: {file.error}"
    line = f"{file.path} ({file.format}): {file.added} added, {file.unchanged} unchanged"
    if file.skipped:
        which = "that are not this tenant's" if file.format == "export" else "without text"
        line += f", {file.skipped} {which} skipped"
    if file.anonymous:
        line += (
            f"; {file.anonymous} of its sessions have no user, so no other recalls them (--user)"
        )
    return line
