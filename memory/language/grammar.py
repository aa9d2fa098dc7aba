"""The language files and the application's fields, compiled into what extraction runs."""

from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache

from contextmode.memory.language.fields import Fields, shape_of
from contextmode.memory.language.patterns import Pattern, compiled, expand, literals, load


@dataclass(frozen=True, slots=True)
class FieldRules:
    """How one field is spoken of. en_fields.toml says what each part means."""

    key: str
    many: bool
    noun: Pattern
    cue: Pattern
    cue_after: Pattern
    ended: Pattern
    it_ended: Pattern
    piece: Pattern
    updates: Pattern
    asks: Pattern
    states: Pattern
    denies: Pattern
    answer: Pattern
    shape: Pattern
    telling: Pattern
    evident: Pattern
    kind: Pattern
    moves: Pattern


@dataclass(frozen=True, slots=True)
class Grammar:
    marks: dict[str, Pattern]
    fields: list[FieldRules]
    choices: dict[str, Pattern]
    lasting: dict[str, Pattern]  # by topic
    dates: list[tuple[Pattern, str]]


_LETTERS_AND_DIGITS = r"(?=.*[a-z]).*\d.*"  # unlike a year or a price, it is seldom anything else
_Parts = defaultdict[str, list[str]]


@lru_cache(maxsize=16)
def grammar(fields: Fields, languages: tuple[str, ...]) -> Grammar:
    choices = {
        key: literals(name for choice in spec.choices for name in (choice, *spec.choices[choice]))
        for key, spec in fields.items()
        if spec.choices
    }
    marks: _Parts = defaultdict(list)
    lasting: _Parts = defaultdict(list)
    parts: dict[str, _Parts] = {key: defaultdict(list) for key, _ in fields.items()}
    dates = []
    for language in languages:
        rules = load(language) | load(f"{language}_fields")
        words = load("words")["both"] | load("words")[language]
        words |= {key: choices.get(key, []) for key in ("membership", "contact_channel")}
        for name, source in rules["marks"].items():
            marks[name].append(expand(source, words))
        for topic, source in rules["lasting"].items():
            lasting[topic].append(rules["start"] + expand(source, words))
        dates += [(compiled([said]), meant) for said, meant in rules["dates"].items()]
        for key, spec in fields.items():
            table = rules.get(key, {})
            if key not in load("fields"):
                kind = "choices" if spec.choices else "pattern" if spec.pattern else "text"
                table = rules["declared"] | rules.get(f"declared_{kind}", {})
            named = words | {"cue": literals([key.replace("_", " "), *spec.cues])}
            for part, source in table.items():
                start = rules["start"] if part in ("states", "updates", "denies") else ""
                parts[key][part].append(start + expand(source, named))
    for key, spec in fields.items():
        own = parts[key]
        if spec.cues:
            own["cue"].append(literals(spec.cues))
        if spec.pattern:
            own["shape"] = [shape_of(spec.pattern)]
            own["telling" if spec.cues else "evident"].append(_LETTERS_AND_DIGITS)
        if spec.choices and key not in load("fields"):
            own["shape"] = [*own["shape"], choices[key]]
    for name in ("filler", "link"):  # runs of these, in any mix of languages
        marks[name] = [f"(?:{'|'.join(marks[name])}){{0,24}}+"]
    return Grammar(
        marks={name: compiled(patterns) for name, patterns in marks.items()},
        fields=[
            FieldRules(
                key,
                fields.spec(key).many,
                *(compiled(own[part]) for part in FieldRules.__slots__[2:]),
            )
            for key, own in parts.items()
            if own
        ],
        choices={key: compiled([pattern]) for key, pattern in choices.items()},
        lasting={topic: compiled(patterns) for topic, patterns in lasting.items()},
        dates=dates,
    )
