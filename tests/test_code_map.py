import json

import pytest

from contextmode.retrieval.code.codemap import CodeMap
from contextmode.retrieval.code.outline import Outline, describe_change
from contextmode.retrieval.errors import InvalidInputError
from contextmode.retrieval.files.reader import parse_text

CART = '''\
import json
import shop.tax as taxes
from . import Money as Cash
from .base import Base


class Cart(Base):
    """Goods to buy."""

    # Tax is included.
    @property
    def total(self, rate: "Cash") -> int:
        price = Cash(self.count())
        return taxes.add_tax(price.rounded(), refund=json.dumps(self.save()))

    def count(self, refund=0):
        return refund


def refund():
    pass
'''
PYTHON = {
    "shop/__init__.py": "from .money import *\nfrom .cart import Cart",
    "shop/cart.py": CART,
    "shop/base.py": "class Base:\n    def save(self): ...",
    "shop/json.py": "def dumps(): ...",
    "shop/money.py": "from . import *\nclass Money:\n    def rounded(self): ...",
    "shop/tax.py": "RATE = 2\ndef add_tax(x):\n    return x * RATE\ndef refund(): ...",
    "tests/test_cart.py": (
        "from shop import Cart\nfrom shop.tax import refund as back\n"
        "def test_sum():\n    assert Cart().total\ndef test_back():\n    back()\n"
        "def test_total(cart):\n    assert cart.total"
    ),
}
SCRIPTS = {
    "src/App.tsx": (
        "import Btn, { type Props, fmt as show } from './ui';\nimport * as api from '@/lib/api';\n"
        "import React from 'react';\n"
        "export const App = ({ id }: Props) => <Btn label={show(api.fetchUser(id))} />;"
    ),
    "src/ui/index.ts": "export { default } from './Button.js';\nexport * from './format';",
    "src/ui/Button.jsx": "function Button() { return <b/> }\nexport default memo(Button);",
    "src/ui/format.ts": "export interface Props { id: string }\nexport function fmt(x: string) {}",
    "src/lib/api.ts": (
        "class Http { get() {} }\nexport class Api extends Http {\n  load = () => this.get();\n}\n"
        "export async function fetchUser(id: string) { return id }"
    ),
    "src/App.test.tsx": (
        "import { App } from './App';\n"
        "describe('App', () => {\n  it('shows a user', () => { render(<App />) });\n});"
    ),
    "old/main.js": (
        "const { pad: fill } = require('./text');\nconst run = require('./run');\n"
        "exports.main = function () { return run(fill()) };"
    ),
    "old/text.js": "function pad() {}\nmodule.exports = { pad };",
    "old/run.js": "module.exports = function runAll() {};",
}


def code_map(files, root=""):
    outlines = {root + name: parse_text(text, name).outline for name, text in files.items()}
    stored = json.loads(json.dumps({name: item.to_json() for name, item in outlines.items()}))
    assert {name: Outline.from_json(value) for name, value in stored.items()} == outlines
    return CodeMap(outlines)


@pytest.fixture(scope="module", params=["", "/home/ana/app/"])
def code(request):
    return code_map(PYTHON | SCRIPTS, request.param)


def symbols(refs):
    return [ref.symbol for ref in refs]


def test_each_definition_is_a_passage(code):
    passages = parse_text(CART, "cart.py").passages
    assert [(p.heading, p.lines) for p in passages] == [
        ("", (1, 4)),
        ("Cart", (7, 8)),
        ("Cart.total", (10, 14)),
        ("Cart.count", (16, 17)),
        ("refund", (20, 21)),
    ]
    assert code.focus("Cart").passages == (1, 2, 3)
    assert code.focus("cart.py:total").signature == 'def total(self, rate: "Cash") -> int'


def test_a_long_definition_splits_under_one_name_and_bad_syntax_is_read():
    parsed = parse_text("def long():\n" + "    step(1, 2)\n" * 200 + "\ndef broken(:\n", "a.py")
    held = parsed.outline.definitions[0].passages
    assert len(held) > 3
    assert {parsed.passages[at].heading for at in held} == {"long"}
    assert "def broken(:" in parsed.passages[-1].text


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("Why does add_tax round?", ["add_tax"]),
        ("add_tax是做什么的？", ["add_tax"]),
        ("Explain Cart.total and fetchUser.", ["fetchUser", "Cart.total"]),
        ("What does `save` do?", ["Base.save"]),
        ("What does Cart.save do?", ["Base.save"]),
        ("Who calls count()?", ["Cart.count"]),
        ("Show the total method of the Cart class", ["Cart.total"]),
        ("total函数怎么算？", ["Cart.total"]),
        ("How does Money work?", ["Money"]),
        ("Explain rounded in shop/money.py", ["Money.rounded"]),
        ("Can I get a refund of the total? Money is tight, so save my cart.", []),
        ("What does pickle.dumps do?", []),
    ],
)
def test_targets(code, question, expected):
    assert symbols(code.targets(question)) == expected


