"""A session's traces, and whether prompts and turns alternate as they should."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from sqlalchemy import Connection, func, select

from contextmode.doctor.case import Case
from contextmode.doctor.findings import Check, Finding, counted
from contextmode.inspection.traces import Trace
from contextmode.memory.recall.entries import DAY_SECONDS
from contextmode.memory.storage.tables import events, sessions
from contextmode.memory.traces.built import time_of
from contextmode.memory.traces.tables import traces

TRACES, INJECTION = Check("traces"), Check("injection")

ENOUGH = 3  # prompts or replies, to tell a habit from an accident
_REPLIES = 200
_LIVE_SECONDS = 1  # replies closer together than this were copied in, and not written by a model


@dataclass(frozen=True, slots=True)
class Coverage:
    since: float  # from when a prompt would have left a trace that is still there
    rotated: bool  # some of this session's may have made way for newer ones


def check_history(case: Case, kept_traces: int) -> Iterator[Finding]:
    if not kept_traces:
        yield TRACES.note(
            "traces_off",
            "Traces are off, so injection, starved slots and growth cannot be checked.",
            "Set kept_traces above 0, and run this again after a few turns.",
        )
        return
    with case.store.database.reading() as connection:
        coverage = _coverage(connection, case, kept_traces)
        replies = _replies_since_last_prompt(connection, case)
    if coverage.rotated and not case.traces:
        yield TRACES.note(
            "traces_rotated",
            f"No trace of this session is among the {kept_traces:,} that are kept, so injection, "
            "starved slots and growth cannot be checked.",
            "Raise kept_traces, or run this sooner after the session.",
        )
        replies = [at for at in replies if at >= coverage.since]
        if len(replies) < ENOUGH:
            return
    found = [*_not_injected(case, replies, coverage), *_not_used(case)]
    yield from found or [INJECTION.ok(_as_it_should_be(case.traces, coverage))]


def _as_it_should_be(recent: list[Trace], coverage: Coverage) -> str:
    if not recent:
        return "No prompt has been asked for yet, so slots and growth cannot be judged."
    older = "; older traces may have been rotated out" * coverage.rotated
    return f"Prompts are being asked for ({counted(len(recent), 'trace')} read{older})."


def _coverage(connection: Connection, case: Case, kept_traces: int) -> Coverage:
    own = select(func.count(), func.min(traces.c.id)).where(traces.c.tenant == case.key.tenant)
    count, first = connection.execute(own).one()
    created = select(sessions.c.created_at).where(sessions.c.id == case.state.id)
    created_at = connection.execute(created).scalar_one().timestamp()
    oldest = time_of(first) if first else time.time()
    if count >= kept_traces:
        return Coverage(max(oldest, created_at), rotated=oldest > created_at)
    # A store that was upgraded or restored has sessions from before its first trace.
    return Coverage(max(min(oldest, time.time() - DAY_SECONDS), created_at), rotated=False)


def _replies_since_last_prompt(connection: Connection, case: Case) -> list[float]:
    """When they came, oldest first. A colleague's replies need no prompt."""
    after = case.traces[-1].position if case.traces else 0
    replies = (
        select(events.c.at)
        .filter_by(session_id=case.state.id, type="assistant_output", source="assistant")
        .where(events.c.position > after, ~events.c.abandoned)
        .order_by(events.c.position.desc())
        .limit(_REPLIES)
    )
    return sorted(at.timestamp() for at in connection.scalars(replies))


def _not_injected(case: Case, replies: list[float], coverage: Coverage) -> Iterator[Finding]:
    if len(replies) < ENOUGH:
        return
    traceable = [at for at in replies if at >= coverage.since]
    live = 1 + sum(later - at >= _LIVE_SECONDS for at, later in pairwise(traceable))
    certain = live >= ENOUGH and not case.state.revision  # erasure takes traces with it
    since = "since the last prompt" if case.traces else "and no prompt is on record"
    yield (INJECTION.problem if certain else INJECTION.note)(
        "not_injected",
        f"{counted(len(replies), 'reply')} of the assistant were stored {since}, so the model "
        f"answered without this memory{'' if certain else ', unless they were imported'}.",
        "Before each reply, call context() on this same session, and send the model its "
        "`messages`. Previews and read-only keys leave no trace.",
    )


def _not_used(case: Case) -> Iterator[Finding]:
    """Each of these can be meant, so none is a problem."""
    last = case.traces[-ENOUGH:]
    if case.policy.mode == "stateless":
        if case.state.length > 2:
            message = "In stateless mode, no earlier turn, fact or memory enters a prompt."
            yield INJECTION.note("stateless", message, "If they should, choose another mode.")
    elif len(last) == ENOUGH and len({trace.position for trace in last}) == 1:
        yield INJECTION.note(
            "not_recorded",
            f"Nothing was stored between the last {ENOUGH} prompts, so none knew of the others.",
            "If they were turns of a conversation, add() each input and each reply.",
        )
    if lacking := sorted({part for trace in last for part in trace.degraded}):
        yield INJECTION.note(
            "degraded",
            f"Recent prompts were built by keyword only, without the {' and '.join(lacking)}.",
            "If the model and the index are well now, call engine.settle() once after starting.",
        )
