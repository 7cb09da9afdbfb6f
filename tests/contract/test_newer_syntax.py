"""Source in the syntax of a newer Python is read, and invalid source stays invalid."""

import ast

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kmatrix.contract.model import UnreadableError
from kmatrix.contract.syntax import parse
from kmatrix.contract.syntax.statements import lower_statements
from kmatrix.contract.syntax.strings import lower_strings

seeded = settings(derandomize=True, max_examples=200, deadline=None, database=None)

F = "def f(a): ...\n"
PADDING = "#" * 3000 + "\n"  # a file this large is parsed in pieces
NEWER = [
    "def g[T](x: T): ...",
    "async def g[T: (int, str) = int, *Ts = *tuple[int], **P = [int]](): ...",
    "class G[\n    T,  # one\n    U: list[T],\n](dict):\n    def m[V](self): ...",
    "type Pair[T] = (\n    tuple[T, T]\n)",
    "if x: type A = int; type B = str",
    's = f"{d["k"]!r:>{d["w"]}} {"\\n".join(y)}" "more"',
    's = f"{\n    x  # a comment with " and }\n    = }"',
    's = rf"\\{f"{f"{x}"}"}{{" f"""\n{"""q"""}\\N{EM DASH}"""',
    "s = (t'{x}'  # one\n     t'{y:{z}}')",
    "try: ...\nexcept A, B: ...",
    "try: ...\nexcept* A, B: ...",
    "lazy import json\nlazy from os import path",
    "y = [*a for a in b], {**a for a in b}",
]


@pytest.mark.parametrize("padding", ["", PADDING], ids=["whole", "in pieces"])
@pytest.mark.parametrize("code", NEWER)
def test_every_reader_gets_past_it_to_the_right_line(code, padding, run):
    lead = f"{code}\n{padding}"
    line = lead.count("\n") + 1
    engine = f"{lead}import lib, flashinfer; lib.f()"
    findings = run(engine, lead + F, platform="rocm").findings
    assert [(f.kind, f.line, f.library) for f in findings] == [
        ("platform-leak", line, None),
        ("bad-arity", line, ("lib/__init__.py", line)),
    ]


@pytest.mark.parametrize(
    ("engine", "line"),
    [
        ('import lib\nf"{d["k"]} {\n lib.gone\n}"', 3),
        ("import lib\nt'''\n{x:{lib.gone}}'''", 3),
        ('import lib\ngetattr(lib, f"go{"ne"}")', 2),
        ("lazy from lib import gone", 1),
        ("import lib\nclass A[T]:\n def m[U](self):\n  lib.gone", 4),
        ("import lib\ntry: lib.gone\nexcept KeyError, OSError: ...", 2),
    ],
)
def test_a_use_inside_it_is_found(engine, line, run):
    assert [(f.symbol, f.line) for f in run(engine, F).failures] == [("lib.gone", line)]


def test_it_binds_and_guards_as_it_would_when_run(failures):
    assert failures("import lib\ntry: lib.gone\nexcept KeyError, AttributeError: ...", F) == []
    assert failures("import lib\ntype Later = lib.gone", F) == []
    library = "type Shape[T] = list[T]\ndef f[T](a: T): ..."
    assert failures("from lib import Shape, f\nf()", library) == [("bad-arity", "lib.f")]


@pytest.mark.parametrize(
    "code",
    [
        "def g[](): ...",
        "def g[1](): ...",
        "def g[T U](): ...",
        "def g[*Ts: int](): ...",
        "def g[T)(): ...",
        "class G[T]x: ...",
        "type A =",
        "type A = 1 = 2",
        "type A[:] = int",
        "type A.b = int",
        'print f"{d["k"]}"',
        'f"{d["k"]}" = 1',
        'f"{}"',
        'f"{x!z}"',
        'f"{x y}"',
        'f"{x"',
        'f"}"',
        't"a" "b"',
        'b"a" t"b"',
        "try: ...\nexcept A, B as error: ...",
        "lazy from os import *",
        "def g():\n    lazy import os",
        "[**a for a in b]",
    ],
)
def test_invalid_source_stays_invalid(code):
    with pytest.raises(UnreadableError, match="cannot be parsed"):
        parse(f"{code}\n")


def test_an_error_after_newer_syntax_has_its_own_line():
    with pytest.raises(UnreadableError) as caught:
        parse('def g[\n T\n](): f"{\n d["k"]}"\nx = = 1\n')
    assert caught.value.line == 5


@st.composite
def nested_strings(draw, depth=3):
    """A t-string in any quotes, whose fields hold the name `v` or more strings."""
    quote = draw(st.sampled_from(['"', "'", '"""', "'''"]))
    texts = ["a ", "{{", "}}", "\\\\", "#", f"\\{quote[0]}", *["\n"] * (len(quote) == 3)]
    inner = st.sampled_from(["v", "v['}']", "\nv # '\n", "(lambda: v)", "v != 1"])
    if depth:
        inner |= nested_strings(depth - 1)
    fields = st.builds("{{{}{}}}".format, inner, st.sampled_from(["", "=", "!r", ":>{v}", "!s:#x"]))
    body = "".join(draw(st.lists(st.sampled_from(texts) | fields, max_size=3)))
    return f"{draw(st.sampled_from(['t', 'rt', 'T']))}{quote}{body}{quote}"


@seeded
@given(nested_strings())
def test_every_name_in_a_string_keeps_its_line(string):
    source = f"({string}, v)"
    names = [node for node in ast.walk(parse(source)) if isinstance(node, ast.Name)]
    lines = [n for n, text in enumerate(source.split("\n"), 1) for _ in range(text.count("v"))]
    assert sorted(name.lineno for name in names) == lines


OLDER = [
    "type = lazy = 1",
    "type[a] = type(b)",
    "x = {type: lazy, 1: type}",
    "s = 'def g[T](): type A = t\"{\"'  # f'{",
    "s = f'{a!r:{b}}' rf'\\{c}' if t else b'{'",
    "try: ...\nexcept (A, B): a, b = 1, 2",
    "g(*a, [b for b in c])",
    "x = 1if t else'{'",
]


@seeded
@given(st.lists(st.sampled_from(OLDER), min_size=1))
def test_older_source_is_left_as_it_is(statements):
    source = "\n".join(statements) + "\n"
    assert lower_statements(lower_strings(source)) == source


@pytest.mark.filterwarnings("ignore:invalid escape")
@seeded
@given(st.sampled_from(NEWER), st.integers(0, 80), st.sampled_from(["", *"{}[]()\"':=!,*\n\\#"]))
def test_damaged_source_parses_or_is_refused(code, at, character):
    source = f"{code[:at]}{character}{code[at + 1 :]}\n"
    try:
        tree = parse(source)
    except UnreadableError:
        return
    assert all(node.lineno <= source.count("\n") for node in tree.body)
