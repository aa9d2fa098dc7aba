"""Read a user's turns, one after another, into claims and secrets."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from contextmode.memory.facts.claims import Fact
from contextmode.memory.facts.notes import Chances, note_statements
from contextmode.memory.facts.standing import Judge, grouped, standings
from contextmode.memory.facts.statements import (
    GUESSED,
    STATED,
    Reading,
    Statement,
    field_statements,
)
from contextmode.memory.facts.utterances import Utterance
from contextmode.memory.language.dates import since
from contextmode.memory.language.labels import Labels, Said, Span
from contextmode.memory.language.patterns import narrow
from contextmode.memory.language.secrets import may_be_secret
from contextmode.memory.language.shapes import Place, sentences, set_apart, speaks_of
from contextmode.memory.language.tagger import tag_turn
from contextmode.memory.language.tagger_input import EARLIER_TURNS

_END_CHARS = 1500  # the middle of a longer turn is pasted matter, not the user's own words
_KNOWN_CLAIMS = 40  # of each key, the latest: enough to tell what a turn corrects
_UNSTORED = 2**62  # ids above any stored one keep new claims in order until they have their own
_JUST_SAID_TURNS = 2
_TO_HIDE = 0.7
_TO_HIDE_UNNAMED = 0.97
_UNDATED_KEYS = ("order_id", "request")

Tag = Callable[[Said, tuple[Said, ...]], Labels]


class TurnReader:
    def __init__(
        self,
        judge: Judge,
        is_lasting: Chances | None,
        stored: Callable[[str], list[Fact]],
        tag: Tag,
    ) -> None:
        """`stored` gives the user's claims on a key, and is asked only for those that matter."""
        self.claims: list[Fact] = []
        self.secrets: dict[str, set[str]] = {}  # by session
        self._judge = judge
        self._is_lasting = is_lasting
        self._tag = tag
        self._stored = stored
        self._known: dict[str, list[Fact]] = {}

    def tag_ahead(self, said: Sequence[Utterance], number: int) -> None:
        """Fill the cache of `tag` for this turn. Unlike `read`, it may run in any order."""
        if (turn := said[number]).is_users_own:
            self._tag(Said(True, _own_words(turn.text)), _context(_earlier(said, number)))

    def read(self, session: str, said: Sequence[Utterance], number: int) -> None:
        """Read `said[number]`, beside the turns before it."""
        turn, earlier = said[number], _earlier(said, number)
        if not turn.is_users_own:
            return self.read_for_secrets(session, said, number)
        text, labels = self._tagged(session, _own_words(turn.text), turn, earlier)
        recent = [each.key for each in earlier if each.is_users_own][-_JUST_SAID_TURNS:]
        reading = Reading(
            text,
            labels,
            question=next((e.text[-_END_CHARS:] for e in earlier[::-1] if not _by_user(e)), ""),
            held=partial(self._held, at=turn.at),
            just_said=lambda fact: fact.session == session and fact.event in recent,
            fields=self._judge.fields,
        )
        for each in [*field_statements(reading), *note_statements(reading, self._is_lasting)]:
            self.claims.append(claim := _claim(each, text, turn, session))
            self._claims_on(each.key).append(replace(claim, id=str(_UNSTORED + len(self.claims))))
        if text != turn.text:  # what gives no facts may still hold a secret
            self.read_for_secrets(session, said, number)

    def read_for_secrets(self, session: str, said: Sequence[Utterance], number: int) -> None:
        """Only where one is spoken of, which spares most of the assistant's turns."""
        turn, earlier = said[number], _earlier(said, number)
        if text := _sentences_about_secrets(turn.text):
            self._tagged(session, text, turn, earlier)
        elif len(turn.text) < _END_CHARS and speaks_of(
            "secret", *(e.text[-200:] for e in earlier[-2:])
        ):
            self._tagged(session, turn.text, turn, earlier)

    def _tagged(
        self, session: str, text: str, turn: Utterance, earlier: Sequence[Utterance]
    ) -> tuple[str, Labels]:
        context = _context(earlier)
        labels = self._tag(Said(_by_user(turn), text), context)
        for span in labels.spans:
            if span.kind == "secret" and _is_secret(span, text, context):
                self.secrets.setdefault(session, set()).add(text[span.start : span.end])
        return text, labels

    def _claims_on(self, key: str) -> list[Fact]:
        if key not in self._known:
            self._known[key] = self._stored(key)
        return self._known[key]

    def _held(self, key: str, at: datetime) -> list[Fact]:
        """As of the turn's own time, so that old chats can be imported after new ones."""
        groups = grouped(fact for fact in self._claims_on(key) if fact.at <= at).values()
        recent = [fact for group in groups for fact in group[-_KNOWN_CLAIMS:]]
        return [fact for each in standings(recent, self._judge, at) for fact in each.current]


