"""Lower the syntax of Python 3.11 to 3.15, apart from its strings.

| newer                  | lowered            | since |
|------------------------|--------------------|-------|
| `except* E:`           | `except E:`        | 3.11  |
| `def f[T: int = int](` | `def f(`           | 3.12  |
| `type X[T] = value`    | `(X): value = ...` | 3.12  |
| `except A, B:`         | `except (A, B):`   | 3.14  |
| `lazy import x`        | `import x`         | 3.15  |
| `[*x for x in y]`      | `[x for x in y]`   | 3.15  |

A construct that is malformed is left as it is, for the parser to refuse.
"""

import ast
import io
import sys
import tokenize
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from typing import NamedTuple

_LAYOUT = (tokenize.COMMENT, tokenize.NL, tokenize.INDENT, tokenize.DEDENT)
_PAIRS = ("()", "[]", "{}")
_END_OF_LINE = "\n"
_HAS_EXCEPT_STAR = sys.version_info >= (3, 11)
_NO_LAZY_IMPORTS_IN = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Try, ast.TryStar)


class _Token(NamedTuple):
    """A token, or a pair of brackets with the tokens `inside` it. Its `text` is then the first."""

    text: str
    start: int  # an offset in the source
    end: int
    inside: "list[_Token]"


class _Edit(NamedTuple):
    """A replacement for a stretch of the source."""

    start: int
    end: int
    text: str


def lower_statements(source: str) -> str:
    """Return source without the constructs in the table, and with every line where it was.

    Its strings must have been lowered already. It may raise SyntaxError.
    """
    tokens = _tokens(source)
    edits = list(_comprehension_edits(tokens))
    lazy_lines = set()
    for statement in _split(tokens, ";", _END_OF_LINE):
        edits += _header_edits(statement, source)
        # A simple statement may also follow a colon, as in `if x: type Y = int`.
        starts = [0, *(at + 1 for at, token in enumerate(statement) if token.text == ":")]
        for rest in (statement[at:] for at in starts):
            edits += _alias_edits(rest, source)
            if _is_lazy_import(rest):
                edits.append(_Edit(rest[0].start, rest[1].start, ""))
                lazy_lines.add(source.count("\n", 0, rest[0].start) + 1)
    lowered = _edited(source, edits)
    if lazy_lines:
        _refuse_misplaced_imports(lowered, lazy_lines)
    return lowered


def _tokens(source: str) -> list[_Token]:
    """Return the tokens, nested by their brackets, as far as the source can be tokenized."""
    line_starts = [0, *accumulate(len(line) + 1 for line in source.split("\n"))]
    levels: list[list[_Token]] = [[]]
    with suppress(tokenize.TokenError, SyntaxError):  # the parser will say what is wrong
        for token in tokenize.generate_tokens(io.StringIO(source).readline):
            if token.type in (*_LAYOUT, tokenize.ENDMARKER):
                continue
            start, end = (line_starts[row - 1] + at for row, at in (token.start, token.end))
            text = _END_OF_LINE if token.type == tokenize.NEWLINE else token.string
            if (
                token.type == tokenize.OP
                and len(levels) > 1
                and levels[-2][-1].text + text in _PAIRS
            ):
                inside = levels.pop()
                levels[-1][-1] = levels[-1][-1]._replace(end=end, inside=inside)
                continue
            levels[-1].append(_Token(text, start, end, []))
            if token.type == tokenize.OP and text in ("(", "[", "{"):
                levels.append([])
    return levels[0]


def _split(tokens: list[_Token], *separators: str) -> list[list[_Token]]:
    """Split tokens at the separators, as `str.split` does."""
    parts: list[list[_Token]] = [[]]
    for token in tokens:
        if token.text in separators:
            parts.append([])
        else:
            parts[-1].append(token)
    return parts


def _texts(tokens: list[_Token]) -> list[str]:
    return [token.text for token in tokens]


