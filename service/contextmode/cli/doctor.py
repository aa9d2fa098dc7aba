"""Commands of `engine.doctor`."""

import shutil
import sys
import textwrap
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from contextmode.cli.common import (
    DEFAULT_DATA,
    AsJson,
    Data,
    PolicyName,
    User,
    open_engine,
    report,
    text_or_stdin,
)
from contextmode.errors import ContextModeError, InvalidInputError

if TYPE_CHECKING:
    from contextmode.doctor.findings import Diagnosis, DoctorRequest

_CATCH_UP_SECONDS = 10
_MIN_COLUMNS = 60


def doctor(
    session: Annotated[str | None, typer.Option("--session", "-s", help="Check it too.")] = None,
    user: User = None,
    expect: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Tell why this is not in the prompt.")
    ] = None,
    input: Annotated[
        str | None, typer.Option(help="What the user says, or -; their last turn if left out.")
    ] = None,
    max_tokens: Annotated[int | None, typer.Option(help="As the application passes it.")] = None,
    policy: PolicyName = None,
    data: Data = DEFAULT_DATA,
    as_json: AsJson = False,
) -> None:
    """Check the installation and a session, and say what to change.

    Exits with 0 if there is no problem, 1 if there is one, and 2 if an option is wrong.
    """
    from contextmode.doctor.findings import DoctorRequest

    try:
        asked = DoctorRequest.of(
            session=session,
            user=user,
            expect=expect,
            input=input and text_or_stdin(input),
            max_tokens=max_tokens,
            policy=policy,
        )
        diagnosis = _diagnose(data.expanduser(), asked)
    except InvalidInputError as error:
        print(f"contextmode: {error}", file=sys.stderr)
        raise typer.Exit(2) from None
    report(as_json, diagnosis, _lines(diagnosis))
    raise typer.Exit(0 if diagnosis.healthy else 1)


def _diagnose(data: Path, asked: "DoctorRequest") -> "Diagnosis":
    from contextmode.doctor.findings import Diagnosis
    from contextmode.doctor.outages import missing_store, unopened
    from contextmode.engine import Engine
    from contextmode.memory.storage.folder import ADDRESS_NAME
    from contextmode.settings import load_settings

    on_server = False
    try:
        on_server = load_settings(data, {}).database_url is not None
        # A server may have been given its database_url by a variable that is not set here.
        if not (on_server or (data / ADDRESS_NAME).exists()) and (absent := missing_store(data)):
            return Diagnosis.of([absent])
        engine = open_engine(data)
    except Exception as error:  # noqa: BLE001 - a damaged store fails in any way at all
        return Diagnosis.of([unopened(error, on_server)])
    # An engine that has only just started first does the work that earlier commands left.
    wait_seconds = _CATCH_UP_SECONDS if isinstance(engine, Engine) else 0
    try:
        return engine.doctor.check(
            **asked.model_dump(exclude_unset=True), wait_seconds=wait_seconds
        )
    except InvalidInputError:
        raise
    except ContextModeError as error:
        return Diagnosis.of([unopened(error, on_server)])
    finally:
        with suppress(ContextModeError):  # closing writes, which a damaged database refuses
            engine.close()


def _lines(diagnosis: "Diagnosis") -> Iterator[str]:
    from contextmode.doctor.findings import counted

    width = max(shutil.get_terminal_size().columns, _MIN_COLUMNS) if sys.stdout.isatty() else 10**6
    for finding in diagnosis.findings:
        head = f"{finding.level.replace('problem', 'PROBLEM'):9}{finding.check:12}"
        indent = " " * len(head)
        yield textwrap.fill(finding.message, width, initial_indent=head, subsequent_indent=indent)
        if finding.fix:
            fix = f"Fix: {finding.fix}"
            yield textwrap.fill(fix, width, initial_indent=indent, subsequent_indent=indent)
    problems = sum(finding.level == "problem" for finding in diagnosis.findings)
    yield f"\n{counted(problems, 'problem') if problems else 'No problem'} found."


commands: list[Callable[..., None]] = [doctor]
