"""Why a text is not in the prompt. The nearest cause is given: the last hurdle that it fell at."""

from collections.abc import Iterator
from datetime import UTC, datetime

from contextmode.assembly.fit import OVER_BUDGET
from contextmode.context import Item, preview
from contextmode.doctor.case import Case
from contextmode.doctor.copies import Copies, Phrase
from contextmode.doctor.findings import Finding
from contextmode.doctor.whereabouts import EXPECT, elsewhere, never_stored, origin_of
from contextmode.memory.documents.finder import Sought
from contextmode.memory.documents.records import find_document, visible_scopes
from contextmode.memory.facts.claims import NOTE, Fact, claims_of
from contextmode.memory.facts.standing import standing_of
from contextmode.memory.recall.entries import Scope
from contextmode.memory.recall.query import Query
from contextmode.memory.storage.database import AnyRow

_AMPLE_TOKENS = 100_000
_AMPLE_PASSAGES = 200
_RANKS = 1000
_NEVER = datetime.max.replace(tzinfo=UTC)


def check_expectation(case: Case, text: str) -> Iterator[Finding]:
    text = case.store.masked(text)  # as it would have been stored
    phrase, tenant = Phrase(text), case.key.tenant
    copies = Copies(case.store.database, tenant, phrase)
    with case.store.database.reading() as connection:
        user = case.state.user
        shelves, subjects = visible_scopes(connection, tenant, case.policy.collections, user)
    reach = {scope.id: scope for scope in (case.state.scope, *shelves)}
    stored = [row for scope_id in reach for row in copies.entries_in(scope_id)]
    claims = [row for s in (case.state.scope, subjects) if s for row in copies.claims_in(s.id)]
    # The text may be a turn's wording of a fact: "I live in Leeds" for "city: Leeds".
    taken = copies.claims_from(case.state.scope.id, [row for row in stored if row.kind == "turn"])
    outdated = _outdated(case, claims or [c for c in taken if Phrase(str(c.value)).is_in(text)])
    if shown := _holding(case.context.items, phrase):
        if outdated and all("outdated" in item.reason for item in shown):
            yield outdated
        else:
            message = f"It is in the prompt, in the {shown[0].slot} slot ({shown[0].reason})."
            yield EXPECT.ok(message, "in_prompt")
        return
    yield (
        _left_out(case, phrase, stored)
        or outdated
        or _unranked(case, phrase, stored, reach)
        or _withheld(case, claims)
        or elsewhere(case, copies, list(reach))
        or never_stored(case, text, copies.complete)
    )


def _holding(items: list[Item], phrase: Phrase) -> list[Item]:
    """That the input has the text proves nothing, unless it is a stored turn, which has a time."""
    own = (item for item in items if item.kind != "others" and (item.kind != "input" or item.at))
    return [item for item in own if phrase.is_in(item.text)]


def _left_out(case: Case, phrase: Phrase, stored: list[AnyRow]) -> Finding | None:
    """It was offered to the prompt, which had to refuse it or cut it."""
    context = case.context
    more = f"Raise max_tokens or the policy's window (the budget is {context.budget:,})"
    holders = {(row.session, row.key) for row in stored}
    if case.state.summary and phrase.is_in(case.state.summary):
        holders.add((None, "summary"))
    for item in context.items:
        if "cut to fit" in item.reason and (item.session, item.id) in holders:
            message = f"The {_noun(item)} that holds it is in the prompt, but that part was cut."
            return EXPECT.problem("over_budget", message, f"{more}, or store it in smaller parts.")
    offered = _holding(context.omitted, phrase)
    if not offered:
        return None
    item = next((each for each in offered if each.reason.startswith(OVER_BUDGET)), offered[0])
    message = f"The {_noun(item)} that holds it was chosen and then left out ({item.reason})."
    if item.reason.startswith(OVER_BUDGET):
        fix = f"{more}, give the {item.slot} slot a larger share in `slots`, or pin it."
        return EXPECT.problem("over_budget", message, fix)
    if "no share" in item.reason:
        fix = f"Give the {item.slot} slot more than 0 in the policy's `slots`."
        return EXPECT.problem("slot_closed", message, fix)
    if "copy" in item.reason:
        fix = "Remove the document that holds the other version, or tell them apart by `filter`."
        return EXPECT.problem("left_out", message, fix)
    fix = "Record a result for each tool call, and pass the `task` that the result belongs to."
    return EXPECT.problem("left_out", message, fix)


def _noun(item: Item) -> str:
    return item.kind.replace("_", " ")


def _outdated(case: Case, claims: list[AnyRow]) -> Finding | None:
    """None if any of these claims still holds."""
    judge, now, finding = case.store.judge(case.key.tenant), datetime.now(UTC), None
    for row in reversed(claims):
        with case.store.database.reading() as connection:
            scope = case.state.scope._replace(id=row.scope_id)
            rivals = claims_of(connection, scope, row.subject, [row.key])
        rivals = [each for each in rivals if each.topic == row.topic]
        claim = next(each for each in rivals if each.id == str(row.id))
        standing = standing_of(rivals, judge, now)
        true = {(judge.normal(fact), fact.negated) for fact in standing.current + standing.denied}
        if (judge.normal(claim), claim.negated) in true:
            return None
        successors = [] if judge.spec(claim.key).many else standing.current
        finding = _no_longer_holds(claim, successors, now)
    return finding


