"""Find the secrets of an export's sessions while it is checked, and mask them as it is stored."""

from collections import defaultdict
from typing import Any

from sqlalchemy import Connection

from contextmode.memory.archive.records import EventRecord, FactRecord, SessionRecord, SummaryRecord
from contextmode.memory.language.labels import Said
from contextmode.memory.language.masking import Masker
from contextmode.memory.language.secrets import QUESTION_REACH, answers, asks_for_secret
from contextmode.memory.sessions import secrets
from contextmode.memory.sessions.records import SessionState

_Session = tuple[str, str]  # its tenant and name


class ExportedSecrets:
    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._values: defaultdict[_Session, dict[str, None]] = defaultdict(dict)
        self._hashes: dict[_Session, str] = {}
        self._asking: dict[_Session, list[Said]] = {}  # the last turns, while one is a question
        self._maskers: dict[_Session, Masker] = {}

    def read(self, tenant: str, record: object) -> None:
        if isinstance(record, SessionRecord) and record.secrets is not None:
            self._hashes[tenant, record.id] = record.secrets
        if not isinstance(record, EventRecord):
            return
        session = tenant, record.session
        turns = self._asking.pop(session, []) + secrets.spoken([(record.type, record.message)])
        values = self._masker.values_in(secrets.worded(record.message, record.kept_metadata))
        if asks := any(map(asks_for_secret, turns)):
            values += answers(turns)
            self._asking[session] = turns[-QUESTION_REACH:]
        if asks or values:
            self._values[session] |= dict.fromkeys(values)

    def masker(self, tenant: str, name: str) -> Masker:
        """Once the whole file has been read."""
        session = tenant, name
        if session not in self._values and session not in self._hashes:
            return self._masker.for_session(name, None)
        if session not in self._maskers:
            known = self._masker.for_session(name, self._hashes.get(session))
            self._maskers[session] = known.knowing(self._values.get(session, ()))
        return self._maskers[session]

    def keep(self, connection: Connection, state: SessionState) -> None:
        """Tell the stored session of its secrets, which its earlier events may hold too."""
        session = state.scope.tenant, state.name
        if session in self._values or session in self._hashes:
            hashes = (state.secrets or "").split() + list(self.masker(*session).hashes)
            masker = self._masker.for_session(state.name, " ".join(dict.fromkeys(hashes)))
            self._maskers[session] = masker
            if masker.hashes != tuple((state.secrets or "").split()):
                secrets.mask_stored(connection, state, masker)
            secrets.remember(connection, state, masker)

    def masked(self, tenant: str, record: Any) -> Any:
        """A record that was derived from a session's turns, or None if it is to be left out."""
        if isinstance(record, SessionRecord) and (rolling := record.summary):
            hide = self.masker(tenant, record.id).hide
            clauses = [clause for clause in rolling.clauses if hide(clause.text) == clause.text]
            rolling = rolling.model_copy(update={"text": hide(rolling.text), "clauses": clauses})
            return record.model_copy(update={"summary": rolling})
        if isinstance(record, SummaryRecord):
            hidden = record.through(self.masker(tenant, record.session).hide, "text", "note")
            return record if hidden is record else hidden.model_copy(update={"vector": None})
        return self._masked_fact(tenant, record) if isinstance(record, FactRecord) else record

    def _masked_fact(self, tenant: str, fact: FactRecord) -> FactRecord | None:
        value = fact.value
        if secrets.is_from_turn(fact.source, fact.event):
            value = secrets.masked_claim(self.masker(tenant, fact.session or ""), fact.key, value)
        elif fact.inferred:
            value = self._masker.hide(value, fact.key)
        if value == fact.value:
            return fact
        return None if value is None else fact.model_copy(update={"value": value, "vector": None})
