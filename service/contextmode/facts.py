"""Claims about users and subjects: `engine.facts`."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple, TypedDict, Unpack

from sqlalchemy import Connection

from contextmode.context import Conflict, conflict_of
from contextmode.errors import NotFoundError
from contextmode.memory.facts import claims as stored
from contextmode.memory.facts import mirror
from contextmode.memory.facts.claims import NOTE, Fact
from contextmode.memory.facts.credibility import record_verdicts
from contextmode.memory.facts.notes import own_topic
from contextmode.memory.facts.reextraction import Reextracted
from contextmode.memory.facts.requests import (
    About,
    ConflictFilter,
    FactKey,
    NewClaim,
    Pinning,
    Reextraction,
    Resolution,
    Retraction,
    Sync,
)
from contextmode.memory.facts.standing import Judge, Standing, standings, verdicts_on
from contextmode.memory.recall.entries import Scope, ensure_scope, find_scope
from contextmode.memory.store import Store

When = datetime | str | None


class Whose(TypedDict, total=False):
    """One of the two."""

    user: str | None
    subject: str | None


class ClaimOptions(Whose, total=False):
    source: str | None
    inferred: bool
    confidence: float | None
    pinned: bool
    at: When
    expires_at: When
    half_life_days: float | None
    session: str | None
    event: str | None


@dataclass(frozen=True, slots=True)
class Profile:
    facts: list[Fact]
    values: dict[str, list[Any]]
    denied: list[Fact]  # known not to hold, such as "not sms"


class _Record(NamedTuple):
    """One owner's claims, inside a transaction."""

    connection: Connection
    scope: Scope
    judge: Judge
    claims: list[Fact]

    def add(self, *new: Fact) -> list[Fact]:
        return stored.add_claims(self.connection, self.scope, new, self.judge.fields)

    def after_all(self, new: Fact, about: About) -> Fact:
        """With no time given it takes effect, even on a claim that was dated ahead."""
        return (
            new
            if about.at
            else replace(new, at=max([new.at, *(claim.at for claim in self.claims)]))
        )

    def standings(self, at: datetime | None = None) -> list[Standing]:
        return standings(self.claims, self.judge, datetime.now(UTC), at)