@pytest.mark.parametrize("question", ["`refund` in tax.py", "shop.tax.refund", "refund() in tax"])
def test_a_file_or_module_picks_among_namesakes(code, question):
    (ref,) = code.targets(question)
    assert ref.document.endswith("shop/tax.py")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("refund", "ambiguous.*cart.py:refund.*tax.py:refund"),
        ("tax.py:add_tx", "tax.py:add_tax"),
        ("ax.py:add_tax", "no definition"),
    ],
)
def test_a_wrong_focus_names_near_matches(code, spec, message):
    with pytest.raises(InvalidInputError, match=message):
        code.focus(spec)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("Cart.total", ["Money", "add_tax", "Money.rounded", "Base.save", "Cart.count", "RATE"]),
        ("App.tsx:App", ["Button", "fmt", "fetchUser", "Props"]),
        ("Api.load", ["Http.get"]),
        ("main.js:main", ["runAll", "pad"]),
    ],
)
def test_dependencies_follow_the_imports(code, spec, expected):
    assert symbols(code.dependencies(code.focus(spec))) == expected


def test_dependencies_stay_within_five_files():
    files = {f"m{n}.py": f"def f{n}(): ..." for n in range(9)}
    imports = "".join(f"from m{n} import f{n}\n" for n in range(9))
    code = code_map(files | {"a.py": imports + "def run(): f0(f1, f2, f3, f4, f5, f6)"})
    assert symbols(code.dependencies(code.focus("run"))) == ["f0", "f1", "f2", "f3"]


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("Cart.total", ["test_sum", "test_total"]),
        ("tax.py:refund", ["test_back"]),
        ("cart.py:refund", []),
        ("App.tsx:App", ["App.shows a user"]),
    ],
)
def test_tests(code, spec, expected):
    assert symbols(code.tests(code.focus(spec))) == expected


def test_changes_are_described():
    edited = CART.replace("refund=0", "refund=1, *more").replace(
        "def refund():", "class Gift:\n  def wrap():"
    )
    before, moved, after = (
        parse_text(text, "a.py").outline for text in (CART, "\n\n" + CART, edited)
    )
    assert describe_change(before, moved) is None
    assert describe_change(before, after) == (
        "Added `Gift`; removed `refund`; changed `Cart.count`. "
        "`def count(self, refund=…)` is now `def count(self, refund=…, *more)`."
    )


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("a.py", 'API_KEY = "sk-live-4471"'),
        ("a.py", "PIN = 4471"),
        ("a.py", 'def f(old, pin=(1, 4471), key: Literal["4471"] = g(4471)): ...'),
        ("a.py", 'def f(old, a="x # y",\n  b="it\'s, 4471"): ...'),
        ("a.py", f'def f(old, key="a, 4471{"x" * 420}"): ...'),
        ("a.ts", "const f = (old, { key = `a, 4471` }, pin = 4471) => 1"),
        ("a.ts", "type Key = 'old-4471'"),
    ],
)
def test_a_change_quotes_no_value(name, source):
    edited = source.replace("4471", "9902").replace("old", "new")
    note = describe_change(parse_text(source, name).outline, parse_text(edited, name).outline)
    assert note.startswith("Changed")
    assert "4471" not in note and "9902" not in note


@pytest.mark.parametrize(("symbol", "lines"), [("RATE", (1, 2)), ("Box.size", (4, 8))])
def test_a_ref_cites_the_lines_that_it_shows(symbol, lines):
    source = (
        "import os\nRATE = 2\nclass Box:\n  @property\n  def size(self): ...\n"
        "  def between(self): ...\n  @size.setter\n  def size(self, to): ...\n"
    )
    ref, passages = code_map({"a.py": source}).focus(symbol), parse_text(source, "a.py").passages
    assert ref.lines == lines
    shown = "\n".join(passages[at].text for at in ref.passages)
    assert shown.split("\n") == source.split("\n")[lines[0] - 1 : lines[1]]
