"""Property tests of the parsers and the conditions, each against an independent answer."""

import ast
import inspect
import itertools
from textwrap import indent

import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from kmatrix.contract import conditions
from kmatrix.contract.library.cpp import read_cpp
from kmatrix.contract.library.signature import Signature, from_python
from kmatrix.contract.outline import Unit
from kmatrix.contract.uses import CallShape

seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)

# In these statements, `<` marks a line that starts at the margin however deep the statement is.
STATEMENTS = [
    "x = 1",
    "x = f(\n    1,\n)",
    "x = 1 + \\\n<2",
    's = """\n<def fake():\n<    pass\n<"""',
    "s = '''\n<class Fake: \\''' \"\"\"\n<'''",
    "s = '\"\"\"'  # '''",
    'pass\n<# def comment(): """',
]
# These look as if they ended their definition, so a file with one may have to be parsed whole.
MISLEADING_STATEMENTS = ["x = [\n<1,\n<2]", "x = (a\n<@ b)"]
HEADERS = st.sampled_from(
    ["def f():", "async def g(\n    a,\n):", "@d(\n    1\n)\n@e\ndef h():", "class C:", "if x:"]
)


def files(statements):
    """A strategy for the top-level blocks of a file, with these statements nested at any depth."""

    def under_header(inner):
        return st.builds(
            lambda header, body, step: header + "\n" + indent("\n".join(body), step),
            HEADERS,
            st.lists(inner, min_size=1, max_size=3),
            st.sampled_from(["  ", "    "]),
        )

    blocks = st.recursive(st.sampled_from(statements), under_header, max_leaves=12)
    return st.lists(blocks, min_size=1, max_size=4)


def source_of(blocks, newline="\n"):
    """The text of a file, with a comment that makes it large enough to be parsed in pieces."""
    lines = "\n".join([*blocks, "#" * 3000]).split("\n")
    return newline.join(line.lstrip()[1:] if line.lstrip()[:1] == "<" else line for line in lines)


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
    """A tree's structure, and the line of each expression."""
    return ast.dump(tree), [node.lineno for node in ast.walk(tree) if isinstance(node, ast.expr)]


@seeded
@given(files(STATEMENTS + MISLEADING_STATEMENTS), st.sampled_from(["\n", "\r\n"]))
@example(["class C:\n  class D:\n    def f():\n      x = 1"], "\n")
@example(["class C:\n if x:\n  def f():\n   x = 1\n def g():\n  def h():\n   x = 1"], "\n")
def test_the_pieces_of_a_file_make_up_its_whole_tree(blocks, newline):
    text = source_of(blocks, newline)
    assert shape_of(expanded(Unit.of_module("m", text.encode()))) == shape_of(ast.parse(text))


@seeded
@given(files(STATEMENTS))
def test_an_ordinary_file_is_cut_into_pieces(blocks):
    """Parsing the whole file instead would pass the test above, and make every check slow."""
    text = source_of([*blocks, "def last():\n    x = 1"])
    module = Unit.of_module("m", text.encode())
    assert module.children
    assert "def last():0" in module.own_text
    assert shape_of(expanded(module)) == shape_of(ast.parse(text))


SIGNATURES = ["a, b=0", "a, /, b, *, c=0", "*args, c", "a, /, **rest", "a=0, *args, **rest", ""]


@pytest.mark.parametrize("parameters", SIGNATURES)
def test_a_call_binds_exactly_when_python_says_so(parameters):
    function = eval(f"lambda {parameters}: None")
    signature = Signature.of(from_python(ast.parse(f"def f({parameters}): ...").body[0].args))
    assert [p.name for p in signature.parameters] == list(inspect.signature(function).parameters)
    keyword_sets = [names for size in range(5) for names in itertools.combinations("abcz", size)]
    for count, keywords in itertools.product(range(4), keyword_sets):
        try:
            function(*range(count), **dict.fromkeys(keywords))
            binds = True
        except TypeError:
            binds = False
        shape = CallShape(("",) * count, tuple((name, True) for name in keywords))
        assert (signature.mismatch(shape) is None) == binds, (count, keywords)


def formulas(depth):
    """A strategy for full trees of `all` and `any`. Smaller ones mostly simplify to a constant."""
    if depth == 0:
        return st.sampled_from(["+a", "+b", "+c", "-a", "-b", "-c", "+d", "-d", True, False])
    side = formulas(depth - 1)
    return st.tuples(st.sampled_from([all, any]), side, side)


@seeded
@given(formulas(depth=3))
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

    for values in itertools.product([True, False], repeat=4):
        truths = dict(zip("abcd", values, strict=True))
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


# Valid C++, already cut into the pieces between which noise may go.
CPP_SOURCE = [
    *["void bind(py::module_& m) {", "\n"],
    *["m", ".def(", '"f"', ",", "&f", ",", "py::arg(", '"x"', ")", ")", ";", "\n"],
    *["py::class_<T>(", "m", ",", '"C"', ")", ".def(", "py::init<>()", ")", ";", "\n"],
    *["py::enum_<E>(", "m", ",", '"E"', ")", ".value(", '"A"', ",", "E::A", ")", ";", "\n"],
    *["m", ".attr(", '"v"', ")", "=", "1", ";", "\n", "}", "\n"],
    *["#define BIND ", "\\\n", "m", ".def(", '"g"', ",", "[](int) {}", ")", ";"],
]
CPP_BINDINGS = [("f", 2), ("C", 3), ("C.__init__", 3), ("E", 4), ("E.A", 4), ("v", 5), ("g", 8)]
CPP_NOISE = st.sampled_from([*CPP_SOURCE, "{", "enum E {", "\n#define X ", "//", "/*", '"', "\xff"])


def cpp_bindings(pieces):
    """The source that the pieces make, and the name and line of each binding that is read."""
    source = " ".join(pieces).encode("latin-1")
    return source, [(name, line) for name, _, line, _ in read_cpp(source)["bindings"]]


def test_the_cpp_gives_all_its_bindings_without_noise():
    assert cpp_bindings(CPP_SOURCE)[1] == CPP_BINDINGS


@seeded
@given(st.lists(st.tuples(st.integers(0, len(CPP_SOURCE)), CPP_NOISE), min_size=1, max_size=8))
@example([(2, "\xff"), (14, "{"), (len(CPP_SOURCE), "\\\n")])
def test_broken_cpp_gives_only_names_and_lines_that_are_in_it(noise):
    pieces = list(CPP_SOURCE)
    for position, piece in noise:
        pieces.insert(position, piece)
    source, bindings = cpp_bindings(pieces)
    # An example with nothing to check does not count, and Hypothesis fails if most are such.
    assume(bindings)
    for name, line in bindings:
        # Adjacent string literals are one string in C++, so a name may be several joined.
        for part in name.split("."):
            assert part == "__init__" or set(part) <= set("fxCEAvg")
        assert 1 <= line <= source.count(b"\n") + 1
