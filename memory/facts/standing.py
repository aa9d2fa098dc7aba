"""Work out what holds from the claims on one key. Pure: the same claims give the same answer."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

from contextmode.memory.facts.claims import NOTE, Fact
from contextmode.memory.facts.credibility import RANKS, Credibility, Rank
from contextmode.memory.language.fields import Fields, FieldSpec

# Sources copy each other, so each further one that agrees counts for this much of the last.
_CROWD_DISCOUNT = 0.3
_REPETITION = 0.5  # the share of doubt that is left after the user says it in one more session

_RULE, _RESOLUTION, _OWN_WORD, _BY_RANK = range(4)
_WHY = {
    _RULE: "a rule beats everything",
    _RESOLUTION: "it was resolved",
    _OWN_WORD: "on this field, the user's latest word decides",
}

Group = tuple[str, str, str]  # subject, key and topic: the claims that bear on one another
_Voice = tuple[str | None, bool]  # a source, stating or inferring
_RESOLVER: _Voice = (None, False)


class Judge(NamedTuple):
    fields: Fields
    credibility: Credibility

    def normal(self, fact: Fact) -> str:
        return self.fields.normal(fact.key, str(fact.value))

    def rank(self, fact: Fact) -> Rank:
        return "inference" if fact.inferred else self.credibility.rank(fact.source)

    def spec(self, key: str) -> FieldSpec:
        return _NOTE_SPEC if key == NOTE else self.fields.spec(key)


_NOTE_SPEC = FieldSpec.model_construct(authority="user")


@dataclass(frozen=True, slots=True)
class Dispute:
    winner: Fact
    losers: list[Fact]
    reason: str


@dataclass(frozen=True, slots=True)
class Standing:
    current: list[Fact] = field(default_factory=list)  # oldest first
    denied: list[Fact] = field(default_factory=list)  # what is known not to hold
    disputes: list[Dispute] = field(default_factory=list)
    latest: list[Fact] = field(default_factory=list)  # each source's own last word, right or wrong


def grouped(claims: Iterable[Fact]) -> dict[Group, list[Fact]]:
    groups = defaultdict(list)
    for claim in claims:
        groups[claim.subject, claim.key, claim.topic].append(claim)
    return groups


def standings(
    claims: Iterable[Fact], judge: Judge, now: datetime, as_of: datetime | None = None
) -> list[Standing]:
    """`as_of` reads the past, by when things were said."""
    said = (claim for claim in claims if as_of is None or claim.at <= as_of)
    return [standing_of(group, judge, as_of or now) for group in grouped(said).values()]


def standing_of(claims: Sequence[Fact], judge: Judge, now: datetime) -> Standing:
    """`claims` are of one group, in the order recorded, which breaks ties of time."""
    spec = judge.spec(claims[0].key)
    said, with_news = _last_words(sorted(claims, key=lambda claim: claim.at), spec, judge)
    said = [(normal, f) for normal, f in said if f.expires_at is None or f.expires_at > now]
    sides: defaultdict[tuple[str, bool], list[Fact]] = defaultdict(list)
    for normal, fact in said:
        sides[normal, fact.negated].append(fact)
    strength = {side: _strength(facts, spec, judge) for side, facts in sides.items()}
    # Of a value and its denial, only the stronger is still in the running.
    alive = [
        s for s in sides if (s[0], not s[1]) not in sides or strength[s] < strength[s[0], not s[1]]
    ]
    values = sorted((side for side in alive if not side[1]), key=strength.__getitem__)
    held, beaten = (values, []) if spec.many else (values[:1], values[1:])
    # A pin holds for the key through its updates, or for its own value among many.
    pins = {judge.normal(claim) if spec.many else None for claim in claims if claim.pinned}
    result = Standing(latest=[fact for _, fact in said if fact.kind == "claim"])
    for side in [*held, *(side for side in alive if side[1])]:
        winner = min(sides[side], key=lambda fact: _strength([fact], spec, judge))
        if pins & {side[0], None}:
            winner = replace(winner, pinned=True)
        (result.denied if side[1] else result.current).append(winner)
        rivals = [(side[0], not side[1]), *(beaten if side in held else ())]
        # A guess that lost is simply dropped, and so is what a resolution overruled.
        losers = [
            f for r in rivals for f in sides.get(r, ()) if f.kind == "claim" and not f.inferred
        ]
        if winner.kind == "resolution":
            losers = [fact for fact in losers if (fact.source, False) in with_news]
        if losers:
            result.disputes.append(Dispute(winner, losers, _why(winner, losers[0], spec, judge)))
    result.current.sort(key=lambda fact: (fact.at, int(fact.id)))
    return result


def verdicts_on(last_words: Iterable[Fact], resolution: Fact, judge: Judge) -> dict[str, bool]:
    """Who was right. A denial of something else, or another of many values, is not judged."""
    many, verdicts = judge.spec(resolution.key).many, {}
    for fact in last_words:
        same = judge.normal(fact) == judge.normal(resolution)
        if fact.topic == resolution.topic and (same or not (fact.negated or many)):
            verdicts[str(fact.source)] = same != fact.negated
    return verdicts


def _last_words(
    claims: Sequence[Fact], spec: FieldSpec, judge: Judge
) -> tuple[list[tuple[str, Fact]], set[_Voice]]:
    """Replay the claims: a source's later one replaces its own earlier one.

    Also returns the voices that have said something new since the last resolution.
    """
    voices: defaultdict[_Voice, dict[str, Fact]] = defaultdict(dict)
    sessions: defaultdict[tuple[_Voice, str], set[str | None]] = defaultdict(set)
    with_news: set[_Voice] = set()
    for claim in claims:
        normal, voice = judge.normal(claim), (claim.source, claim.inferred)
        authority = claim.source is not None and judge.rank(claim) == spec.authority
        if claim.kind == "retraction":
            for (source, inferred), words in voices.items():
                if claim.source in (None, source) or (authority and (inferred or source is None)):
                    for value in list(words) if claim.value is None else [normal]:
                        words.pop(value, None)
            continue
        words = voices[voice]
        if normal not in words or words[normal].negated != claim.negated:
            sessions.pop((voice, normal), None)
            with_news.add(voice)
            if authority:  # its news ends a resolution
                for value in [normal] if spec.many else list(voices[_RESOLVER]):
                    voices[_RESOLVER].pop(value, None)
        if claim.kind == "resolution":
            with_news.clear()
        if not (spec.many or claim.negated):
            words = voices[voice] = {value: fact for value, fact in words.items() if fact.negated}
            if not claim.inferred:  # or an earlier guess would return when this value goes
                voices.pop((claim.source, True), None)
        sessions[voice, normal].add(claim.session)
        if (repeats := len(sessions[voice, normal]) - 1) and judge.rank(claim) == "user":
            claim = replace(claim, confidence=1 - (1 - claim.confidence) * _REPETITION**repeats)
        words[normal] = claim
    return [pair for words in voices.values() for pair in words.items()], with_news


def _tier(fact: Fact, spec: FieldSpec, judge: Judge) -> tuple[int, int]:
    """Lower is stronger."""
    rank = judge.rank(fact)
    if fact.kind == "resolution":
        return _RESOLUTION, 0
    if rank == "rule":
        return _RULE, 0
    own_word = rank == spec.authority == "user" and not fact.subject
    return (_OWN_WORD, 0) if own_word else (_BY_RANK, RANKS.index(rank))


def _strength(
    facts: Sequence[Fact], spec: FieldSpec, judge: Judge
) -> tuple[tuple[int, int], float, float, int]:
    """Of one side; lower is stronger. Records count only within a rank, and then recency."""
    tiers = [_tier(fact, spec, judge) for fact in facts]
    tier = min(tiers)
    peers = [fact for fact, its_tier in zip(facts, tiers, strict=True) if its_tier == tier]
    weights = sorted(_weights(peers, judge), reverse=True) if tier[0] == _BY_RANK else []
    support = sum(weight * _CROWD_DISCOUNT**place for place, weight in enumerate(weights))
    newest = max(peers, key=lambda fact: (fact.at, int(fact.id)))
    return tier, -round(support, 9), -newest.at.timestamp(), -int(newest.id)


def _weights(facts: Sequence[Fact], judge: Judge) -> Iterator[float]:
    for fact in facts:
        reliability = judge.credibility.reliability(fact.source, fact.key)
        yield fact.confidence * (reliability / (1 - reliability)) ** 2


def _why(winner: Fact, loser: Fact, spec: FieldSpec, judge: Judge) -> str:
    tier, other = _tier(winner, spec, judge), _tier(loser, spec, judge)
    if tier != other:
        return _WHY.get(tier[0]) or f"{judge.rank(winner)} outranks {judge.rank(loser)}"
    ours, theirs = _weights([winner, loser], judge)
    if tier[0] == _BY_RANK and ours > theirs:
        return f"{winner.source} has the better record, or is surer"
    return "of equal sources, more agree or it is the newer"
