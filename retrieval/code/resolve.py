"""Follow a name in one file to its definition, through imports and base classes."""

import posixpath
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from contextmode.retrieval.code.languages import GRAMMARS, PYTHON_SUFFIXES
from contextmode.retrieval.code.outline import Outline


class Symbol(NamedTuple):
    document: str
    name: str  # "" for the module itself


class Resolver:
    def __init__(self, outlines: Mapping[str, Outline]) -> None:
        self._outlines = outlines
        self.definitions = {
            Symbol(document, definition.name): definition
            for document, outline in outlines.items()
            for definition in outline.definitions
        }
        self.imports = {
            Symbol(document, entry.name): entry
            for document, outline in outlines.items()
            for entry in reversed(outline.imports)
        }
        # Python's modules and JavaScript's are apart: each key starts with whether it is Python.
        self._modules: dict[tuple[bool, str], str] = {}
        self._by_ending: defaultdict[tuple[bool, str], list[str]] = defaultdict(list)
        for document in sorted(outlines, key=lambda name: (name.endswith((".pyi", ".d.ts")), name)):
            path = module_path(document)
            self._modules.setdefault((_is_python(document), path), document)
            for ending in endings(path, "/"):
                self._by_ending[_is_python(document), ending].append(path)

    def resolve(self, user: Symbol, name: str) -> list[Symbol]:
        """The definitions along a dotted name that `user` uses: `Client.send` gives both."""
        root, *members = name.split(".")
        owner = Symbol(user.document, user.name.rpartition(".")[0])
        if root in ("self", "super"):
            scopes = [owner] if root == "self" else self._bases(owner, set())
            found = (self._path(scope, members, set()) for scope in scopes if owner.name)
            chain = next(filter(None, found), [])
        else:
            chain = self._path(Symbol(user.document, ""), [root, *members], set())
        # A CommonJS module that is used as a value stands for what it exports.
        if chain and not chain[-1].name and not members:
            chain += self._path(chain[-1], ["default"], set())
        return [symbol for symbol in chain if symbol.name]

    def _path(self, scope: Symbol, names: list[str], seen: set[Symbol]) -> list[Symbol]:
        chain = []
        for name in names:
            if not (found := self._member(scope, name, seen)):
                break
            chain.append(scope := found)
        return chain

    def _member(self, scope: Symbol, name: str, seen: set[Symbol]) -> Symbol | None:
        symbol = Symbol(scope.document, f"{scope.name}.{name}" if scope.name else name)
        if symbol in seen:  # imports and bases can run in circles
            return None
        entry = self.imports.get(symbol)
        definition = self.definitions.get(symbol)
        if definition and definition.kind == "test":  # describe("App") does not define App
            definition = None
        # A variable beside an import of the same name is the fallback for when that fails.
        if definition and not (entry and entry.module and definition.kind == "variable"):
            return symbol
        seen.add(symbol)
        if found := next(filter(None, self._elsewhere(scope, name, seen)), None):
            seen.remove(symbol)  # only dead ends are never tried again
        return found or (symbol if definition else None)

    def _elsewhere(self, scope: Symbol, name: str, seen: set[Symbol]) -> Iterator[Symbol | None]:
        document = scope.document
        if scope.name:
            yield from (self._member(base, name, seen) for base in self._bases(scope, seen))
        elif entry := self.imports.get(Symbol(document, name)):
            module = self._module(document, entry.module) if entry.module else scope
            if module:
                yield self._member(module, entry.original, seen) if entry.original else module
            if _is_python(document) and entry.original:  # a package need have no __init__.py
                dot = "" if entry.module.endswith(".") else "."
                yield self._module(document, entry.module + dot + entry.original)
            elif entry.original == "default":
                yield module
        else:
            for entry in self._outlines[document].imports:
                if entry.name == "*" and (module := self._module(document, entry.module)):
                    yield self._member(module, name, seen)
            if document.endswith("__init__.py"):
                yield self._module(document, f".{name}")

    def _bases(self, symbol: Symbol, seen: set[Symbol]) -> Iterator[Symbol]:
        for base in self.definitions[symbol].bases if symbol in self.definitions else ():
            chain = self._path(Symbol(symbol.document, ""), base.split("."), seen)
            yield from (found for found in chain[-1:] if found.name)

    def _module(self, importer: str, module: str) -> Symbol | None:
        is_python = _is_python(importer)
        if is_python:
            name = module.lstrip(".")
            dots = len(module) - len(name)
            path = ("./" + "../" * (dots - 1) if dots else "") + name.replace(".", "/")
        else:
            path = re.sub(r"(/index)?(\.[cm]?[jt]sx?)?$", "", module, count=1)
        if path.startswith("."):
            path = posixpath.normpath(posixpath.join(posixpath.dirname(importer), path))
        elif is_python or "/" in path:  # in JavaScript, a bare name is another package
            path = self._nearest(importer, re.sub(r"^[@~#]/?", "", path))
        else:
            return None
        document = self._modules.get((is_python, path))
        return Symbol(document, "") if document else None

    def _nearest(self, importer: str, ending: str) -> str:
        is_python = _is_python(importer)
        paths = self._by_ending.get((is_python, ending), [])
        if is_python:
            if ending.partition("/")[0] in sys.stdlib_module_names:
                return ""
            # An absolute import starts outside every package.
            roots = ((path, posixpath.normpath(path.removesuffix(ending))) for path in paths)
            paths = [path for path, root in roots if (True, root) not in self._modules]
            if not paths and (True, ".") in self._modules:  # ids are relative to the package
                return ending.partition("/")[2] or "."
        return max(
            paths, key=lambda path: len(posixpath.commonprefix([path, importer])), default=""
        )


def module_path(document: str) -> str:
    """Without the ending, and without the name of a file that stands for its folder."""
    stem, suffix = posixpath.splitext(document)
    path = stem.removesuffix(".d") if suffix.lower() in GRAMMARS else document
    folder_file = "__init__" if _is_python(document) else "index"
    return posixpath.normpath(
        posixpath.dirname(path) if posixpath.basename(path) == folder_file else path
    )


def endings(name: str, separator: str) -> Iterator[str]:
    """The whole name, then ever shorter: a.b.c, b.c, c."""
    parts = name.split(separator)
    return (separator.join(parts[at:]) for at in range(len(parts)))


def _is_python(document: str) -> bool:
    return document.lower().endswith(PYTHON_SUFFIXES)
