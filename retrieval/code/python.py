"""Python's definitions and imports, from its syntax tree."""

from collections.abc import Iterator

from tree_sitter import Node

from contextmode.retrieval.code.nodes import Found, field, text
from contextmode.retrieval.code.outline import Import

# Statements whose definitions belong to the scope around them.
CONTAINERS = frozenset(
    "block if_statement elif_clause else_clause try_statement except_clause finally_clause "
    "with_statement ERROR".split()
)


def definition(statement: Node, in_class: bool) -> Found | None:
    node = field(statement, "definition") or statement
    name, body = text(field(node, "name")), field(node, "body")
    if node.type == "function_definition":
        return Found(name, "function", node, body)
    if node.type == "class_definition":
        listed = field(node, "superclasses")
        bases = [field(base, "value") or base for base in listed.named_children] if listed else []
        return Found(name, "class", node, body, bases, has_members=True)
    if node.type == "type_alias_statement":
        return Found(text(field(node, "left")).partition("[")[0], "type", node, None)
    if node.type == "expression_statement" and node.children[0].type == "assignment":
        name = text(field(node.children[0], "left"))
        if name.isidentifier() and not in_class and name != "__all__":
            return Found(name, "variable", node, None)
    return None


def imports(node: Node) -> Iterator[Import]:
    if node.type not in ("import_statement", "import_from_statement"):
        return
    module = text(field(node, "module_name"))
    if node.children[-1].type == "wildcard_import":
        yield Import("*", module, "")
    for child in node.children_by_field_name("name"):
        original, alias = text(field(child, "name") or child), text(field(child, "alias"))
        if module:
            yield Import(alias or original, module, original)
        else:
            top = original.partition(".")[0]
            yield Import(alias, original, "") if alias else Import(top, top, "")