def _header_edits(statement: list[_Token], source: str) -> Iterator[_Edit]:
    """Yield the edits for the first line of a `def`, a `class` or an `except`."""
    match _texts(statement):
        case ["def" | "class", _, "[", *_]:
            yield from _without_type_parameters(statement[2], source)
        case ["async", "def", _, "[", *_]:
            yield from _without_type_parameters(statement[3], source)
        case ["except", *rest] if ":" in rest:
            caught = statement[1 : rest.index(":") + 1]
            if len(caught) > 1 and caught[0].text == "*":
                star, *caught = caught
                if not _HAS_EXCEPT_STAR:
                    yield _Edit(star.start, star.end, " ")
            items = _split(caught, ",")
            if len(items) > 1 and not any(_texts(item[:1]) == ["*"] for item in items):
                # With `as`, the brackets are required. Here they enclose it, which is invalid too.
                yield _Edit(caught[0].start, caught[0].start, "(")
                yield _Edit(caught[-1].end, caught[-1].end, ")")


def _alias_edits(statement: list[_Token], source: str) -> Iterator[_Edit]:
    """Yield the edits that make `type X = value` an annotation, which is not evaluated either."""
    match _texts(statement):
        case ["type", name, "=", _, *_]:
            equals = statement[2]
        case ["type", name, "[", "=", _, *_]:
            equals = statement[3]
            removal = list(_without_type_parameters(statement[2], source))
            if not removal:
                return  # `X[:]: value` would be valid
            yield from removal
        case _:
            return
    if name.isidentifier():
        # Without the brackets, a name that is declared `global` could not be annotated.
        yield _Edit(statement[0].start, statement[1].start, "(")
        yield _Edit(equals.start, equals.end, "):")
        yield _Edit(statement[-1].end, statement[-1].end, " = ...")


def _without_type_parameters(brackets: _Token, source: str) -> Iterator[_Edit]:
    """Yield the edit that removes `[T: bound = default, *Ts, **P]`, if it is well formed."""
    # Without their stars, these have the grammar of a function's parameters.
    parameters = []
    for tokens in _split(brackets.inside, ","):
        words = [source[token.start : token.end] for token in tokens]
        match words:
            case ["*", name, "=", "*", *default]:
                words = [name, "=", *default]
            case ["*" | "**", _] | ["*" | "**", _, "=", *_]:
                words = words[1:]
        parameters.append(" ".join(words))
    try:
        function = ast.parse(f"def f({', '.join(parameters)}): pass").body[0]
    except SyntaxError:
        return
    assert isinstance(function, ast.FunctionDef)
    spec = function.args
    names = [parameter.arg for parameter in spec.args]
    has_others = spec.posonlyargs or spec.vararg or spec.kwonlyargs or spec.kwarg
    if names and len(set(names)) == len(names) and not has_others:
        yield _Edit(brackets.start, brackets.end, " ")


def _is_lazy_import(statement: list[_Token]) -> bool:
    match _texts(statement):
        case ["lazy", "import", *_]:
            return True
        case ["lazy", "from", module, *_, last]:
            return module != "__future__" and last != "*"
    return False


def _refuse_misplaced_imports(lowered: str, lazy_lines: set[int]) -> None:
    """Raise SyntaxError for a lazy import in a function, a class or a `try`."""
    for outer in ast.walk(ast.parse(lowered)):
        if isinstance(outer, _NO_LAZY_IMPORTS_IN):
            for line in lazy_lines.intersection(range(outer.lineno, (outer.end_lineno or 0) + 1)):
                raise SyntaxError("a lazy import is not allowed here", ("", line, 1, ""))


def _comprehension_edits(tokens: list[_Token]) -> Iterator[_Edit]:
    """Yield the edits that remove the stars of `[*x for ...]` and `{**x for ...}`, at any depth."""
    for token in tokens:
        texts = _texts(token.inside)
        if "for" in texts and "," not in texts[: texts.index("for")]:
            star = token.inside[0]
            if star.text == "*":
                yield _Edit(star.start, star.end, "")
            elif star.text == "**" and token.text == "{":
                yield _Edit(star.start, star.end, "0:")
        yield from _comprehension_edits(token.inside)


def _edited(source: str, edits: list[_Edit]) -> str:
    """Apply the edits. A line break that one removes is put back, after a backslash."""
    pieces, done = [], 0
    for start, end, text in sorted(edits):
        if start >= done:  # otherwise it lies in a stretch that has been removed
            pieces += [source[done:start], text, "\\\n" * source.count("\n", start, end)]
            done = end
    return "".join(pieces) + source[done:]
