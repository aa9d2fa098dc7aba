"""Read all that one prompt may use. After this, nothing touches the store."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Annotated, Any, NamedTuple

from pydantic import Field, field_validator

from contextmode.assembly.candidates import Brief, Source
from contextmode.assembly.conversation import is_user_turn, last_rounds
from contextmode.assembly.history import Asked, History, find_input, histories, question
from contextmode.assembly.labels import LABELS
from contextmode.assembly.sources import given
from contextmode.assembly.sources.clashes import Statement, find_clashes, notices
from contextmode.assembly.sources.facts import known
from contextmode.assembly.sources.passages import passage_sources
from contextmode.assembly.sources.recalled import recalled_sources
from contextmode.assembly.sources.recent import recent, summary
from contextmode.assembly.sources.teamwork import Teamwork, gather_teamwork
from contextmode.context import Conflict, conflict_of
from contextmode.memory.documents.finder import Findings, Sought
from contextmode.memory.documents.records import visible_scopes
from contextmode.memory.facts.claims import NOTE, claims_mentioned
from contextmode.memory.facts.snapshot import Shown, about_subjects
from contextmode.memory.language.masking import Masker, is_masked
from contextmode.memory.language.secrets import QUESTION_REACH, answers
from contextmode.memory.recall.query import Query
from contextmode.memory.recall.recaller import Recalled, Wanted
from contextmode.memory.sessions.events import DATA_TYPES
from contextmode.memory.sessions.messages import content_text, is_parts
from contextmode.memory.sessions.records import SessionState
from contextmode.memory.sessions.secrets import spoken
from contextmode.memory.sessions.window import HeldEvent, View, Window
from contextmode.memory.store import Store
from contextmode.memory.summaries.clauses import FAILED
from contextmode.memory.validation import (
    Checked,
    Count,
    Filter,
    Id,
    Json,
    JsonObjects,
    LocalTime,
    LongId,
    check_size,
)
from contextmode.policy import Policy
from contextmode.retrieval.terms import language_of
from contextmode.retrieval.tokens import TokenCounter

# In full mode, this many of the last events are listed one by one when they do not fit.
_LISTED_EVENTS = 200


class ContextRequest(Checked):
    input: Json = Field(None, description="Text, or a list of content parts")
    max_tokens: Annotated[Count, Field(strict=True)] | None = None
    tools: JsonObjects | None = None
    at: LocalTime | None = None
    task: Id | None = None
    filter: Filter | None = None
    focus: LongId | None = None

    @field_validator("input")
    @classmethod
    def _check_input(cls, content: Any) -> Any:
        if not (content is None or isinstance(content, str) or is_parts(content, "user")):
            raise ValueError("must be text, or a list of parts that each have a type")
        check_size(content_text(content))
        return content


@dataclass(frozen=True, slots=True)
class Material:
    brief: Brief
    request: ContextRequest
    asked: Asked
    instructions: list[HeldEvent]
    histories: list[History]
    recalled: Recalled
    facts: list[Shown]
    findings: Findings
    teamwork: Teamwork
    clashes: list[Conflict]
    conflicts: list[Conflict]
    degraded: list[str]
    memory_only: bool

    def sources(self, history: History) -> Iterator[Source]:
        """Within a slot, an earlier one is served first."""
        brief = self.brief
        # A note whose own turn is recalled says nothing new, and comes last.
        repeats = [each for each in self.facts if _is_quote(each)]
        if repeats:
            recalled = {(found.entry.session, found.entry.key) for found in self.recalled.found}
            repeats = [each for each in repeats if (each.fact.session, each.fact.event) in recalled]
        if not self.memory_only:
            yield given.current(brief, self.asked, self.request.tools)
            yield given.instructions(brief, self.instructions)
            yield recent(brief, history, self.asked)
            yield summary(brief, history, self.recalled.snapshot)
        yield notices(brief, self.clashes)
        yield known(brief, [each for each in self.facts if each not in repeats])
        yield from self.teamwork.sources(brief)
        yield from passage_sources(brief, self.findings)
        yield from recalled_sources(brief, self.recalled)
        yield known(brief, repeats)


class InHand(NamedTuple):
    """What a caller brings of the conversation itself."""

    view: View | None = None  # turns that are not stored
    # If it will send the turns from this position on whole, and wants only memory to add to them.
    sends_from: int | None = None


def gather(
    store: Store,
    policy: Policy,
    counter: TokenCounter,
    request: ContextRequest,
    state: SessionState,
    hand: InHand,
) -> Material:
    budget = policy.budget if request.max_tokens is None else request.max_tokens
    now, judge = request.at or datetime.now(UTC), store.judge(state.scope.tenant)
    stateless = policy.mode == "stateless"
    view = hand.view or _view(store, state, policy, budget)
    masker = store.masker.for_session(state.name, state.secrets)
    asked = find_input(view, request.input, masker.stored(request.input))
    memory_only = hand.sends_from is not None
    forms = (
        [History([], None, hand.sends_from)]
        if hand.sends_from
        else histories(view, asked, state, policy, budget)
    )
    text, earlier = question(view, asked)
    query = Query(text, store.encoder, () if stateless else earlier)
    language = language_of(text) if policy.language == "auto" else policy.language
    brief = Brief(
        state.name,
        policy,
        counter,
        budget,
        language,
        LABELS[language],
        query.weights,
        judge.credibility,
    )

    findings, about_mentioned = _shared(store, state, policy, request, query, now)
    wanted = _wanted(brief, view, forms[-1], now, memory_only)
    teamwork = gather_teamwork(store, state, policy, request.task, wanted.reported)
    recalled = teamwork.without_runs(store.recaller.recall(state.scope, query, wanted))
    recalled = _reported_verbatim(recalled, view)
    facts = sorted(recalled.snapshot.facts + about_mentioned, key=lambda each: not each.always)

    said = _said_by_user([] if stateless else view.events, recalled, masker, state)
    clashes = find_clashes(brief, store.clashes, findings, facts, said)
    disputes = [conflict_of(e.dispute, judge.rank, state.user) for e in facts if e.dispute]
    conflicts = [*disputes, *clashes, *teamwork.conflicts]
    return Material(
        brief, request, asked, view.instructions, forms, recalled, facts, findings, teamwork,
        clashes, conflicts, sorted(query.degraded), memory_only,
    )  # fmt: skip


def _shared(
    store: Store,
    state: SessionState,
    policy: Policy,
    request: ContextRequest,
    query: Query,
    now: datetime,
) -> tuple[Findings, list[Shown]]:
    """What lies outside the user's memory: passages, and the facts of subjects that are named."""
    tenant, claims = state.scope.tenant, []
    with store.database.reading() as connection:
        collections, subjects = visible_scopes(connection, tenant, policy.collections, state.user)
        if subjects and policy.mode != "stateless":
            claims = claims_mentioned(connection, subjects, query.text)
    sought = Sought(request.filter, now, policy.max_passages, request.focus)
    facts = about_subjects(claims, store.judge(tenant), query, now, policy.half_life_days)
    return store.finder.find(collections, query, sought), facts


