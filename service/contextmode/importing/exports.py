"""Import a file that `contextmode export` wrote."""

from pathlib import Path

from contextmode.archive.archive import Imported
from contextmode.engine import Engine
from contextmode.errors import ConflictError, InvalidInputError
from contextmode.importing.fields import Options
from contextmode.importing.importer import Progress, Report
from contextmode.memory.archive.files import opened_to_read
from contextmode.memory.archive.reading import is_export, read_header


def holds_export(path: Path) -> bool:
    try:
        if not path.is_file():  # a pipe can be opened only once
            return False
        with path.open("rb") as file:
            return is_export(file)
    except OSError:  # the reader of transcripts says why
        return False


def import_export(
    engine: Engine, path: Path, options: Options, tenant: str | None, progress: Progress
) -> Report:
    """With no `tenant`, a whole store comes in as it was. `engine` may be a client."""
    report = Report(str(path), "export")
    try:
        if options.user or options.session:
            raise InvalidInputError("an export names its own users and sessions")
        imported = _load(engine, path, tenant, progress)
        report.added, report.unchanged = imported.added, imported.unchanged
        report.skipped = imported.skipped
    except (InvalidInputError, ConflictError) as error:
        report.error = f"{path}: {error}"
    return report


def _load(engine: Engine, path: Path, tenant: str | None, progress: Progress) -> Imported:
    if isinstance(engine, Engine):
        confined = engine if tenant is None else engine.for_tenant(tenant)
        return confined.archive.load(path, whole_store=tenant is None, progress=progress)
    with opened_to_read(path) as file:
        header = read_header(file)
    if tenant is None and (header.keys or set(header.tenants or ()) - {engine.tenant}):
        raise InvalidInputError(
            "holds keys or other tenants, which a server takes from nobody: stop it first"
        )
    return engine.archive.load(path)
