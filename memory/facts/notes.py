"""Lasting facts and preferences, kept as notes in the user's own words."""

from collections.abc import Callable, Iterator, Sequence
from hashlib import sha256

from contextmode.memory.facts.claims import NOTE, Fact
from contextmode.memory.facts.statements import Reading, Statement
from contextmode.memory.language.labels import LASTING, Span
from contextmode.memory.language.patterns import narrow
from contextmode.memory.language.secrets import holds_secret
from contextmode.memory.language.shapes import Place, clauses, overlaps, sentences, shape, speaks_of
from contextmode.retrieval.terms import fold, split_terms

_TO_ADD = 0.7
_TO_DENY_A_TASTE = 0.45
_TO_DENY = 0.7  # lower than for a field, since the subject must match a note too
_TO_ADD_BY_HEAD = 0.75
_TO_ADD_BY_BOTH = 0.5  # for the head, where the tagger finds a lasting fact there too
_NOTE_CHARS = 240
_SUBJECT_TERMS = 24
_SUBJECT_SHARE = 0.25  # of the terms of a note whose subject was not tagged

Chances = Callable[[Sequence[str]], list[float]]


def own_topic(text: str) -> str:
    """For a note that replaces nothing but a repeat of itself."""
    return sha256(" ".join(fold(text).split()).rstrip(".。!！").encode()).hexdigest()[:16]


def note_statements(reading: Reading, is_lasting: Chances | None) -> list[Statement]:
    """The tagger knows English and Chinese; the encoder's head reads the other languages."""
    if reading.labels.foreign:
        found = list(_by_head(reading, is_lasting)) if is_lasting else []
    else:
        spans = [s for s in reading.labels.spans if s.kind in LASTING and reading.is_own(s[:2])]
        found = [*_ended(reading, spans), *_by_tagger(reading, spans)]
    return [
        each
        for each in found
        if each.withdrawn
        or (len(str(each.value)) <= _NOTE_CHARS and not holds_secret(str(each.value)))
    ]


def _by_head(reading: Reading, is_lasting: Chances) -> Iterator[Statement]:
    text = reading.text
    places = [place for place in sentences(text) if reading.is_own(place)]
    chances = is_lasting([text[start : end + 1].strip() for start, end in places])
    told = [
        s for s in reading.labels.spans if s.kind in (*LASTING, "allergy") and s.stance == "stated"
    ]
    for place, chance in zip(places, chances, strict=True):
        agrees = any(overlaps(span[:2], place) for span in told)
        if chance >= (_TO_ADD_BY_BOTH if agrees else _TO_ADD_BY_HEAD) and not reading.is_asked(
            place
        ):
            note = text[slice(*place)].strip()
            yield Statement(NOTE, note, place, topic=own_topic(note), producer="head")


def _by_tagger(reading: Reading, spans: list[Span]) -> Iterator[Statement]:
    told = [s for s in spans if s.stance in ("stated", "guessed") and s.confidence >= _TO_ADD]
    # "My kettle leaks" shows that they own one, but as a note it would say that it leaks for good.
    told = [
        span for span in told if reading.speaks_of(span.kind) and not reading.is_asked(span[:2])
    ]
    for sentence in sentences(reading.text) if told else ():
        if own := [span for span in told if overlaps(span[:2], sentence)]:
            place = _telling_part(reading, sentence, own)
            note = reading.text[slice(*place)].strip()
            # A bare answer such as "a nurse" makes no sense without its question.
            if any(span.stance == "stated" for span in own) and reading.is_own(place):
                yield Statement(NOTE, note, place, topic=_topic(reading, note, own))


def _telling_part(reading: Reading, sentence: Place, own: list[Span]) -> Place:
    """Up to the last subject's clause, and after those with other details, which may change."""
    parts = clauses(reading.text, sentence) or [sentence]
    others = [s for s in reading.labels.spans if s.kind not in LASTING or s.stance == "denied"]
    before = [part for part in parts if part[1] <= own[0].start]
    skipped = (n for n, part in enumerate(before, 1) if any(overlaps(part, s[:2]) for s in others))
    first = parts[min(max(skipped, default=0), len(parts) - 1)]
    return first[0], max((end for start, end in parts if start < own[-1].end), default=first[1])


def _topic(reading: Reading, note: str, own: list[Span]) -> str:
    """`kind:subject:hash`. A change of taste takes an earlier note's topic, and so its place."""
    subject = " ".join([term for span in own for term in _subject(reading, span)][:_SUBJECT_TERMS])
    named = f"{own[0].kind}:{subject}:"
    if own[0].kind == "taste" and len(own) == 1:
        for fact in _users_notes(reading):
            if fact.topic.startswith(named) and _is_against(str(fact.value)) != _is_against(note):
                return fact.topic
    return named + own_topic(note)


def _ended(reading: Reading, spans: list[Span]) -> Iterator[Statement]:
    # A taste that is spoken against is over, whether or not a dislike takes its place.
    bars = {"taste": _TO_DENY_A_TASTE if _is_against(reading.text) else _TO_DENY}
    gone = (span for span in spans if reading.denies(span, bars.get(span.kind, _TO_DENY)))
    denied = [(span.kind, set(_subject(reading, span))) for span in gone]
    if not denied and not reading.ends("work"):
        return
    notes = _users_notes(reading)
    ended = [fact for fact in notes if any(_is_about(fact, *each) for each in denied)]
    jobs = [fact for fact in notes if fact.topic.startswith("work:")]
    if not denied and len(jobs) == 1:  # of several, nothing says which is over
        ended = jobs
    for fact in ended:
        yield Statement(NOTE, str(fact.value), withdrawn=True, topic=fact.topic)


def _is_about(note: Fact, kind: str, subject: set[str]) -> bool:
    """A note that only mentions the thing stays: "I play jazz in my car" outlasts the car."""
    terms = set(split_terms(str(note.value)))
    if not subject or not subject <= terms or speaks_of("allergy", str(note.value)):
        return False
    if kind == "taste" and note.topic.startswith("health:"):  # going off a thing cures nothing
        return False
    own = _subject_of(note)
    return not subject.isdisjoint(own) if own else len(subject) >= _SUBJECT_SHARE * len(terms)


def is_about_subject(note: Fact, text: str) -> bool:
    """Whether the text names what the tagger found the note to be about."""
    own = _subject_of(note)
    return bool(own) and own <= set(split_terms(text))


def _subject_of(note: Fact) -> set[str]:
    kind, _, rest = note.topic.partition(":")
    return set(rest.rpartition(":")[0].split()) if kind in LASTING else set()


def _users_notes(reading: Reading) -> list[Fact]:
    return [fact for fact in reading.held(NOTE) if fact.source == "user"]


def _subject(reading: Reading, span: Span) -> list[str]:
    return split_terms(reading.text[span.start : span.end])


def _is_against(text: str) -> bool:
    return shape("against").search(narrow(text)) is not None
