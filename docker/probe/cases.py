"""Checks whose cases a recipe writes: the `check_*` functions of one file."""

import ast
from collections.abc import Callable
from functools import partial
from pathlib import Path

from probe import audits, elf, interpreter, linkage
from probe.child import Context, recipe_module
from probe.runner import ROOT, Case, Runner

_CHECKS = ROOT / "recipe" / "checks"
_Work = Callable[[], list[Case]]


def check(runner: Runner) -> list[Case]:
    module = runner.job["check"].replace("-", "_")
    archs = runner.job["archs"] if module == "compile" else [None]

    def run(function: str, arch: str | None) -> list[Case]:
        name = function.removeprefix("check_")
        return [runner.run(name, "probe.cases:call", module, function, arch=arch, ahead=True)]

    own = [partial(run, function, arch) for function in _case_names(module) for arch in archs]
    wide = _audits(runner, "audit") if module == "compile" else []
    results = _run_all(runner, [*own, *wide])
    cases = [case for result in results[: len(own)] for case in result]
    compiled_for = {case["arch"] for case in cases if case["status"] == "passed"}
    for result in results[len(own) :]:
        # Where nothing compiled, an audit that passed must not make the check pass.
        cases += [c for c in result if c["status"] != "passed" or c["arch"] in compiled_for]
    return cases


def check_engines_uses(runner: Runner) -> list[Case]:
    """Run the recipe's part of `contract`: audits of what the engines use."""
    results = _run_all(runner, _audits(runner, "contract"))
    return [case for result in results for case in result]


def _run_all(runner: Runner, works: list[_Work]) -> list[list[Case]]:
    return runner.each(lambda work: work(), works)


def _audits(runner: Runner, module: str) -> list[_Work]:
    names = _case_names(module) if (_CHECKS / f"{module}.py").exists() else []
    archs = runner.job["archs"]
    return [partial(audits.run, runner, module, name, arch) for name in names for arch in archs]


def _case_names(module: str) -> list[str]:
    return [each.name for each in functions(module) if each.name.startswith("check_")]


def functions(module: str) -> list[ast.FunctionDef]:
    tree = ast.parse((_CHECKS / f"{module}.py").read_text())
    return [node for node in tree.body if isinstance(node, ast.FunctionDef)]


def call(context: Context, module: str, function: str) -> None:
    if module == "kernels_cpu":
        interpreter.mend()
    made = getattr(recipe_module(module), function)(context)
    if module == "compile":
        if not isinstance(made, bytes | Path):
            raise AssertionError("the case returned no code object")
        code = elf.Elf(made if isinstance(made, bytes) else made.read_bytes()).device_code()
        if not any(elf.is_for(target, context.arch) for target in code):
            found = ", ".join(sorted(code)) or "no GPU"
            raise AssertionError(f"the code object is for {found}, not {context.arch}")
        if isinstance(made, Path):
            linkage.check_symbols(context, made.absolute())
