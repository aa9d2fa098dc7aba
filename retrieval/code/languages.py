"""The file endings of source code."""

_JAVASCRIPT = "tree_sitter_javascript:language"
_TYPESCRIPT = "tree_sitter_typescript:language_typescript"

PYTHON_SUFFIXES = (".py", ".pyi")
GRAMMARS = {
    **dict.fromkeys(PYTHON_SUFFIXES, "tree_sitter_python:language"),
    **dict.fromkeys([".js", ".jsx", ".mjs", ".cjs"], _JAVASCRIPT),
    **dict.fromkeys([".ts", ".mts", ".cts"], _TYPESCRIPT),
    ".tsx": "tree_sitter_typescript:language_tsx",
}
_BY_LINES = """
    .c .h .cc .cpp .cxx .hpp .cs .go .rs .java .kt .kts .scala .swift .m .rb .php .pl .lua .r .jl
    .dart .ex .exs .erl .hs .clj .zig .sh .bash .zsh .ps1 .sql .css .scss .vue .svelte .proto
    .graphql .tf .yaml .yml .toml .xml
"""
CODE_SUFFIXES = {*GRAMMARS, *_BY_LINES.split()}