def _no_longer_holds(claim: Fact, successors: list[Fact], now: datetime) -> Finding:
    why = "was withdrawn"
    if claim.expires_at and claim.expires_at <= now:
        why = f"expired on {claim.expires_at.date()}"
    elif successors:
        new = successors[-1]
        why = f"gave way to {preview(new.text)!r} ({new.source or 'resolved'}, {new.at.date()})"
    how = "facts.note()" if claim.key == NOTE else f"`contextmode facts resolve {claim.key} VALUE`"
    return EXPECT.problem(
        "outdated",
        f"The fact {preview(claim.text)!r} {why}, so prompts do not give it as true.",
        f"If it is right after all, state it again with {how}.",
    )


def _unranked(
    case: Case, phrase: Phrase, stored: list[AnyRow], reach: dict[int, Scope]
) -> Finding | None:
    """It is within the session's reach, and was never offered to the prompt."""
    if not stored:
        return None
    usable = [row for row in stored if not _barred(case, row, reach[row.scope_id])]
    if not usable:
        return _barred(case, stored[0], reach[stored[0].scope_id])
    ranks = _ranks(case, [reach[id] for id in {row.scope_id for row in usable}])
    row = min(usable, key=lambda row: ranks.get((row.session, row.kind, row.key), _RANKS + 1))
    scope, where = reach[row.scope_id], origin_of(row)
    if row.session == case.state.name and row.kind == "turn":
        if case.policy.mode == "full":
            return EXPECT.problem(
                "over_budget",
                f"It is in {where}, too far back for the budget, and recall did not choose it.",
                "Raise max_tokens or the policy's window, use adaptive mode, or pin it.",
            )
        where += " that has left the verbatim window"
    if case.context.degraded or row.seq > max(scope.indexed_seq, scope.rebuild_seq):
        return EXPECT.problem(
            "not_embedded",
            f"It is in {where}, but only keywords can find it for now, and those of the input "
            "did not.",
            "Put right any problem with the model or the index; otherwise wait, or call "
            "engine.settle().",
        )
    rank = ranks.get((row.session, row.kind, row.key))
    ranked = f"It is in {where}, and ranks {rank or f'below {_RANKS:,}'} for this input"
    if _with_ample_room(case, phrase):
        knob = "max_passages" if row.document else "max_tokens or the long_term share"
        message = f"{ranked}: relevant, but better matches take all the room."
        return EXPECT.problem("ranked_too_low", message, f"Raise {knob}, or ask more exactly.")
    fix = "If it must be there whatever the input, pin it: add(..., pinned=True), or a pinned fact."
    if row.document:
        fix = "Give its section a heading in the words that people ask in."
    return EXPECT.problem(
        "ranked_too_low",
        f"{ranked}, but is not relevant enough to it; a larger budget would not help.",
        f"{fix} Check that the application passes the user's question as the input.",
    )


def _barred(case: Case, row: AnyRow, scope: Scope) -> Finding | None:
    if row.document is None:
        return _stateless(origin_of(row)) if case.policy.mode == "stateless" else None
    with case.store.database.reading() as connection:
        document = find_document(connection, scope, row.document)
    now = datetime.now(UTC)
    if document and not (document.valid_from or now) <= now < (document.valid_until or _NEVER):
        return EXPECT.problem(
            "outdated",
            f"It is in {origin_of(row)}, which is not valid today.",
            "Add the document again with other valid_from and valid_until.",
        )
    return None


def _stateless(where: str) -> Finding:
    message = f"It is in {where}, but stateless mode uses no memory."
    return EXPECT.problem("stateless", message, "Give the policy another mode, such as adaptive.")


def _ranks(case: Case, scopes: list[Scope]) -> dict[tuple[str | None, str, str], int]:
    store, now = case.store, datetime.now(UTC)
    query = Query(case.question, store.encoder)
    ranks: dict[tuple[str | None, str, str], int] = {}
    for scope in scopes:
        if scope.id == case.state.scope.id:
            best = [found.entry for found in store.recaller.search(scope, query, now, _RANKS)]
        else:
            excerpts = store.finder.search([scope], query, Sought(None, now, _RANKS))
            best = [each.entries[0] for each in excerpts]
        ranks |= {(e.session, e.kind, e.key): rank for rank, e in enumerate(best, 1)}
    return ranks


def _with_ample_room(case: Case, phrase: Phrase) -> bool:
    """Whether it passes the gate. The history is kept short, or it might come in verbatim."""
    changes = {"mode": "summary", "overflow": "drop", "recent_rounds": 1, "slots": {}}
    roomy = case.policy.model_copy(update=changes | {"max_passages": _AMPLE_PASSAGES})
    context = case.retry(roomy, max_tokens=max(_AMPLE_TOKENS, 2 * case.context.budget))
    return bool(_holding(context.items, phrase))


def _withheld(case: Case, claims: list[AnyRow]) -> Finding | None:
    """Facts that hold, and are not searched like the rest."""
    for row in claims:
        if case.store.fields.spec(row.key).internal:
            return EXPECT.problem(
                "internal_field",
                f"It is a fact of the field {row.key!r}, which is kept out of prompts.",
                f"Remove `internal` from [fields.{row.key}], if the model may see it.",
            )
        if case.policy.mode == "stateless":
            return _stateless("a fact")
        if row.subject:
            return EXPECT.problem(
                "subject_not_named",
                f"It is a fact about {row.subject!r}, shown only if the input names that subject.",
                "Name the subject in the input, or store the fact for the user.",
            )
    return None
