"""Read when something became true: "I moved two weeks ago"."""

from datetime import UTC, datetime

from contextmode.memory.language.numerals import with_digits
from contextmode.memory.language.patterns import compiled, load, narrow
from contextmode.memory.language.shapes import Place, clauses, overlaps, sentences, shape


def since(text: str, value: Place, now: datetime) -> datetime | None:
    """The past time that the value's clause names, or that the clause before it consists of."""
    text, when = narrow(text), shape("when")
    if not when.search(text):
        return None
    sentence = next((each for each in sentences(text) if overlaps(each, value)), value)
    *_, before, own = (
        "",
        "",
        *(text[a:b].strip() for a, b in clauses(text, sentence) if a < value[1]),
    )
    found = when.search(own) or when.fullmatch(before)
    if found is None:
        return None
    import dateparser

    phrase = with_digits(found[found.lastindex or 0].lower())
    for said, meant in load("shapes")["dates"].items():
        phrase = compiled([said]).sub(meant, phrase)
    base = now.replace(tzinfo=None)
    first = {"PREFER_DAY_OF_MONTH": "first", "PREFER_MONTH_OF_YEAR": "first"}
    settings = {"RELATIVE_BASE": base, "PREFER_DATES_FROM": "past", "TIMEZONE": "UTC", **first}
    date: datetime | None = dateparser.parse(phrase, languages=["en", "zh"], settings=settings)
    return date.replace(tzinfo=now.tzinfo or UTC) if date and date <= base else None
