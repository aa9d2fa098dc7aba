"""From a question to the symbols that it names, what they use, and their tests."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches

from contextmode.retrieval.code.mentions import (
    WORD,
    Mention,
    is_distinctive,
    mentions,
    paths_in,
)
from contextmode.retrieval.code.outline import Outline, unique
from contextmode.retrieval.code.resolve import Resolver, Symbol, endings, module_path
from contextmode.retrieval.errors import InvalidInputError

MAX_TARGETS = 3
MAX_FILES = 5  # with the target's own
MAX_DEPENDENCIES = 20
MAX_DEPTH = 3
MAX_TESTS = 3

_TEST_FILE = re.compile(
    r"(^|/)(test_[^/]*|__tests__/.*|tests?/[^/]*|tests\.py)$|[._](test|spec)\.\w+$"
)
_SUGGESTIONS = 5


@dataclass(frozen=True, slots=True)
class Ref:
    document: str
    symbol: str
    signature: str
    lines: tuple[int, int]
    passages: tuple[int, ...]


class CodeMap:
    """Over the outlines of one collection, by document id. Never changed, so thread-safe."""

    def __init__(self, outlines: Mapping[str, Outline]) -> None:
        self._resolver = Resolver(dict(outlines))
        self._definitions = self._resolver.definitions
        self._named: defaultdict[str, list[Symbol]] = defaultdict(list)
        self._members: defaultdict[Symbol, list[Symbol]] = defaultdict(list)
        self._tests_using: defaultdict[str, list[Symbol]] = defaultdict(list)
        for symbol, definition in self._definitions.items():
            for ending in endings(symbol.name, ".") if definition.kind != "test" else ():
                self._named[ending].append(symbol)
            if "." in symbol.name:
                self._members[_owner(symbol)].append(symbol)
            if definition.kind == "test" or (
                _is_test(symbol) and _short(symbol).startswith("test")
            ):
                for name in self._names_used(symbol):
                    self._tests_using[name].append(symbol)

    def targets(self, question: str) -> list[Ref]:
        """The symbols that the text plainly names, best first."""
        paths, found = paths_in(question), list(mentions(question))
        words = {word.casefold() for mention in found for word in mention.name.split(".")}
        ranked = []
        for position, mention in enumerate(unique(found)):
            fits = {symbol: _fit(symbol, paths, words) for symbol in self._meant(mention, paths)}
            best = max(fits.values(), default=None)
            tied = [symbol for symbol, fit in fits.items() if fit == best]
            ranked += [
                (mention.strength == WORD, at, -mention.strength, position, symbol)
                for at, symbol in enumerate(tied)
            ]
        # An ordinary word counts only in a file that the question names, and if nothing else does.
        ranked = [entry for entry in ranked if not entry[0]] or ranked
        symbols = unique(entry[-1] for entry in sorted(ranked))
        # "send in Client" asks for the method; its class only says which.
        owners = {_owner(symbol) for symbol in symbols}
        return [self._ref(symbol) for symbol in symbols if symbol not in owners][:MAX_TARGETS]

    def focus(self, spec: str) -> Ref:
        path, _, name = (part.strip() for part in spec.replace("::", ":").rpartition(":"))
        named = self._named.get(name, [])
        found = [symbol for symbol in named if not path or _is_in(symbol, path)]
        found = [symbol for symbol in found if symbol.document == path] or found
        found = [symbol for symbol in found if symbol.name == name] or found
        if len(found) == 1:
            return self._ref(found[0])
        near = found or named
        near = near or [
            s for close in get_close_matches(name, self._named) for s in self._named[close]
        ]
        hint = ", ".join(":".join(symbol) for symbol in unique(near)[:_SUGGESTIONS])
        problem = "is ambiguous" if found else "names no definition"
        raise InvalidInputError(f"focus: {spec!r} {problem}; try {hint or 'the form path:symbol'}")

    def dependencies(self, ref: Ref) -> list[Ref]:
        """Direct uses first, those from other files before the rest; then what they use."""
        target = Symbol(ref.document, ref.symbol)
        own = [target, *self._members.get(target, [])]
        seen, files = {*own, _owner(target)}, {target.document}
        found: list[Symbol] = []
        level = own
        for _ in range(MAX_DEPTH):
            used = unique(symbol for user in level for symbol in self._used(user))
            level = []
            for symbol in sorted(used, key=lambda symbol: self._cost(symbol, target)):
                if symbol not in seen and len(files | {symbol.document}) <= MAX_FILES:
                    seen.add(symbol)
                    files.add(symbol.document)
                    level.append(symbol)
            found += level
            if len(found) >= MAX_DEPENDENCIES:
                break
        return [self._ref(symbol) for symbol in found[:MAX_DEPENDENCIES]]

    def tests(self, ref: Ref) -> list[Ref]:
        """Tests that use it: those named after it first, then the shortest."""
        target = Symbol(ref.document, ref.symbol)
        name = _short(target)
        ranked = []
        for test in self._tests_using.get(name, []):
            used, definition = set(self._used(test)), self._definitions[test]
            is_named = _squeezed(name) in _squeezed(test.name)
            # A fixture's class is unknown, so a method called on one counts if a name agrees.
            owner = _squeezed(_owner(target).name)
            agrees = owner and (is_named or owner in _squeezed(test.document + test.name))
            if target in used or (agrees and f".{name}" in definition.uses):
                size = definition.lines[1] - definition.lines[0]
                ranked.append((target not in used, not is_named, size, test))
        return [self._ref(entry[-1]) for entry in sorted(ranked)[:MAX_TESTS]]

    def _meant(self, mention: Mention, paths: list[str]) -> list[Symbol]:
        name = next((end for end in endings(mention.name, ".") if end in self._named), "")
        symbols = self._named.get(name, [])
        if qualifier := mention.name.removesuffix(name).rstrip(".") if name else "":
            return self._qualified(symbols, qualifier, name)
        if mention.strength == WORD:
            return [symbol for symbol in symbols if any(_is_in(symbol, path) for path in paths)]
        return symbols

    def _qualified(self, symbols: list[Symbol], qualifier: str, name: str) -> list[Symbol]:
        """The qualifier is a class that inherits the name, a module, or a variable."""
        last = qualifier.rpartition(".")[2]
        heirs = self._named.get(last, [])
        inherited = [
            s
            for heir in heirs
            for s in self._resolver.resolve(heir, f"{heir.name}.{name}")
            if s in symbols
        ]
        return (
            inherited
            or [s for s in symbols if _squeezed(last) == _squeezed(_owner(s).name)]
            or [s for s in symbols if _is_in(s, qualifier)]
            or [s for s in symbols if last in s.document.split("/") or is_distinctive(name)]
        )

    def _used(self, user: Symbol) -> Iterator[Symbol]:
        for name in self._definitions[user].uses:
            chain = self._resolver.resolve(user, name)
            yield from reversed(chain)
            # On an object of unknown class, a distinctive method with one definition is that one.
            last = name.rpartition(".")[2]
            if name.startswith((".", "self.")) and name != f"self.{last}" and is_distinctive(last):
                named = self._named.get(last, [])
                if len(named) == 1 and "." in named[0].name and not _is_test(named[0]):
                    yield named[0]

    def _names_used(self, test: Symbol) -> set[str]:
        names = set()
        for name in self._definitions[test].uses:
            names.update(parts := name.split("."))
            entry = self._resolver.imports.get(Symbol(test.document, parts[0]))
            if entry and entry.original != entry.name:  # imported under another name
                names.update(map(_short, self._resolver.resolve(test, name)))
        return names

    def _cost(self, symbol: Symbol, target: Symbol) -> tuple[bool, bool]:
        is_minor = self._definitions[symbol].kind in ("variable", "type")
        return symbol.document == target.document, is_minor

    def _ref(self, symbol: Symbol) -> Ref:
        definition = self._definitions[symbol]
        return Ref(*symbol, definition.signature, definition.lines, definition.passages)


def _fit(symbol: Symbol, paths: list[str], words: set[str]) -> tuple[bool, ...]:
    """Among symbols of one name, the one whose file, class or module the question also names."""
    module = module_path(symbol.document).rpartition("/")[2].casefold()
    return (
        any(_is_in(symbol, path) for path in paths),
        _owner(symbol).name.casefold() in words,
        not _is_test(symbol),
        module != symbol.name.casefold() and not words.isdisjoint([module, module.lstrip("_")]),
        "." not in symbol.name,
    )


def _is_in(symbol: Symbol, place: str) -> bool:
    """`place` is the end of a file's path, or a dotted module."""
    place = place.replace("\\", "/").removeprefix("./").lstrip("/")
    module = f"/{module_path(symbol.document)}"
    return f"/{symbol.document}".endswith(f"/{place}") or module.endswith(
        f"/{place.replace('.', '/')}"
    )


def _is_test(symbol: Symbol) -> bool:
    return _TEST_FILE.search(symbol.document) is not None


def _owner(symbol: Symbol) -> Symbol:
    return Symbol(symbol.document, symbol.name.rpartition(".")[0])


def _short(symbol: Symbol) -> str:
    return symbol.name.rpartition(".")[2]


def _squeezed(name: str) -> str:
    return name.replace("_", "").replace(" ", "").casefold()
