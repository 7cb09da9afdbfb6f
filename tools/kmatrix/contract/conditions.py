"""Build and evaluate conditions: Boolean formulas over facts such as "this name exists".

An engine is read once, with no library at hand, so each of its tests becomes a condition that is
evaluated later, against each library.

A condition says when something *may* happen. A test that does not depend on the library is
therefore `True`, and so is its opposite. That is why only a single fact can be negated.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

# A string is a fact with its sign: "+aiter:x" or "-aiter:x". A tuple joins parts by "&" or "|".
Condition: TypeAlias = bool | str | tuple[str, frozenset["Condition"]]

# A larger condition is replaced by `True`, which is always a valid answer to "may it happen?".
_MAX_FACTS = 48


def negated(fact: bool | str) -> bool | str:
    """Return the opposite of a single fact."""
    if isinstance(fact, bool):
        return not fact
    return ("-" if fact[0] == "+" else "+") + fact[1:]


def both(a: Condition, b: Condition) -> Condition:
    """Return the condition `a and b`, simplified."""
    if a is True or b is False or a == b:
        return b
    if b is True or a is False:
        return a
    parts = _parts("&", a) | _parts("&", b)
    if any(isinstance(part, str) and negated(part) in parts for part in parts):
        return False
    return _join("&", parts)


def either(a: Condition, b: Condition) -> Condition:
    """Return the condition `a or b`, simplified."""
    if a is False or b is True or a == b:
        return b
    if b is False or a is True:
        return a
    left, right = _parts("&", a), _parts("&", b)
    common = left & right
    if common:
        # (x and y) or (x and z) == x and (y or z)
        rest = either(_join("&", left - common), _join("&", right - common))
        return both(_join("&", common), rest)
    parts = _parts("|", a) | _parts("|", b)
    # x or (not x and y) == x or y
    opposites = {negated(part) for part in parts if isinstance(part, str)}
    parts = frozenset(_join("&", _parts("&", part) - opposites) for part in parts)
    if True in parts:
        return True
    joined = _join("|", parts)
    return joined if sum(1 for _ in facts(joined)) <= _MAX_FACTS else True


def any_of(conds: Iterable[Condition]) -> Condition:
    """Return the condition that at least one of `conds` holds."""
    result: Condition = False
    for cond in conds:
        result = either(result, cond)
    return result


def all_of(conds: Iterable[Condition]) -> Condition:
    """Return the condition that every one of `conds` holds."""
    result: Condition = True
    for cond in conds:
        result = both(result, cond)
    return result


def facts(cond: Condition) -> Iterator[str]:
    """Yield every signed fact in a condition."""
    if isinstance(cond, str):
        yield cond
    elif not isinstance(cond, bool):
        for part in cond[1]:
            yield from facts(part)


def may_hold(cond: Condition, truth: Callable[[str], bool | None]) -> bool:
    """Return whether a condition may be true.

    `truth` evaluates a fact without its sign. If it returns None (unknown), both signs may hold.
    """
    if isinstance(cond, bool):
        return cond
    if isinstance(cond, str):
        return truth(cond[1:]) in (None, cond[0] == "+")
    combine = all if cond[0] == "&" else any
    return combine(may_hold(part, truth) for part in cond[1])


def from_json(data: Any) -> Condition:
    """Rebuild a condition from the cache, where its sets are lists."""
    if isinstance(data, bool | str):
        return data
    return data[0], frozenset(map(from_json, data[1]))


def _parts(operator: str, cond: Condition) -> frozenset[Condition]:
    """Return the operands of `cond`, taking it as a chain of `operator`."""
    return cond[1] if isinstance(cond, tuple) and cond[0] == operator else frozenset([cond])


def _join(operator: str, parts: frozenset[Condition]) -> Condition:
    """Join operands with `operator`. With none, "&" gives True and "|" gives False."""
    if len(parts) > 1:
        return operator, parts
    return next(iter(parts), operator == "&")
