"""Store what a file holds and the store does not, through calls that a client has too."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from contextmode.errors import ConflictError, InvalidInputError, NotFoundError
from contextmode.importing.fields import Options
from contextmode.importing.files import naming
from contextmode.importing.formats import Conversation, History, read
from contextmode.memory.facts.claims import NOTE
from contextmode.memory.facts.requests import NewClaim
from contextmode.memory.language.masking import is_masked, stands_for
from contextmode.memory.sessions.events import SYSTEM_ROLES, NewEvent
from contextmode.memory.validation import MAX_PAGE, MAX_REQUEST_BYTES

if TYPE_CHECKING:
    from contextmode.engine import Engine
    from contextmode.session import Session

_MARK = "import-"  # tells imported events from those that the application added since
_BATCH_EVENTS = 500  # well under the limit, so that other writers and the progress bar keep moving

Progress = Callable[[int, int], None]
_Events = dict[str, NewEvent]
_Taken = dict[str, list[str]]  # the sessions that this file has used, with their imported ids
_Reached = dict[tuple[str, ...], str]  # for each conversation, the key of its latest copy


@dataclass(slots=True)
class Report:
    path: str
    format: str | None = None
    added: int = 0
    unchanged: int = 0
    skipped: int = 0
    sessions: list[str] = field(default_factory=list)
    anonymous: int = 0  # how many of the sessions have no user
    error: str | None = None


def import_file(
    engine: "Engine", path: Path, options: Options, progress: Progress = lambda done, total: None
) -> Report:
    """A file that is refused stores nothing, and its report has the `error`."""
    report = Report(str(path))
    try:
        with naming(str(path)):
            history = read(path, options)
            report.format, report.skipped = history.format, history.skipped
            total = len(history.notes) + sum(len(each.events) for each in history.conversations)
            for added, unchanged in _store(engine, history, options, report):
                report.added += added
                report.unchanged += unchanged
                progress(report.added + report.unchanged, total)
    except InvalidInputError as error:
        report.error = str(error)
    except ConflictError as error:
        report.error = f"{path}: {error}"
    return report


def _store(
    engine: "Engine", history: History, options: Options, report: Report
) -> Iterator[tuple[int, int]]:
    """Yields how many were added and how many were there already, step by step."""
    unnamed = sum(each.label is None for each in history.conversations)
    if options.session is not None and unnamed > 1:
        raise InvalidInputError(f"holds {unnamed} conversations, and --session can name only one")
    taken: _Taken = {}
    reached: _Reached = {}
    # The session that the caller named goes first, as it alone can be refused.
    for conversation in sorted(history.conversations, key=lambda each: each.label is not None):
        events = dict(_with_ids(conversation.events))
        if options.session is not None and conversation.label is None:
            session = engine.session(options.session, user=conversation.user, defer=True)
            stored = _imported(session)
        else:
            session, stored = _session_for(engine, conversation, events, taken, reached)
            report.anonymous += conversation.user is None
        report.sessions.append(session.id)
        yield 0, sum(events.pop(id, None) is not None for id in stored)
        taken[session.id] = [*stored, *events]
        for batch in _batches(events):
            session.extend(batch)
            yield len(batch), 0
    yield from _store_notes(engine, history.notes)


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:24]


def _with_ids(events: list[NewEvent]) -> Iterator[tuple[str, NewEvent]]:
    """An event is known by what was said and when; with no time, by all that came before it."""
    repeats: Counter[str] = Counter()
    id = ""
    for event in events:
        said = _digest(event.message, event.at or id)
        repeats[said] += 1
        id = f"{_MARK}{said}-{repeats[said]}"
        yield id, event


def _session_for(
    engine: "Engine", conversation: Conversation, events: _Events, taken: _Taken, reached: _Reached
) -> tuple["Session", list[str]]:
    """The session that holds an earlier import of this conversation, or else an empty one.

    Files get moved and overwritten, and ids such as `1` recur, so only content can tell. Where a
    session holds another conversation, the first event that differs picks the next one to try.
    """
    timed = {
        id
        for id, event in events.items()
        if event.at and event.at.time() != time.min and event.role not in SYSTEM_ROLES
    }
    whole = (_digest(conversation.user, conversation.label), *events)
    key = reached.get(whole, whole[0])  # or each of many like chats would pass all the earlier ones
    while True:
        name = f"{conversation.label or 'import':.200}-{key}"
        session = engine.session(name, user=conversation.user, defer=True)
        stored = taken[name] if name in taken else _imported(session)
        fork = next((id for id, held in zip(events, stored, strict=False) if id != held), None)
        if name not in taken and (fork is None or timed.intersection(stored)):
            reached[whole] = key
            return session, stored
        key = _digest(key, fork)


def _imported(session: "Session") -> list[str]:
    ids: list[str] = []
    after = 0
    try:
        while page := session.events(after=after, limit=MAX_PAGE):
            ids += [event.id for event in page if event.id.startswith(_MARK)]
            after = page[-1].position
    except NotFoundError:
        pass
    return ids


def _batches(events: _Events) -> Iterator[list[dict[str, Any]]]:
    batch: list[dict[str, Any]] = []
    size = 0
    for id, event in events.items():
        message = event.model_dump(mode="json", exclude_defaults=True) | {"id": id}
        length = len(json.dumps(message))
        if batch and (len(batch) == _BATCH_EVENTS or size + length > MAX_REQUEST_BYTES // 2):
            yield batch
            batch, size = [], 0
        batch.append(message)
        size += length
    if batch:
        yield batch


def _store_notes(engine: "Engine", notes: list[NewClaim]) -> Iterator[tuple[int, int]]:
    held: dict[tuple[str | None, str], set[datetime]] = defaultdict(set)
    for user in {note.user for note in notes}:
        for fact in engine.facts.history(NOTE, user=user):
            held[user, fact.value].add(fact.at)
    masked = [(user, text) for user, text in held if is_masked(str(text))]
    for note in notes:
        stored = (
            text for user, text in masked if user == note.user and stands_for(text, note.value)
        )
        times = held[note.user, next(stored, note.value)]
        if times and (note.at is None or note.at in times):
            yield 0, 1
            continue
        fact = engine.facts.note(
            note.value,
            user=note.user,
            source="mem0",
            inferred=True,
            at=note.at,
            expires_at=note.expires_at,
        )
        times.add(fact.at)
        yield 1, 0
