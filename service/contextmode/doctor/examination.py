"""Run the checks in order. One that breaks becomes a finding, and the rest still run."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from contextmode.doctor import (
    endpoints,
    history,
    identity,
    index,
    installation,
    pressure,
    summaries,
)
from contextmode.doctor.case import PROMPT, Case, UnbuildableError, open_case
from contextmode.doctor.expectation import check_expectation
from contextmode.doctor.findings import Check, DoctorRequest, Finding
from contextmode.doctor.outages import database_fault
from contextmode.doctor.whereabouts import EXPECT
from contextmode.errors import ContextModeError, UnavailableError
from contextmode.memory.store import Store
from contextmode.policies import Policies
from contextmode.settings import Settings

_CREDENTIALS = re.compile(r"(?<=://)\S+@")

Findings = Callable[[], Iterable[Finding]]


def examine(
    store: Store, policies: Policies, settings: Settings, asked: DoctorRequest
) -> Iterator[Finding]:
    if asked.policy is not None:
        policies.resolve(asked.policy)  # an unknown name is the caller's fault, and no finding
    tenant = settings.tenant
    run = partial(_guarded, settings)
    yield from run(installation.MODEL, partial(installation.check_model, store, settings))
    database = run(installation.DATABASE, partial(installation.check_database, store, tenant))
    yield from database
    yield from run(endpoints.ENDPOINT, partial(endpoints.check_endpoints, store, settings))
    if any(each.cause.startswith("database_") for each in database):
        return  # every other check would only say so again

    def check_jobs() -> Iterator[Finding]:
        installation.wait_for_work(store, tenant, asked.wait_seconds)
        return installation.check_jobs(store, tenant)

    yield from run(installation.JOBS, check_jobs)
    # Before any prompt is built, since that would begin to repair what is missing.
    yield from run(index.INDEX, partial(index.check_index, store, tenant, asked))
    if asked.session or asked.user:
        yield from run(identity.IDENTITY, partial(identity.check_identity, store, tenant, asked))
    if asked.session or asked.user or asked.expect or asked.input or asked.max_tokens:
        yield from run(PROMPT, partial(_prompt_findings, store, policies, settings, asked))


def _prompt_findings(
    store: Store, policies: Policies, settings: Settings, asked: DoctorRequest
) -> Iterator[Finding]:
    try:
        case = open_case(store, policies, settings.tenant, asked)
    except UnbuildableError as error:
        yield error.finding
        return
    if case.question or case.state.id:
        yield case.describe()
    checks: list[tuple[Check, Callable[[Case], Iterable[Finding]]]] = []
    if case.state.id:
        kept_traces = settings.kept_traces
        checks.append((history.TRACES, partial(history.check_history, kept_traces=kept_traces)))
        checks.append((pressure.TRUNCATION, pressure.check_pressure))
        checks.append((summaries.SUMMARY, summaries.check_summary))
    if asked.expect:
        checks.append((EXPECT, partial(check_expectation, text=asked.expect)))
    for check, findings in checks:
        yield from _guarded(settings, check, partial(findings, case))


def _guarded(settings: Settings, check: Check, findings: Findings) -> list[Finding]:
    found = []
    try:
        for each in findings():
            found.append(each)  # what was found before a failure still counts
    except UnavailableError as error:
        found.append(database_fault(check, error, on_server=settings.database_url is not None))
    except Exception as error:  # noqa: BLE001 - damaged rows fail in any way at all
        # Only our own messages are known to hold none of another tenant's text.
        reason = str(error) if isinstance(error, ContextModeError) else type(error).__name__
        found.append(
            check.problem(
                "check_failed",
                f"This check could not finish: {reason}.",
                "Put the other problems right and try again. If there are none, stored rows may "
                "be damaged: restore a backup.",
            )
        )
    return [replace(each, message=_CREDENTIALS.sub("", each.message)) for each in found]
