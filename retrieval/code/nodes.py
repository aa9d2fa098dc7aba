"""What the Python and JavaScript readers share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tree_sitter import Node


@dataclass(frozen=True, slots=True)
class Found:
    """A statement that defines something."""

    name: str
    kind: str
    # Where its signature starts and ends; no body means that its first line will do.
    node: Node
    body: Node | None
    bases: Sequence[Node] = ()
    has_members: bool = False


def text(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def field(node: Node | None, *names: str) -> Node | None:
    """The first of the named children that the node has."""
    return next(filter(None, map(node.child_by_field_name, names)), None) if node else None


def descendants(node: Node, skipped: frozenset[int] = frozenset()) -> Iterator[Node]:
    """In reading order, and without recursion, since long expressions nest deeply."""
    stack = [node]
    while stack:
        if (node := stack.pop()).id not in skipped:
            yield node
            stack += reversed(node.named_children)
