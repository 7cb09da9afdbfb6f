"""Evaluate tests of the library's version, as in `Version(lib.__version__) >= Version("5.2")`."""

import ast
import re

from kmatrix.contract.conditions import Condition, any_of, both, facts, negated
from kmatrix.contract.engine import values as v
from kmatrix.contract.engine.values import UNKNOWN, Value, Version
from kmatrix.contract.uses import ELSEWHERE, released

LIBRARY_VERSION: Value = {Version(): True}

_PARSER_NAME = re.compile(r"(?i)version|^parse$")
_OPERATORS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_MIRRORED = str.maketrans("<>", "><")
# A test that depends on the version in a way that is not followed.
_UNDECIDED = released("?")


def has_version(value: Value) -> bool:
    """Return whether a value may be the library's version, or something made of it."""
    return value is not UNKNOWN and Version() in value


def undecided_test() -> Value:
    """Return the result of some test of the version, which no library decides."""
    return v.boolean(_UNDECIDED, negated(_UNDECIDED))


def through_call(callee: str, argument: Value) -> Value | None:
    """Return what a call makes of its first argument, or None unless it converts a version."""
    if not _PARSER_NAME.search(callee) and callee not in ("int", "tuple", "str"):
        return None
    if has_version(argument):
        return LIBRARY_VERSION
    text = v.only_text(argument)
    return {Version(text): True} if text and text[0].isdigit() else None


def compared(node: ast.Compare, left: Value, right: Value) -> Value:
    """Return the result of a comparison that has the library's version on one side."""
    operator = _OPERATORS.get(type(node.ops[0]), "")
    version, other = left, _spelled(node.comparators[0], right)
    if not has_version(left):
        version, other = right, _spelled(node.left, left)
        operator = operator.translate(_MIRRORED)
    if not operator or not other or len(node.ops) > 1:
        return undecided_test()
    # The other alternatives stand for a library that is absent, and so do not matter.
    fact, when = released(f"{operator} {other}"), version[Version()]
    absent = any_of(
        cond for atom, cond in version.items() if atom != Version() and cond is not True
    )
    return v.union(
        [v.boolean(both(when, fact), both(when, negated(fact))), v.gate(UNKNOWN, absent)]
    )


def labels(value: Value) -> dict[str, Condition]:
    """Return when a value is each of some strings, if tests of the library choose among them.

    An engine may tell a library's generations apart by what they have, and name each. None beside
    them stands for a library that is absent.
    """
    found = {atom.text: cond for atom, cond in value.items() if type(atom) is v.String}
    if len(found) < 2 or len(found) + (None in value) + (... in value) != len(value):
        return {}
    is_chosen = all(any(fact != ELSEWHERE for fact in facts(cond)) for cond in found.values())
    return found if is_chosen and not any(v.GAP in text for text in found) else {}


def _spelled(node: ast.expr, value: Value) -> str:
    """Return the version that the other side of a comparison is, or "" if it is not known."""
    if isinstance(node, ast.Tuple):
        numbers = [getattr(part, "value", None) for part in node.elts]
        return ".".join(map(str, numbers)) if all(type(each) is int for each in numbers) else ""
    atom = next(iter(value), None)
    return atom.text if len(value) == 1 and type(atom) is Version else ""
