"""Check summaries against their sources."""

from dataclasses import dataclass

from sqlalchemy import Connection, func

from contextmode.memory.storage.tables import sessions, summaries
from contextmode.memory.summaries.clauses import entities, missing
from contextmode.memory.summaries.records import Summary, find_summaries, turns_between
from contextmode.memory.summaries.rewriter import transcript
from contextmode.retrieval.tokens import TokenCounter


@dataclass(frozen=True, slots=True)
class AuditedSummary:
    summary: Summary
    source: str
    ratio: float  # the summary's tokens over the source's
    lost: list[str]  # names, ids, dates and amounts that only the source has


def audit(
    connection: Connection, tenant: str, session: str | None, limit: int, counter: TokenCounter
) -> list[AuditedSummary]:
    """A random sample."""
    which = [summaries.c.tenant == tenant] + ([sessions.c.name == session] if session else [])
    audited = []
    for session_id, summary in find_summaries(connection, *which, order=func.random(), limit=limit):
        turns = [t for t, _ in turns_between(connection, session_id, summary.first, summary.last)]
        source = transcript(turns, counter.count)
        said = {e for turn in turns for e in missing(entities(turn.text[:20_000]), summary.text)}
        ratio = counter.count(summary.text) / sum(turn.tokens for turn in turns)
        audited.append(AuditedSummary(summary, source, ratio, sorted(said)))
    return audited
