"""A collection in process: its passages, the documents that they belong to, and its code map."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection, bindparam, select

from contextmode.memory.recall.entries import Entry, Scope
from contextmode.memory.recall.entry_index import EntryIndex
from contextmode.memory.storage.tables import documents
from contextmode.retrieval.arrays import Growing, Mask
from contextmode.retrieval.code.codemap import CodeMap
from contextmode.retrieval.code.outline import Outline

_DOCUMENT_BYTES = 600
_DEFINITION_BYTES = 1500
_KEPT_FILTERS = 16
# A replaced passage is masked, to spare a reload, until there are enough to sway the statistics.
_REPLACED_SHARE = 0.02


class Cited(NamedTuple):
    """What a prompt needs to know of a passage's document."""

    key: str
    label: str
    source: str
    details: dict[str, Any]
    valid_from: datetime | None
    valid_until: datetime | None


_NEWER = (
    select(documents.c.id, documents.c.outline, *(documents.c[name] for name in Cited._fields))
    .where(documents.c.scope_id == bindparam("scope"), documents.c.id > bindparam("after"))
    .order_by(documents.c.id)
)


class PassageIndex(EntryIndex):
    def _reset(self, epoch: int) -> None:
        super()._reset(epoch)
        self.documents: dict[str, Cited] = {}
        self.first_rows: dict[str, int] = {}  # a document's passages follow one another
        self.changes: dict[str, list[int]] = {}
        self.is_passage = Growing(np.bool_)
        self._number_of: dict[str | None, int] = {}
        self._document = Growing(np.intp)
        self._is_replaced = Growing(np.bool_)
        self._dated: dict[str, Cited] = {}
        self._outlines: dict[str, Outline] = {}
        self._definitions = 0
        self._code: CodeMap | None = None
        self._filters: dict[str, Mask] = {}
        self._last_id = 0

    @property
    def nbytes(self) -> int:
        own = _DOCUMENT_BYTES * len(self.documents) + _DEFINITION_BYTES * self._definitions
        return super().nbytes + own

    @property
    def held(self) -> int:
        return len(self) - int(np.count_nonzero(self._is_replaced.values))

    @property
    def code(self) -> CodeMap | None:
        if self._code is None and self._outlines:
            self._code = CodeMap(self._outlines)
        return self._code

    def allowed(self, filter: Mapping[str, Any] | None, now: datetime) -> Mask:
        """The rows of documents that match the filter and are valid now."""
        key = json.dumps(filter, sort_keys=True)
        if key not in self._filters:
            if len(self._filters) >= _KEPT_FILTERS:
                self._filters.clear()
            known = (self.documents.get(name or "") for name in self._number_of)
            self._filters[key] = np.array(
                [each is not None and _matches(each.details, filter or {}) for each in known]
            )
        by_document = self._filters[key].copy()
        for each in self._dated.values():
            begun = each.valid_from is None or each.valid_from <= now
            if each.key in self._number_of and not (
                begun and (each.valid_until is None or now < each.valid_until)
            ):
                by_document[self._number_of[each.key]] = False
        rows: Mask = by_document[self._document.values] & ~self._is_replaced.values
        return rows

    def _load(self, connection: Connection, scope: Scope) -> None:
        super()._load(connection, scope)
        if self.held < (1 - _REPLACED_SHARE) * len(self):
            self._reset(scope.epoch)
            super()._load(connection, scope)
        self._filters.clear()
        newer = connection.execute(_NEWER, {"scope": scope.id, "after": self._last_id})
        for id, outline, *columns in newer:
            self._last_id = id
            cited = self.documents[columns[0]] = Cited(*columns)
            self._dated.pop(cited.key, None)
            if cited.valid_from or cited.valid_until:
                self._dated[cited.key] = cited
            if outline is not None:
                self._outlines[cited.key] = Outline.from_json(outline)
                self._definitions += len(self._outlines[cited.key].definitions)
                self._code = None

    def _append(self, added: list[Entry]) -> None:
        for key in {entry.document for entry in added if entry.kind == "passage"}:
            if key in self.first_rows:  # a new version
                del self.first_rows[key]
                self._is_replaced.values[self._document.values == self._number_of[key]] = True
        self._is_replaced.extend(np.zeros(len(added), np.bool_))
        for row, entry in enumerate(added, len(self)):
            if entry.kind == "passage":
                self.first_rows.setdefault(entry.document or "", row)
            else:
                self.changes.setdefault(entry.document or "", []).append(row)
        super()._append(added)
        self.is_passage.extend([entry.kind == "passage" for entry in added])
        numbers = self._number_of
        self._document.extend([numbers.setdefault(entry.document, len(numbers)) for entry in added])


def _matches(metadata: Mapping[str, Any], filter: Mapping[str, Any]) -> bool:
    """Every key must match. A list, on either side, means any one of its values."""
    return all(
        key in metadata and any(value in _listed(metadata[key]) for value in _listed(wanted))
        for key, wanted in filter.items()
    )


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
