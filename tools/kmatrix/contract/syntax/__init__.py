"""Parse Python source, even if its syntax is newer than the running Python's.

An engine may need Python 3.14 while kmatrix runs on 3.11. So source that does not parse is
*lowered*: each newer construct is rewritten as an older one that binds and uses the same names, on
the same lines. Python's own parser then has the last word, so invalid source stays invalid.

- `strings` lowers the f-strings of 3.12 and the t-strings of 3.14.
- `statements` lowers type parameters, `type X = ...`, `except A, B:`, `lazy import` and unpacking
  in comprehensions.

Only the standard library is used, because the one-file zip has no other.
"""

import ast
from collections.abc import Callable
from typing import TypeVar

from kmatrix.contract.model import TOO_DEEP, UnreadableError

_T = TypeVar("_T")


def parse(text: str) -> ast.Module:
    """Return the syntax tree of some source, or raise UnreadableError."""
    return _run_parser(ast.parse, text)


def validate(text: str) -> None:
    """Raise UnreadableError if Python would refuse to compile a module's source.

    Neither the parser nor the symbol table sees every error: a `return` outside a function, for
    one, is found only when code is generated. The code is thrown away, and never runs.
    """
    _run_parser(_compile, text)


def _compile(source: str) -> None:
    # Under `python -O`, the compiler would skip each `assert` and the errors in it.
    compile(source, "<unknown>", "exec", dont_inherit=True, optimize=0)


def _run_parser(parser: Callable[[str], _T], text: str) -> _T:
    """Apply a parser to the text or, if it refuses that, to the lowered text."""
    try:
        try:
            return parser(text)
        except SyntaxError:
            # Imported late, since ordinary source needs neither.
            from kmatrix.contract.syntax.statements import lower_statements
            from kmatrix.contract.syntax.strings import lower_strings

            return parser(lower_statements(lower_strings(text)))
    except SyntaxError as error:
        raise UnreadableError(error.lineno or 1, f"cannot be parsed: {error.msg}") from error
    except ValueError as error:
        raise UnreadableError(1, f"cannot be parsed: {error}") from error
    except (RecursionError, MemoryError) as error:  # the parser raises either for deep nesting
        raise UnreadableError(1, TOO_DEEP) from error
