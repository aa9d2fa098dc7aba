"""Vary the examples, so that the tagger learns their wording and not their values."""

import re
import string
from collections import defaultdict
from dataclasses import replace

_VALUE = re.compile(r"(\{[-~]?([a-z]+)\??:)([^{}]+)\}")
_SWAPPED = ("name", "city", "address", "allergy", "email", "membership", "secret", "code", "order")
_SCRAMBLED = ("phone", "order", "code", "secret")
_CODES = ("order", "code")
_KIND = re.compile(r"\{[-~]?([a-z]+)")
_ENDING = re.compile(r"\{-[a-z]+\}")


class Variations:
    def __init__(self, examples, random):
        self._random = random
        self._values = defaultdict(list)
        self._asides = defaultdict(list)  # lines of one turn, which can stand beside another
        self._openings = defaultdict(list)  # conversations that leave no question open
        for example in examples:
            line = example.line
            for _, kind, value in _VALUE.findall(line):
                self._values[_class_of(kind, value)].append(value)
            if line.startswith("u: ") and " | " not in line and _can_join(line):
                self._asides[example.language].append(line[3:])
            if not re.search("[?？吗]", line.rpartition(" | ")[2]) and len(line) < 300:
                self._openings[example.language].append(line)
        self._values = {key: sorted(set(values)) for key, values in self._values.items()}

    def of(self, example):
        """A varied copy, and how many of its first turns are only there as context."""
        line, chance, added = example.line, self._random.random, 0
        if chance() < 0.65:
            line = self._with_other_values(line)
        if chance() < 0.12:
            line = self._with_secrets_masked(line)
        if chance() < 0.25 and _can_join(line):
            line = self._with_an_aside(line, example.language)
        if chance() < 0.15:
            line = line.lower()
        if chance() < 0.1:
            line = re.sub(r"[,.!?](?= |$)|。$", "", line).replace("，", " ")
        if chance() < 0.3 and example.language != "mixed":
            opening = self._random.choice(self._openings[example.language])
            line, added = f"{opening} | {line}", opening.count(" | ") + 1
        varied = replace(example, line=line)
        try:
            varied.turns()
        except ValueError:  # nothing was left of a turn such as "?"
            return example, 0
        return varied, added

    def _with_other_values(self, line):
        """A value is swapped wherever the line repeats it, so that an echo stays one."""
        swaps = {}
        for _, kind, value in _VALUE.findall(line):
            if len(value) > 1:
                # In a turn by itself, only the wording tells an order number from another code.
                if kind in _CODES and " | " not in line and "?:" not in line and _is_code(value):
                    kind = self._random.choice([kind, *_CODES])
                swaps.setdefault(value, self._other(kind, value))
        if not swaps:
            return line
        values = "|".join(map(re.escape, sorted(swaps, key=len, reverse=True)))
        pattern = rf"\{{[-~]?[a-z]+\??[:}}]|(?<![A-Za-z\d])(?:{values})(?![A-Za-z\d])"
        return re.sub(pattern, lambda found: swaps.get(found[0], found[0]), line)

    def _other(self, kind, value):
        choice, alike = self._random.choice, self._values.get(_class_of(kind, value), [value])
        if kind in _SWAPPED and (kind != "secret" or not re.search(r"\d", value)):
            value = choice(alike)
        if kind == "name":  # one person's first name with another's last
            other = choice(alike)
            value = (
                " ".join([*value.split()[:1], *other.split()[1:]])
                if value.isascii()
                else value[0] + other[1:]
            )
        if kind in _SCRAMBLED and re.search(r"\d", value):
            kept = 2 * (kind == "phone" and self._random.random() < 0.7)
            value = value[:kept] + re.sub(r"\d", lambda _: choice(string.digits), value[kept:])
            value = re.sub("[A-Z]", lambda _: choice(string.ascii_uppercase), value)
        return value

    def _with_secrets_masked(self, line):
        """As the tagger meets those that their shape gave away."""
        return _VALUE.sub(lambda found: "[secret]" if found[2] == "secret" else found[0], line)

    def _with_an_aside(self, line, language):
        earlier, bar, last = line.rpartition(" | ")
        aside = self._random.choice(self._asides[language])
        if not last.startswith("u: ") or set(_KIND.findall(line)) & set(_KIND.findall(aside)):
            return line
        parts = [last[3:], aside]
        self._random.shuffle(parts)
        is_closed = _ENDING.sub("", parts[0]).rstrip().endswith(tuple(".!?。！？"))
        joint = " " if is_closed else "。" if language == "zh" else ". "
        return f"{earlier}{bar}u: {joint.join(parts)}"


def _can_join(line):
    """Other words beside a bare answer or a pasted text would change its labels."""
    return "?:" not in line and "<<" not in line


def _is_code(value):
    return len(value) > 5 and re.fullmatch(r"[\w-]*\d[\w-]*", value, re.ASCII)


def _class_of(kind, value):
    """Values that can stand for one another: of one kind and script, and alike in form."""
    is_chinese = re.search("[\u4e00-\u9fff]", value) is not None
    form = bool(re.search(r"\d", value)), " " in value
    if kind == "code":  # a username must not become a postcode
        form += value.isdigit(), value.islower(), min(len(value), 6)
    return kind, is_chinese, value.isascii(), form
