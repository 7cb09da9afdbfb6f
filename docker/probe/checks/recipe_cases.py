"""Find and run the cases that a recipe defines: the `check_*` functions of a file in checks/."""

import contextlib
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from probe.checks import case_listing, wrappers
from probe.checks.case_source import PREFIX, CaseSource
from probe.child import Context
from probe.job import RECIPE, Case
from probe.recipe_loader import recipe_module
from probe.runner import Runner

Task = Callable[[], list[Case]]
Run = Callable[[str, str], list[Case]]  # takes a case's name and an arch


@dataclass(frozen=True)
class Found:
    """What a file of cases holds."""

    names: list[str]  # the cases to run, less `check_`
    not_run: list[Case]  # a result for each one that cannot be run, or for the whole file
    kernels: list[str] = field(default_factory=list)  # only kernels_gpu.py declares any
    is_simulated: bool = False  # whether the file asks for the simulated GPU


def find(
    runner: Runner,
    module: str,
    arch: str | None = None,
    target: str = f"{__name__}:list_cases",
    timeout: float | None = None,
) -> Found:
    """Import a file in a child process, as its cases will, and return what it holds.

    The child is a fork of the server that the cases need anyway, so it does not load torch again.
    """
    file = f"checks/{module}.py"
    listing = runner.run_or_reuse(file, target, module, arch=arch, timeout=timeout, preimport=True)
    if listing["status"] == "failed":
        return Found([], [listing])
    if listing["status"] == "skipped":  # the file, or the recipe's prepare.py, raised SkipTest
        return Found([], _skipped_by_name(listing))
    value = listing["value"]
    faults = [
        {"name": name, "arch": arch, "status": "failed", "reason": reason}
        for name, reason in value["faults"].items()
    ]
    # One name has one result, by which an excuse or a comparison finds it.
    names = [name for name in value["cases"] if name not in value["faults"]]
    return Found(names, faults, value.get("kernels", []), value.get("is_simulated", False))


def _skipped_by_name(listing: Case) -> list[Case]:
    """Repeat the skip of a whole file for each case that its source shows."""
    try:
        definitions = CaseSource.read(RECIPE / listing["name"]).definitions
    except (SyntaxError, ValueError) as error:  # prepare.py skipped before the file was imported
        return [{**listing, "status": "failed", "reason": f"{type(error).__name__}: {error}"}]
    functions = [each for each in definitions if each.scope == "module" and "def" in each.how]
    names = dict.fromkeys(each.name.removeprefix(PREFIX) for each in functions)
    return [{**listing, "name": name} for name in names] or [listing]


def run_all(
    runner: Runner, module: str, found: Found, target: str = f"{__name__}:call"
) -> list[Case]:
    """Run every case that was found. A `target` in place of `call` can do more around each."""

    def run(name: str) -> Case:
        return runner.run_or_reuse(name, target, module, name, preimport=True)

    return runner.map(run, found.names) + found.not_run


def tasks(runner: Runner, module: str, run: Run, run_simulated: Run | None = None) -> list[Task]:
    """Return a task for each case and arch, which calls `run(name, arch)`.

    The file is listed for each arch, since it may generate other cases for each. A last task
    returns the results of whatever cannot be run. A file that the recipe lacks has no tasks.
    `run_simulated` takes the place of `run` for a file that sets `SIMULATED_GPU`.
    """
    if not (RECIPE / "checks" / f"{module}.py").exists():
        return []
    archs = runner.job["archs"]
    found = dict(zip(archs, runner.map(partial(find, runner, module), archs), strict=True))
    names = dict.fromkeys(name for each in found.values() for name in each.names)
    if run_simulated and any(each.is_simulated for each in found.values()):
        run = run_simulated
    runs: list[Task] = [
        partial(run, name, arch) for name in names for arch in archs if name in found[arch].names
    ]
    return [*runs, lambda: [case for each in found.values() for case in each.not_run]]


# The functions below run in a case's own process.


def list_cases(context: Context, module: str) -> dict[str, Any]:
    """Import a file, and return its cases and its faults."""
    listing = case_listing.list_file(module)
    return listing | {"is_simulated": bool(getattr(recipe_module(module), "SIMULATED_GPU", False))}


def call(context: Context, module: str, name: str) -> None:
    """Call one case, of which nothing but its outcome is wanted."""
    call_for_value(context, module, name)


def call_for_value(context: Context, module: str, name: str) -> object:
    """Call one case and return its value. Raise if that shows that the case did not pass."""
    case = getattr(recipe_module(module), f"{PREFIX}{name}")
    with wrappers.watch_lazy_code(case) as idle:
        value = case(context)
    if _is_deferred(value):
        kind = type(value).__name__
        if inspect.iscoroutine(value):
            value.close()  # or Python adds a warning of its own to the log
        raise AssertionError(
            f"it returned a value of the type {kind}, whose code has not run; "
            "a case must be a plain function, with no `yield` or `async`"
        )
    if idle:
        raise AssertionError(
            f"it wraps {min(code.co_name for code in idle)}, whose code has not run; "
            "a case must be a plain function, with no `yield` or `async`"
        )
    if _is_false(value) or isinstance(value, BaseException):
        raise AssertionError(f"it returned {value!r}; a case fails by raising, as `assert` does")
    return value


def _is_deferred(value: object) -> bool:
    """Return whether a value is work that is yet to be done, such as a generator or a function."""
    is_lazy = isinstance(value, Iterator | AsyncIterator | Awaitable | partial)
    is_context_manager = type(value).__module__ == contextlib.__name__
    return is_lazy or is_context_manager or inspect.isroutine(value)


def _is_false(value: Any) -> bool:
    """Return whether a value is False, or is a comparison of NumPy's or torch's that has one."""
    if str(getattr(value, "dtype", "")) in ("bool", "torch.bool"):
        return not value.all()
    return value is False
