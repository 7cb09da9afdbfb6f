"""An output against its reference, row by row, so that no bad row hides among good ones."""

from typing import Any

import torch

_ELEMENT = 10  # times a row's limit, against that row's typical size


def worst_error(found: Any, expected: Any, limit: float) -> float:
    """The largest relative error of a row. Raises if a row or an element passes its limit."""
    if found.shape != expected.shape:
        raise AssertionError(f"the shape is {list(found.shape)}, not {list(expected.shape)}")
    found, expected = (each.float().reshape(-1, each.shape[-1]) for each in (found, expected))
    counts = ~expected.isnan()
    if not counts.any():
        raise AssertionError("the reference has no value to compare")
    if (unset := counts & ~found.isfinite()).any():
        row, column = unset.nonzero()[0].tolist()
        many = f"{int(unset.sum())} elements are"
        raise AssertionError(f"{many} unwritten or not finite, the first at [{row}, {column}]")
    wanted = torch.where(counts, expected, 0)
    wrong = torch.where(counts, found, 0) - wanted
    size = wanted.norm(dim=1).clamp_min(1e-30)
    errors = wrong.norm(dim=1) / size
    if (worst := float(errors.max())) > limit:
        many = f"{int((errors > limit).sum())} of {len(errors)} rows differ from the reference"
        raise AssertionError(
            f"{many}; row {int(errors.argmax())} by {worst:.1e}, where the limit is {limit:.0e}"
        )
    typical = size / counts.sum(dim=1).clamp_min(1).sqrt()
    excess = wrong.abs() / (_ELEMENT * limit * typical[:, None] + limit * wanted.abs())
    if float(excess.max()) > 1:
        row, column = divmod(int(excess.argmax()), found.shape[1])
        values = f"{found[row, column]:.5g}, and the reference has {expected[row, column]:.5g}"
        raise AssertionError(f"element [{row}, {column}] is {values}")
    return worst
