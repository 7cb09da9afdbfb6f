"""Compile the graphs that SGLang's requests reach only by chance, during a fill.

torch traces the repetition penalty once for one row of logits, and once for several. A graph's key
also depends on which of the two came first, and on whether those logits were a view of a buffer.
Both follow from when requests arrive, so a pod may need the graphs of any such history.
"""

import itertools
from collections.abc import Callable
from typing import Any

_ORDERS = ((1, 2), (2, 1))  # of the rows; torch takes every count from 2 as the same
_SPARE_ROWS = (None, 0, 1)  # no buffer, one that the logits fill, and a larger one


def _logits(like: Any, rows: int, spare_rows: int | None) -> Any:
    buffer = like.new_ones(rows + (spare_rows or 0), like.shape[1])
    return buffer if spare_rows is None else buffer[:rows]


def _forget(function: Callable[..., None]) -> None:
    """Have torch forget one function's graphs, and the sizes that it has seen it called with."""
    from torch._dynamo import eval_frame, pgo

    eval_frame.remove_from_cache(function)
    pgo.get_code_state().pop(pgo.CodeId.make(function.__code__), None)


def _compile_every_history(penalize: Any, logits: Any, penalties: Any) -> None:
    for order, spares in itertools.product(_ORDERS, itertools.product(_SPARE_ROWS, repeat=2)):
        for rows, spare_rows in zip(order, spares, strict=True):
            penalize(_logits(logits, rows, spare_rows), _logits(penalties, rows, None))
        _forget(penalize.__wrapped__)


def _vary_the_repetition_penalty(module: Any) -> None:
    penalize: Any = getattr(module, "apply_scaling_penalties", None)
    if not hasattr(penalize, "__wrapped__"):  # this release does not compile it
        return
    calls = itertools.count()

    def apply_scaling_penalties(logits: Any, penalties: Any) -> None:
        if next(calls) == 0:
            _compile_every_history(penalize, logits, penalties)
        penalize(logits, penalties)

    module.apply_scaling_penalties = apply_scaling_penalties


AFTER_IMPORT = {"sglang.srt.sampling.penaltylib.repetition_penalty": _vary_the_repetition_penalty}
