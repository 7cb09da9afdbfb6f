"""Find where a row of versions turns from good to bad, when some cannot be tested. Pure."""

from collections.abc import Callable, Collection, Iterator
from itertools import accumulate, pairwise
from typing import Literal

State = Literal["good", "bad", "unknown"]


def search(
    count: int, test: Callable[[int], State], suspects: Collection[int] = ()
) -> tuple[int, int]:
    """The last good position and the first bad one. All between them are unknown.

    Position 0 is good and `count - 1` is bad; neither is tested, and no other is tested twice.
    `suspects` are together taken to be as likely as the rest, which changes only the order of
    the tests. The same answers lead to the same questions, so a search can be replayed.
    """
    likely = set(suspects)
    each = max(1.0, (count - 1 - len(likely)) / max(1, len(likely)))
    odds = list(accumulate(each if position in likely else 1.0 for position in range(count)))
    good, bad = 0, count - 1
    unknown: set[int] = set()
    while (position := _next(good, bad, unknown, odds)) is not None:
        state = test(position)
        if state == "unknown":
            unknown.add(position)
        else:
            good, bad = (position, bad) if state == "good" else (good, position)
            unknown = {other for other in unknown if good < other < bad}
    return good, bad


def _next(good: int, bad: int, unknown: set[int], odds: list[float]) -> int | None:
    """In the likeliest stretch that is untested, the position that best halves the odds."""
    fences = sorted({good, bad, *unknown})
    gaps = [(left, right) for left, right in pairwise(fences) if right - left > 1]
    if not gaps:
        return None
    left, right = max(gaps, key=lambda gap: odds[gap[1]] - odds[gap[0]])
    half = (odds[good] + odds[bad]) / 2
    return min(_clear(left, right, unknown, bad - good), key=lambda at: abs(odds[at] - half))


def _clear(left: int, right: int, unknown: set[int], span: int) -> Iterator[int]:
    """Broken commits come in runs, so keep further from one the more of them were met."""
    margin = max(1, min(span * len(unknown) // 8, (right - left) // 2))
    first, last = (margin if fence in unknown else 1 for fence in (left, right))
    yield from range(left + first, right - last + 1)
