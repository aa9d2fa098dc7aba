"""Outline a source file with tree-sitter."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pkgutil import resolve_name

from tree_sitter import Language, Node, Parser

from contextmode.retrieval.code import javascript, python
from contextmode.retrieval.code.languages import GRAMMARS, PYTHON_SUFFIXES
from contextmode.retrieval.code.nodes import Found, descendants, text
from contextmode.retrieval.code.outline import STRING, Definition, Outline, digest_of, unique
from contextmode.retrieval.code.uses import uses

_MAX_SIGNATURE_CHARS = 400
_STRING_OR_COMMENT = re.compile(rf"({STRING})|\s(?:#|//) .*|/\*[\s\S]*?\*/")


def analyse(source: str, suffix: str) -> Outline:
    """Definitions in reading order, not yet placed in passages. Bad syntax loses only its part."""
    language = python if suffix in PYTHON_SUFFIXES else javascript
    data = source.encode(errors="replace")
    root = Parser(Language(resolve_name(GRAMMARS[suffix])())).parse(data).root_node
    file = _File(data, language.definition, language.CONTAINERS)
    imports = (entry for node in descendants(root) for entry in language.imports(node))
    return Outline(
        tuple(file.definitions(list(file.statements(root, False)), "")),
        unique(entry for entry in imports if entry.module or entry.name != entry.original),
    )


@dataclass(frozen=True)
class _File:
    data: bytes
    find: Callable[[Node, bool], Found | None]
    containers: frozenset[str]

    def statements(self, scope: Node, in_class: bool) -> Iterator[tuple[Node, Found]]:
        for node in scope.named_children:
            if node.type in self.containers:
                yield from self.statements(node, in_class)
            elif found := self.find(node, in_class):
                yield node, found

    def definitions(
        self, statements: list[tuple[Node, Found]], prefix: str
    ) -> Iterator[Definition]:
        for node, found in statements:
            body = found.body if found.has_members else None
            members = list(self.statements(body, True)) if body else []
            own = list(descendants(node, frozenset(member.id for member, _ in members)))
            yield Definition(
                name=prefix + found.name,
                kind=found.kind,
                signature=self._signature(found),
                lines=(_first_line(node), node.end_point[0] + 1 - text(node).endswith("\n")),
                uses=uses(own),
                bases=unique(filter(re.compile(r"[\w$.]+").fullmatch, map(text, found.bases))),
                digest=self._digest(node, members),
            )
            yield from self.definitions(members, f"{prefix}{found.name}.")

    def _signature(self, found: Found) -> str:
        node, body = found.node, found.body
        source = self.data[node.start_byte : body.start_byte if body else node.end_byte].decode()
        source = _STRING_OR_COMMENT.sub(r"\1", source if body else source.partition("\n")[0])
        source = re.sub(r"(?<=[(\[])\s+|,?\s+(?=[)\]])", "", " ".join(source.split()))
        return source.rstrip(":;{ ")[:_MAX_SIGNATURE_CHARS]

    def _digest(self, node: Node, members: list[tuple[Node, Found]]) -> str:
        inner = (edge for member, _ in members for edge in member.byte_range)
        edges = [node.start_byte, *inner, node.end_byte]
        own = b"".join(self.data[a:b] for a, b in zip(edges[::2], edges[1::2], strict=True))
        return digest_of(b"\n".join(line.rstrip() for line in own.splitlines() if line.strip()))


def _first_line(node: Node) -> int:
    """Comments and decorators directly above a definition belong to it."""
    while (above := node.prev_sibling) and above.type in ("comment", "decorator"):
        before = above.prev_sibling
        trails_code = before is not None and before.end_point[0] == above.start_point[0]
        if trails_code or above.end_point[0] < node.start_point[0] - 1:
            break
        node = above
    return node.start_point[0] + 1
