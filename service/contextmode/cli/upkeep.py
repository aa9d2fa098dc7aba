"""Commands for erasure and background work."""

from dataclasses import asdict
from typing import Annotated

import typer

from contextmode.cli.common import DEFAULT_DATA, AsJson, Data, open_engine, report


def forget(
    user: Annotated[str | None, typer.Option("--user", "-u", help="Erase this user.")] = None,
    session: Annotated[
        str | None, typer.Option("--session", "-s", help="Erase only this session.")
    ] = None,
    event: Annotated[str | None, typer.Option(help="Erase only this event of the session.")] = None,
    wait: Annotated[bool, typer.Option(help="Purge the files now, and wait for it.")] = True,
    data: Data = DEFAULT_DATA,
    as_json: AsJson = False,
) -> None:
    """Erase a user, a session or an event, for good."""
    with open_engine(data) as engine:
        erased = engine.forget(user=user, session=session, event=event)
        if wait:
            engine.settle()
    counts = [f"{name.replace('_', ' ')}: {n}" for name, n in asdict(erased).items() if n]
    report(as_json, erased, counts)


def jobs(
    retry: Annotated[bool, typer.Option("--retry", help="First try the failed ones.")] = False,
    data: Data = DEFAULT_DATA,
    as_json: AsJson = False,
) -> None:
    """Show how much background work waits, and why some has failed."""
    with open_engine(data) as engine:
        if retry:
            engine.jobs.retry()
            engine.settle()
        found = engine.jobs.report()
    lines = [f"{found.waiting} waiting, {found.failed} failed, {found.parked} of those parked"]
    lines += [
        f"{job.kind} {job.subject}  failed {job.failures}x{', parked' * job.parked}: {job.error}"
        for job in found.failures
    ]
    report(as_json, found, lines)
