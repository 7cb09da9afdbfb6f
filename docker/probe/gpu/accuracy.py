"""Compare an output with its reference row by row, so that no bad row hides among good ones."""

from typing import Any

import torch

# One element may be wrong by this many times the limit, relative to its row's typical element.
_ELEMENT_FACTOR = 10


def worst_error(found: Any, expected: Any, limit: float) -> float:
    """Return the largest relative error of a row. Raise if a row or an element passes its limit.

    A row is the last dimension. Elements that are NaN in `expected` are not compared.
    """
    if found.shape != expected.shape:
        raise AssertionError(f"the shape is {list(found.shape)}, not {list(expected.shape)}")
    found, expected = (each.float().reshape(-1, each.shape[-1]) for each in (found, expected))
    compared = ~expected.isnan()
    if not compared.any():
        raise AssertionError("the reference has no value to compare")

    unwritten = compared & ~found.isfinite()
    if unwritten.any():
        row, column = unwritten.nonzero()[0].tolist()
        raise AssertionError(
            f"{int(unwritten.sum())} elements are unwritten or not finite, "
            f"the first at [{row}, {column}]"
        )

    reference = torch.where(compared, expected, 0)
    difference = torch.where(compared, found, 0) - reference
    row_norms = reference.norm(dim=1).clamp_min(1e-30)
    row_errors = difference.norm(dim=1) / row_norms
    worst = float(row_errors.max())
    if worst > limit:
        raise AssertionError(
            f"{int((row_errors > limit).sum())} of {len(row_errors)} rows differ from the "
            f"reference; row {int(row_errors.argmax())} by {worst:.1e}, where the limit is "
            f"{limit:.0e}"
        )

    # One wrong element hardly changes the error of a long row.
    row_rms = row_norms / compared.sum(dim=1).clamp_min(1).sqrt()
    tolerance = _ELEMENT_FACTOR * limit * row_rms[:, None] + limit * reference.abs()
    excess = difference.abs() / tolerance
    if float(excess.max()) > 1:
        row, column = divmod(int(excess.argmax()), found.shape[1])
        raise AssertionError(
            f"element [{row}, {column}] is {found[row, column]:.5g}, "
            f"and the reference has {expected[row, column]:.5g}"
        )
    return worst
