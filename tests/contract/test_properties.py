"""The parsers and the formulas, each against an independent answer."""

import ast
import inspect
import itertools
from textwrap import indent

from hypothesis import given, settings
from hypothesis import strategies as st

from kmatrix.contract import conditions
from kmatrix.contract.library.cpp import read_cpp
from kmatrix.contract.library.signature import Signature, from_python
from kmatrix.contract.outline import Unit
from kmatrix.contract.uses import CallShape

seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)

STATEMENTS = st.sampled_from(
    [
        "x = 1",
        "x = f(\n    1,\n)",
        "x = [\n<1,\n<2]",
        "x = 1 + \\\n<2",
        's = """\n<def fake():\n<    pass\n<"""',
        "s = '''\n<class Fake: \\''' \"\"\"\n<'''",
        "s = '\"\"\"'  # '''",
        'pass\n<# def comment(): """',
        "x = (a\n<@ b)",
    ]
)
HEADERS = st.sampled_from(
    ["def f():", "async def g(\n    a,\n):", "@d(\n    1\n)\n@e\ndef h():", "class C:", "if x:"]
)
BLOCKS = st.recursive(
    STATEMENTS,
    lambda inner: st.builds(
        lambda header, body, step: f"{header}\n{indent(chr(10).join(body), step)}",
        HEADERS,
        st.lists(inner, min_size=1, max_size=3),
        st.sampled_from(["  ", "    "]),
    ),
    max_leaves=12,
)


def expanded(unit):
    """A unit's tree with each stub replaced by its child's own tree."""

    class Expand(ast.NodeTransformer):
        def visit(self, node):
            if node is not unit.node and hasattr(node, "decorator_list"):
                line = min(part.lineno for part in (node, *node.decorator_list))
                return expanded(unit.children[line])
            return self.generic_visit(node)

    return unit.node if unit.kind == "def" or not unit.children else Expand().visit(unit.node)


def shape_of(tree):
    return ast.dump(tree), [node.lineno for node in ast.walk(tree) if isinstance(node, ast.expr)]


@seeded
@given(st.lists(BLOCKS, min_size=1, max_size=4), st.sampled_from(["\n", "\r\n"]))
def test_the_pieces_of_a_file_make_up_its_whole_tree(blocks, newline):
    # `<` marks a line that starts at the margin. The comment makes the file large enough to cut.
    lines = "\n".join([*blocks, "#" * 3000]).split("\n")
    text = newline.join(line.lstrip()[1:] if line.lstrip()[:1] == "<" else line for line in lines)
    assert shape_of(expanded(Unit.of_module("m", text.encode()))) == shape_of(ast.parse(text))


SIGNATURES = ["a, b=0", "a, /, b, *, c=0", "*args, c", "a, /, **rest", "a=0, *args, **rest", ""]


@seeded
@given(st.sampled_from(SIGNATURES), st.integers(0, 3), st.sets(st.sampled_from("abcz")))
def test_a_call_binds_exactly_when_python_says_so(parameters, count, keywords):
    function = eval(f"lambda {parameters}: None")
    try:
        function(*range(count), **dict.fromkeys(keywords))
        binds = True
    except TypeError:
        binds = False
    signature = Signature.of(from_python(ast.parse(f"def f({parameters}): ...").body[0].args))
    shape = CallShape(("",) * count, tuple((name, True) for name in sorted(keywords)))
    assert (signature.mismatch(shape) is None) == binds
    assert [p.name for p in signature.parameters] == list(inspect.signature(function).parameters)


FORMULAS = st.recursive(
    st.sampled_from([True, False, "+a", "-a", "+b", "-b", "+c", "-c"]),
    lambda inner: st.tuples(st.sampled_from([all, any]), inner, inner),
)


@seeded
@given(FORMULAS)
def test_simplifying_a_formula_keeps_its_meaning(formula):
    def built(part):
        if not isinstance(part, tuple):
            return part
        join = conditions.both if part[0] is all else conditions.either
        return join(built(part[1]), built(part[2]))

    def plain(part, truths):
        if isinstance(part, tuple):
            return part[0](plain(side, truths) for side in part[1:])
        return part if isinstance(part, bool) else truths[part[1]] == (part[0] == "+")

    for values in itertools.product([True, False], repeat=3):
        truths = dict(zip("abc", values, strict=True))
        assert conditions.may_hold(built(formula), truths.get) == plain(formula, truths)


@seeded
@given(st.lists(st.none() | st.integers(-9, 300), min_size=1, max_size=6), st.booleans())
def test_a_cpp_enum_counts_on_from_each_given_value(values, in_hex):
    members, expected, following = [], {}, 0
    for index, value in enumerate(values):
        written = "" if value is None else f" = {hex(value) if in_hex else value}"
        members.append(f"M{index}{written} /* , X */")
        expected[f"M{index}"] = following = following if value is None else value
        following += 1
    source = f"enum class E : int {{ {', '.join(members)} }};"
    assert read_cpp(source.encode())["enums"] == {"E": (1, expected)}


CPP_TOKENS = [
    *["m", ".def(", ".value(", ".attr(", '"f"', ",", ")", ";", "=", "{", "}", "&f", "[](int)"],
    *["py::arg(", "py::class_<T>(", "enum_<E>("],
    *["enum E {", "\n#define X ", "\\\n", "\n", "//", "\xff"],
]


@seeded
@given(st.lists(st.sampled_from(CPP_TOKENS), max_size=25))
def test_broken_cpp_gives_only_names_and_lines_that_are_in_it(tokens):
    source = " ".join(tokens).encode("latin-1")
    for name, _, line, _ in read_cpp(source)["bindings"]:
        assert set(name.split(".")) <= {"f", "__init__"}
        assert 1 <= line <= source.count(b"\n") + 1
