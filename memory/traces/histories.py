"""How many tokens a session's whole history had, without reading it again for each prompt."""

from collections.abc import Iterable

from sqlalchemy import Connection

from contextmode.memory.sessions.records import SessionState

_KEPT_SESSIONS = 20_000
_MESSAGE_FRAMING = 4
# One statement for a batch: one for each prompt would cost more than all the rest of tracing.
_SUMS = f"""
    WITH span (session_id, since, until) AS (VALUES {{}})
    SELECT session_id, since, until, (
        SELECT coalesce(sum(tokens + {_MESSAGE_FRAMING}), 0) FROM event
        WHERE event.session_id = span.session_id AND position > since AND position <= until
        AND NOT abandoned AND type NOT IN ('system_event', 'retrieved_doc')
    ) FROM span ORDER BY session_id, until
"""

Moment = tuple[int, int]  # a session's id and length


class Histories:
    def __init__(self) -> None:
        self._counted: dict[int, tuple[int, int, int]] = {}  # by session: revision, length, tokens

    def tokens(self, connection: Connection, states: Iterable[SessionState]) -> dict[Moment, int]:
        revisions = {(state.id, state.length): state.revision for state in states if state.id}
        totals: dict[Moment, int] = {}
        reached: dict[int, int] = {}
        spans = []
        for (session, length), revision in sorted(revisions.items()):
            if session not in reached:
                counted = self._counted.pop(session, None)
                holds = counted and counted[0] == revision and counted[1] <= length
                _, reached[session], tokens = counted if counted and holds else (0, 0, 0)
                totals[session, reached[session]] = tokens
            spans.append(f"({session:d}, {reached[session]:d}, {length:d})")
            reached[session] = length
        rows = connection.exec_driver_sql(_SUMS.format(", ".join(spans))).all() if spans else ()
        for session, since, until, tokens in rows:
            totals[session, until] = total = totals[session, since] + tokens
            self._counted[session] = (revisions[session, until], until, total)
        while len(self._counted) > _KEPT_SESSIONS:
            del self._counted[next(iter(self._counted))]
        return totals
