"""The names that a definition uses, other than its own variables."""

import re
from collections.abc import Iterator, Sequence

from tree_sitter import Node

from contextmode.retrieval.code.nodes import field, text
from contextmode.retrieval.code.outline import unique

_NAMES = {"identifier", "type_identifier", "shorthand_property_identifier", "this", "super"}
_MEMBERS = {"attribute", "member_expression", "nested_type_identifier"}
_CALLS = {"call", "call_expression", "new_expression"}
_PARAMETERS = {"parameters", "lambda_parameters", "formal_parameters"}
_ASSIGNMENTS = {"assignment", "variable_declarator", "for_statement", "for_in_clause", "as_pattern"}
# The child of each that is a label, not a use.
_LABELS = {"attribute": "attribute"} | dict.fromkeys(
    ["keyword_argument", "function_definition", "class_definition", "nested_type_identifier"],
    "name",
)
_SELF = {"self": "self", "cls": "self", "this": "self"}
_DOTTED = re.compile(r"[\w$]+(?:\.[\w$]+)*")


def uses(nodes: Sequence[Node]) -> tuple[str, ...]:
    """From a definition's nodes in reading order. A variable stands for its class, where known."""
    variables = dict(pair for node in nodes for pair in _bindings(node)) | _SELF
    skipped: set[int] = set()
    names: list[str] = []
    for node in nodes:
        if label := field(node, _LABELS.get(node.type, "")):
            skipped.add(label.id)
        if node.type == "type" and node.children[0].type == "string":
            names += _DOTTED.findall(text(node))  # a forward reference
        elif node.id not in skipped and (node.type in _NAMES or node.type in _MEMBERS):
            root, dot, rest = _chain(node, skipped).partition(".")
            if root not in variables or dot:
                names.append(variables.get(root, root) + dot + rest)
    return unique(names)


def _chain(node: Node, skipped: set[int]) -> str:
    """`a.b.c` as one name; `A().b` is `A.b`."""
    parts = []
    while node.type in _MEMBERS and (owner := field(node, "object", "module")):
        parts.append(text(field(node, "attribute", "property", "name")))
        skipped.add(owner.id)
        node = owner
    root = text(node) if node.type in _NAMES else _class_made(node)
    return ".".join([root, *reversed(parts)])


def _bindings(node: Node) -> Iterator[tuple[str, str]]:
    """Local variables, each with the class that its annotation or constructor names, or ""."""
    if node.type in _PARAMETERS:
        for parameter in node.named_children:
            name = field(parameter, "name", "pattern", "left") or next(
                iter(parameter.named_children), parameter
            )
            yield text(name).lstrip("*."), _class_named(field(parameter, "type"))
    elif node.type in _ASSIGNMENTS:
        value = node.children[0] if node.type == "as_pattern" else field(node, "right", "value")
        kind = _class_named(field(node, "type")) or _class_made(value)
        if not text(field(value, "function")).startswith("require"):
            yield text(field(node, "left", "name", "alias")), kind


def _class_named(annotation: Node | None) -> str:
    names = _DOTTED.findall(text(annotation))
    return next((name for name in names if not name.endswith("Optional")), "")


def _class_made(node: Node | None) -> str:
    name = text(field(node, "function", "constructor")) if node and node.type in _CALLS else ""
    is_class = _DOTTED.fullmatch(name) and name.rpartition(".")[2].lstrip("_")[:1].isupper()
    return name if is_class or name == "super" else ""
