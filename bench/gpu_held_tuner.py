"""Have Inductor take the first of each kernel's configs. Each of the engine's Pythons loads this.

A config decides the order of a reduction's sums, and so their rounding. vLLM times the configs at
every start, even with its own caches, and near ties then give other tokens from start to start.
"""

from typing import Any


def _tie_all_configs(module: Any) -> None:
    module.CachingAutotuner.bench = lambda *_args, **_kwargs: 1.0


def _keep_no_choice(module: Any) -> None:
    """Read no earlier start's choice, and leave none to a later one."""

    # Graphs pickle this method by its name.
    def save(*_args: Any, **_kwargs: Any) -> None:
        pass

    module.AutotuneCache.read_best = lambda *_args, **_kwargs: None
    module.AutotuneCache.save = save


AFTER_IMPORT = {
    "torch._inductor.runtime.triton_heuristics": _tie_all_configs,
    "torch._inductor.runtime.autotune_cache": _keep_no_choice,
}