def _is_secret(span: Span, text: str, earlier: Sequence[Said]) -> bool:
    """Out of any talk of secrets, a code is most likely a locker's or a meter's."""
    is_spoken_of = speaks_of("secret", text, *(said.text[-_END_CHARS:] for said in earlier))
    bar = _TO_HIDE if is_spoken_of else _TO_HIDE_UNNAMED
    return span.confidence >= bar and may_be_secret(narrow(text), span.start, span.end)


def without_pasted_text(turn: Utterance) -> Utterance:
    if not turn.is_users_own:
        return turn
    text = _own_words(turn.text)
    return turn._replace(text=_without(text, tag_turn(Said(True, text)).pasted))


def _without(text: str, places: list[Place]) -> str:
    kept, at = [], 0
    for start, end in sorted(places):
        kept.append(text[at:start])
        at = max(at, end)
    return "\n".join([*kept, text[at:]])


def _own_words(text: str) -> str:
    """Less what is set apart, and less the middle of a very long turn."""
    text = _without(text, set_apart(text))
    if len(text) <= 2 * _END_CHARS:
        return text
    # Whole sentences only, since a cut could drop a "not" or half of a number.
    head, tail = text[:_END_CHARS], text[-_END_CHARS:]
    last, second = sentences(head)[-1:] or [(0, 0)], sentences(tail)[1:2] or [(_END_CHARS, 0)]
    return f"{head[: last[0][0]]}\n{tail[second[0][0] :]}"


def _sentences_about_secrets(text: str) -> str:
    """Each with the next, up to a limit."""
    if not speaks_of("secret", text):
        return ""
    parts = [text[start : end + 1] for start, end in sentences(text)]
    found = {
        near for n, part in enumerate(parts) if speaks_of("secret", part) for near in (n, n + 1)
    }
    return "".join(parts[n] for n in sorted(found) if n < len(parts))[: 2 * _END_CHARS]


def _earlier(said: Sequence[Utterance], number: int) -> Sequence[Utterance]:
    return said[max(number - EARLIER_TURNS, 0) : number]


def _context(earlier: Sequence[Utterance]) -> tuple[Said, ...]:
    return tuple(Said(_by_user(each), each.text) for each in earlier)


def _by_user(turn: Utterance) -> bool:
    return turn.type == "user_input"


def _claim(statement: Statement, text: str, turn: Utterance, session: str) -> Fact:
    is_dated = not (statement.withdrawn or statement.negated or statement.key in _UNDATED_KEYS)
    return Fact(
        key=statement.key,
        value=statement.value,
        source="user",
        at=turn.at,
        recorded_at=datetime.now(UTC),
        topic=statement.topic,
        kind="retraction" if statement.withdrawn else "claim",
        confidence=GUESSED if statement.guessed else STATED,
        inferred=statement.guessed,
        negated=statement.negated,
        since=since(text, statement.place, turn.at) if is_dated else None,
        session=session,
        event=turn.key,
        produced_by=statement.producer,
    )