class Facts:
    def __init__(self, store: Store, tenant: str) -> None:
        self._store = store
        self._tenant = tenant

    def add(
        self, key: str, value: Any, *, negated: bool = False, **options: Unpack[ClaimOptions]
    ) -> Fact:
        """Record a claim. Whether it becomes the current value depends on its source."""
        new = NewClaim.of(key=key, value=value, negated=negated, **options)
        # What a model has inferred, as over MCP, comes from a conversation.
        if new.inferred or self._store.masker.removes:
            new = new.through(partial(self._store.masker.hide, key=new.key), "value")
        self._store.fields.check(new.key, str(new.value))
        with self._writing(new, []) as record:
            source = new.source or ("user" if new.user else "document")
            inferred = new.inferred or record.judge.credibility.rank(source) == "inference"
            confidence = (0.5 if inferred else 0.9) if new.confidence is None else new.confidence
            given = new.model_dump(
                include={"pinned", "negated", "expires_at", "half_life_days", "session", "event"}
            )
            return record.add(
                _claim(
                    new,
                    new.key,
                    new.value,
                    source,
                    confidence=confidence,
                    inferred=inferred,
                    **given,
                )
            )[0]

    def note(self, text: str, **options: Unpack[ClaimOptions]) -> Fact:
        """Record a statement as free text, under the key `note`."""
        return self.add(NOTE, text, **options)

    def get(self, key: str, *, at: When = None, **whose: Unpack[Whose]) -> Fact | None:
        """The winning claim, as of `at`; of a key with many values, the newest."""
        asked = FactKey.of(key=key, at=at, **whose)
        current = [fact for each in self._standings(asked, [asked.key]) for fact in each.current]
        return max(reversed(current), key=lambda fact: fact.at, default=None)

    def history(self, key: str | None = None, **whose: Unpack[Whose]) -> list[Fact]:
        """Every claim, retraction and resolution, in the order said."""
        asked = About.of(**whose) if key is None else FactKey.of(key=key, **whose)
        return sorted(self._claims(asked, None if key is None else [key]), key=lambda fact: fact.at)

    def resolve(self, key: str, value: Any, *, at: When = None, **whose: Unpack[Whose]) -> Fact:
        """Settle a fact on any value, claimed or not, and learn which sources were right."""
        asked = Resolution.of(key=key, value=value, at=at, **whose)
        asked = asked.through(self._store.masked, "value")
        self._store.fields.check(asked.key, str(asked.value))
        with self._writing(asked, [asked.key]) as record:
            resolution = _claim(asked, asked.key, asked.value, None, kind="resolution")
            said = (fact for each in record.standings(asked.at) for fact in each.latest)
            right = verdicts_on(said, resolution, record.judge)
            record_verdicts(record.connection, record.scope, resolution.subject, asked.key, right)
            (resolution,) = record.add(record.after_all(resolution, asked))
        self._store.reputations.changed(self._tenant)
        return resolution

    def pin(
        self, key: str, value: Any = None, *, pinned: bool = True, **whose: Unpack[Whose]
    ) -> None:
        """Keep a fact in every prompt, through its updates. `value` picks one of many."""
        asked = Pinning.of(key=key, value=value, pinned=pinned, **whose)
        with self._writing(asked, [asked.key]) as record:
            chosen = _held(record, asked.key, asked.value)
            if (
                not asked.pinned
            ):  # a pin is inherited from earlier claims, so it is taken off those too
                many, normal = record.judge.spec(asked.key).many, record.judge.normal
                targets = {(fact.topic, many and normal(fact)) for fact in chosen}
                chosen = [f for f in record.claims if (f.topic, many and normal(f)) in targets]
            stored.set_pinned(record.connection, record.scope, chosen, asked.pinned)

    def retract(
        self,
        key: str,
        value: Any = None,
        *,
        source: str | None = None,
        at: When = None,
        **whose: Unpack[Whose],
    ) -> None:
        """Take back one value or all, for one source or all. The history keeps them."""
        asked = Retraction.of(key=key, value=value, source=source, at=at, **whose)
        with self._writing(asked, [asked.key]) as record:
            held = _held(record, asked.key, asked.value, asked.source, winning=False)
            retraction = _claim(asked, asked.key, asked.value, asked.source, kind="retraction")
            retraction = record.after_all(retraction, asked)
            record.add(
                *(replace(retraction, topic=topic) for topic in {fact.topic for fact in held})
            )

    def sync(
        self,
        user: str,
        values: Mapping[str, Any],
        *,
        source: str = "crm",
        by_user: bool | Collection[str] = False,
        at: When = None,
    ) -> list[Fact]:
        """Mirror a source's whole record, all or nothing, and return the changes.

        `by_user` names the keys, or all, whose changes the customer made there themselves.
        """
        asked = Sync.of(user=user, values=values, source=source, by_user=by_user, at=at)
        asked = asked.through(self._store.masked, "values")
        with self._writing(asked, None) as record:
            moment = mirror.check_order(record.connection, record.scope, asked)
            last_words = (fact for each in record.standings() for fact in each.latest)
            return record.add(*mirror.changes(asked, moment, last_words, record.judge))

    def extract_again(self, *, user: str | None = None) -> Reextracted:
        """Replace what was extracted from one user's turns, or everyone's, by a new reading.

        All that a call, a person or the language model decided is kept.
        """
        done = self._store.reextractor.extract_again(self._tenant, Reextraction.of(user=user).user)
        self._store.workers.wake()
        return done

    def profile(self, *, at: When = None, **whose: Unpack[Whose]) -> Profile:
        """All that holds of a user or a subject, as of `at`."""
        return profile_of(self._standings(About.of(at=at, **whose), None))

    def conflicts(
        self, *, key: str | None = None, limit: int = 100, **whose: Unpack[Whose]
    ) -> list[Conflict]:
        """Disagreements that no resolution has settled; with no owner, anyone's."""
        asked = ConflictFilter.of(key=key, limit=limit, **whose)
        judge, found = self._store.judge(self._tenant), []
        with self._store.database.reading() as connection:
            for user, claims in stored.contested(
                connection, self._tenant, asked.user, asked.subject, asked.key
            ):
                disputes = (
                    d for each in standings(claims, judge, datetime.now(UTC)) for d in each.disputes
                )
                found += [conflict_of(dispute, judge.rank, user) for dispute in disputes]
                if len(found) >= asked.limit:
                    break
        return found[: asked.limit]

    def _claims(self, about: About, keys: list[str] | None) -> list[Fact]:
        with self._store.database.reading() as connection:
            scope = find_scope(connection, self._tenant, *about.scope_name)
            return stored.claims_of(connection, scope, about.subject or "", keys) if scope else []

    def _standings(self, about: About, keys: list[str] | None) -> list[Standing]:
        return standings(
            self._claims(about, keys), self._store.judge(self._tenant), datetime.now(UTC), about.at
        )

    @contextmanager
    def _writing(self, about: About, keys: list[str] | None) -> Iterator[_Record]:
        judge = self._store.judge(self._tenant)
        with self._store.database.writing() as connection:
            scope = ensure_scope(connection, self._tenant, *about.scope_name)
            claims = (
                [] if keys == [] else stored.claims_of(connection, scope, about.subject or "", keys)
            )
            yield _Record(connection, scope, judge, claims)
        self._store.workers.wake()


def profile_of(found: list[Standing]) -> Profile:
    facts = [fact for each in found for fact in each.current if not fact.is_passing]
    values: dict[str, list[Any]] = {}
    for fact in facts:
        values.setdefault(fact.key, []).append(fact.value)
    return Profile(facts, values, [fact for each in found for fact in each.denied])


def _claim(about: About, key: str, value: Any, source: str | None, **fields: Any) -> Fact:
    now = datetime.now(UTC)
    fields.setdefault("topic", own_topic(str(value)) if key == NOTE else "")
    return Fact(key, value, source, about.at or now, now, subject=about.subject or "", **fields)


def _held(
    record: _Record, key: str, value: Any, source: str | None = None, winning: bool = True
) -> list[Fact]:
    """The facts that a call refers to. With `winning` off, also claims that lost."""
    normal = None if value is None else record.judge.fields.normal(key, str(value))
    facts = [
        fact
        for each in record.standings()
        for fact in (*each.current, *each.denied, *(() if winning else each.latest))
        if normal in (None, record.judge.normal(fact)) and source in (None, fact.source)
    ]
    if not facts:
        raise NotFoundError(
            f"key: no fact {key!r}"
            + ("" if value is None else f" with the value {value!r:.60}")
            + " is held"
        )
    return facts
