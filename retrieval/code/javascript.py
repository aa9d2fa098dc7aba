"""The definitions and imports of JavaScript and TypeScript, from their syntax trees."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from contextmode.retrieval.code.nodes import Found, descendants, field, text
from contextmode.retrieval.code.outline import Import

CONTAINERS = frozenset(["ambient_declaration", "ERROR"])

_KINDS = {
    **dict.fromkeys(
        "function_declaration generator_function_declaration function_signature arrow_function "
        "function_expression generator_function method_definition method_signature "
        "abstract_method_signature".split(),
        "function",
    ),
    **dict.fromkeys(
        "class_declaration abstract_class_declaration class internal_module".split(), "class"
    ),
    **dict.fromkeys(
        "interface_declaration type_alias_declaration enum_declaration".split(), "type"
    ),
}
_BINDINGS = (
    "variable_declarator",
    "assignment_expression",
    "field_definition",
    "public_field_definition",
)
_WRAPPERS = ("expression_statement", "lexical_declaration", "variable_declaration")
_TEST = re.compile(r"(describe|it|test)(\.(only|skip|each|concurrent)\b.*)?", re.DOTALL)
_EXPORTS = re.compile(r"^(module\.)?exports(\.|$)")


def definition(statement: Node, in_class: bool) -> Found | None:
    node = statement
    if node.type == "export_statement":
        node = field(node, "declaration", "value") or node
    if node.type in _WRAPPERS and node.named_children:
        node = node.named_children[0]
    if node.type == "call_expression" and (test := _test(node)):
        return test
    name, value = text(field(node, "name", "left", "property")), node
    if node.type in _BINDINGS:
        value = field(node, "value", "right") or node
        name = _EXPORTS.sub("", name).replace(".prototype.", ".") or text(field(value, "name"))
    elif node.type not in _KINDS:
        return None
    name = name or "default"
    kind, body = _KINDS.get(value.type, "variable"), field(value, "body")
    is_reference = _required(value) or (
        node.type == "assignment_expression" and value.type == "identifier"
    )
    if not re.fullmatch(r"[\w$#.]+", name) or (kind == "variable" and (in_class or is_reference)):
        return None
    heritage = [child for child in value.children if child.type == "class_heritage"]
    bases = [base for clause in heritage for base in descendants(clause)]
    # An object's methods are definitions of their own.
    if value.type == "object" and any(c.type == "method_definition" for c in value.children):
        kind, body = "class", value
    return Found(name, kind, statement, body, bases, has_members=kind == "class")


def _test(call: Node) -> Found | None:
    runner, arguments = _TEST.fullmatch(text(field(call, "function"))), field(call, "arguments")
    if not runner or not arguments or len(arguments.named_children) < 2:
        return None
    title, body = arguments.named_children[:2]
    name = " ".join(_unquoted(title).replace(".", " ").split())
    return Found(name, "test", call, field(body, "body"), has_members=runner[1] == "describe")


def imports(node: Node) -> Iterator[Import]:
    if node.type in ("import_statement", "export_statement"):
        yield from _declared(node, _unquoted(field(node, "source")))
    elif node.type == "variable_declarator" and (module := _required(field(node, "value"))):
        names = field(node, "name")
        if names and names.type == "object_pattern":
            for entry in names.named_children:
                key, alias = field(entry, "key") or entry, field(entry, "value") or entry
                yield Import(text(alias), module, text(key))
        else:
            yield Import(text(names), module, text(field(field(node, "value"), "property")))
    elif node.type == "assignment_expression" and _EXPORTS.match(left := text(field(node, "left"))):
        name, value = _EXPORTS.sub("", left), field(node, "right")
        if module := _required(value):
            yield Import(name or "*", module, "")
        elif value and (original := field(value, "name") or value).type == "identifier":
            yield Import(name or "default", "", text(original))


def _declared(node: Node, module: str) -> Iterator[Import]:
    words = [child.type for child in node.children]
    if "default" in words:
        value = field(node, "declaration", "value")
        # A wrapped component, as in `memo(Button)`, is still what the importer means.
        wrapped = field(value, "arguments")
        value = wrapped.named_child(0) if wrapped and wrapped.named_child_count else value
        if (name := text(field(value, "name") or value)).isidentifier():
            yield Import("default", "", name)
    elif "*" in words:
        yield Import("*", module, "")
    elif not field(node, "declaration"):
        for part in descendants(node):
            if part.type in ("import_specifier", "export_specifier"):
                yield Import(text(field(part, "alias", "name")), module, text(field(part, "name")))
            elif part.type in ("namespace_import", "namespace_export"):
                yield Import(text(part.children[-1]), module, "")
            elif part.type == "import_clause" and part.children[0].type == "identifier":
                yield Import(text(part.children[0]), module, "default")


def _required(node: Node | None) -> str:
    call = field(node, "object") or node
    arguments = field(call, "arguments")
    is_require = text(field(call, "function")) == "require"
    return text(arguments).strip("()'\"` ") if is_require else ""


def _unquoted(node: Node | None) -> str:
    return text(node).strip("'\"`")