def _view(store: Store, state: SessionState, policy: Policy, budget: int) -> View:
    with store.windows.using(state.id, Window) as window:
        return window.view(store.database, state, budget, _LISTED_EVENTS * (policy.mode == "full"))


def _wanted(brief: Brief, view: View, history: History, now: datetime, in_hand: bool) -> Wanted:
    # Data handed in during the last rounds was meant for this exchange, whatever it says.
    rounds = last_rounds(view.events, max(brief.policy.min_recent_rounds, 1))
    opener = rounds[0].opener if rounds else None
    answers = [held.event.position for each in rounds for held in each.answer]
    return Wanted(
        now=now,
        half_life_days=brief.policy.half_life_days,
        tokens=brief.budget,
        session=brief.session,
        in_view_from=history.start,
        reported=[held.event.position for each in rounds for held in each.data if not in_hand],
        reported_from=opener.event.position if opener else 1,
        answered_at=max(answers, default=0),
        in_hand=in_hand,
        documents_only=brief.policy.mode == "stateless",
    )


def _reported_verbatim(recalled: Recalled, view: View) -> Recalled:
    """What was handed in for this exchange is part of it, and keeps its secrets as turns do."""
    if not any(is_masked(found.entry.text) for found in recalled.reported):
        return recalled
    texts = {held.event.id: held.text for held in view.events if held.event.type in DATA_TYPES}
    reported = [
        found._replace(entry=replace(found.entry, text=texts[found.entry.key], shown=None))
        if found.entry.key in texts and not found.entry.text.startswith(FAILED)
        else found
        for found in recalled.reported
    ]
    return replace(recalled, reported=reported)


def _said_by_user(
    events: list[HeldEvent], recalled: Recalled, masker: Masker, state: SessionState
) -> Iterator[Statement]:
    """The last two turns, masked for the language model, and those recalled that still hold."""
    if not state.length:  # the proxy has turns that no session has read
        turns = spoken((held.event.type, held.message) for held in events[-4 - QUESTION_REACH :])
        masker = masker.knowing([*answers(turns), *masker.values_in([t.text for t in turns])])
    for held in filter(is_user_turn, events[-4:]):
        yield Statement(masker.hide_text(held.text), held.event.source, held.event.at)
    for entry, *_ in recalled.found:
        if (entry.kind, entry.role) == ("turn", "user") and not recalled.snapshot.outdates(entry):
            yield Statement(entry.text, entry.source, entry.time)


def _is_quote(each: Shown) -> bool:
    return each.fact.key == NOTE and not each.always and each.dispute is None
