"""How often `search` leads to all the sessions that a LongMemEval-S question needs."""

from statistics import mean

from benchmarks import data
from benchmarks.report import header, row

_SESSIONS = 5
_HITS = 50  # enough to reach that many sessions


def run(split="longmemeval-final"):
    """The final split is for this figure alone; `longmemeval` is the one to study."""
    histories = data.rows(f"recall/{split}")
    with data.engine_with(histories) as engine:
        results = [
            sessions_found(engine, history["id"], question)
            for history in histories
            for question in history["questions"]
        ]
    among_sessions, among_hits = (float(mean(column)) for column in zip(*results, strict=True))
    header("All evidence sessions are among", "Questions", "Result")
    row("The first five sessions of the hits", len(results), among_sessions)
    row("The sessions of the first five hits", len(results), among_hits)


def sessions_found(engine, user, question):
    needed = {f"{user}/{session}" for session in question["evidence_sessions"]}

    def sessions(limit):
        hits = engine.search(question["text"], user=user, limit=limit, at=question["at"])
        return list(dict.fromkeys(hit.session for hit in hits))[:_SESSIONS]

    return needed.issubset(sessions(_HITS)), needed.issubset(sessions(_SESSIONS))
