"""Find where a sequence of versions turns from good to bad, when some cannot be tested.

This module is pure: it knows positions, and calls back to test one.
"""

from collections.abc import Callable, Collection
from itertools import accumulate, pairwise
from typing import Literal

State = Literal["good", "bad", "unknown"]


def search(
    count: int, test: Callable[[int], State], suspects: Collection[int] = ()
) -> tuple[int, int]:
    """Return the last good position and the first bad one. Any between them are unknown.

    Position 0 is good and `count - 1` is bad. Neither is tested, and no other is tested twice.
    `suspects` are likely culprits; they change only the order of the tests. The same results lead
    to the same next test, so an interrupted search can be replayed.
    """
    weights = _cumulative_weights(count, set(suspects))
    good, bad = 0, count - 1
    unknown: set[int] = set()
    while True:
        position = _next_position(good, bad, unknown, weights)
        if position is None:
            return good, bad
        state = test(position)
        if state == "good":
            good = position
        elif state == "bad":
            bad = position
        else:
            unknown.add(position)
        unknown = {other for other in unknown if good < other < bad}


def _cumulative_weights(count: int, suspects: set[int]) -> list[float]:
    """Return the running total of how likely each position is to be the first bad one.

    The suspects together weigh as much as all other positions together, so a wrong guess costs
    few extra tests.
    """
    others = count - 1 - len(suspects)
    suspect_weight = max(1.0, others / max(1, len(suspects)))
    weights = (suspect_weight if position in suspects else 1.0 for position in range(count))
    return list(accumulate(weights))


def _next_position(good: int, bad: int, unknown: set[int], weights: list[float]) -> int | None:
    """Return the position to test next, or None if all between `good` and `bad` are unknown.

    It lies in the heaviest untested gap, as close as possible to the middle of the total weight.
    """
    tested = sorted({good, bad, *unknown})
    gaps = [(left, right) for left, right in pairwise(tested) if right - left > 1]
    if not gaps:
        return None
    left, right = max(gaps, key=lambda gap: weights[gap[1]] - weights[gap[0]])

    # Untestable commits come in runs, so keep further away from one the more of them were met.
    margin = max(1, min((bad - good) * len(unknown) // 8, (right - left) // 2))
    first = left + (margin if left in unknown else 1)
    last = right - (margin if right in unknown else 1)

    middle = (weights[good] + weights[bad]) / 2
    return min(range(first, last + 1), key=lambda position: abs(weights[position] - middle))
